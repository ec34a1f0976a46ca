"""Stand-ins for torch functions that would make export fix a size, or miss an alias."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from tilecast.frontends.pytorch.aten.recurrence import recurrence
from tilecast.frontends.pytorch.internals import statically_known_true


class Substitutes(TorchFunctionMode):  # type: ignore[misc]
    """Active on the thread that enters it. A stand-in gives None to leave a call as it is."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        substitute, kwargs = _SUBSTITUTES.get(function), kwargs or {}
        result = substitute(*args, **kwargs) if substitute else None
        return function(*args, **kwargs) if result is None else result


def _recurrent_layers(cell: str, *args: Any, **kwargs: Any) -> tuple[Tensor, ...] | None:
    """Torch would unroll the steps. The arguments are those that `nn.RNNBase` passes."""
    if kwargs or isinstance(args[3], Sequence):  # a packed sequence has its weights there
        return None
    x, initial, weights, has_biases, layers, dropout, training, is_two_way, batch_first = args
    initial = [initial] if isinstance(initial, Tensor) else initial
    directions = 2 if is_two_way else 1
    count = len(weights) // (layers * directions)

    x, finals = x.transpose(0, 1) if batch_first else x, []
    for layer in range(layers):
        x, outputs = F.dropout(x, dropout, training) if layer else x, []
        for direction in range(directions):
            at = layer * directions + direction
            of_input, of_state, *rest = weights[at * count : (at + 1) * count]
            input_bias, state_bias, *projection = rest if has_biases else (None, None, *rest)
            fed, state = F.linear(x, of_input, input_bias), [it[at] for it in initial]
            output, *final = recurrence(
                cell, direction == 1, fed, state, of_state, state_bias, *projection
            )
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))


def _global_pool(reduce: Callable[..., Tensor], count: int, *args: Any, **kwargs: Any) -> Any:
    """For a window that is the whole of each axis, as in `max_pool1d(x, x.shape[2])`."""
    given = dict(zip(("input", "kernel_size", "stride", "padding"), args, strict=False)) | kwargs
    x, window = given["input"], given["kernel_size"]
    is_plain = len(args) <= 4 and not given.get("padding") and given.get("dilation", 1) == 1
    if not is_plain or given.get("divisor_override") or given.get("return_indices"):
        return None
    window = window if isinstance(window, Sequence) else [window] * count
    if len(window) != count or not any(isinstance(it, torch.SymInt) for it in window):
        return None
    pairs = zip(window, x.shape[-count:], strict=True)
    is_whole = all(statically_known_true(size == extent) for size, extent in pairs)
    return reduce(x, list(range(-count, 0)), keepdim=True) if is_whole else None


def _take_along(input: Tensor, indices: Tensor, dim: Any = None, **others: Any) -> Tensor | None:
    if dim is None or others or input.dim() != indices.dim():
        return None
    axis = dim % input.dim()
    shapes = (it.shape[:axis] + it.shape[axis + 1 :] for it in (input, indices))
    shared = torch.broadcast_shapes(*shapes)
    input, indices = (it.expand(*shared[:axis], -1, *shared[axis:]) for it in (input, indices))
    return input.gather(axis, torch.where(indices < 0, indices + input.shape[axis], indices))


def _evenly_spaced(start: Any, end: Any, steps: Any, **options: Any) -> Tensor | None:
    dtype = options.get("dtype") or torch.get_default_dtype()
    is_plain = dtype.is_floating_point and options.keys() <= {"dtype", "device"}
    if not is_plain or not isinstance(steps, torch.SymInt):
        return None
    places = torch.arange(steps, dtype=torch.float64)
    return (start + places * (end - start) / torch.sym_max(steps - 1, 1)).to(dtype)


def _split_at(input: Tensor, places: Any, dim: int = 0) -> tuple[Tensor, ...] | None:
    if not isinstance(places, Sequence) or not any(isinstance(it, torch.SymInt) for it in places):
        return None
    spans = zip((None, *places), (*places, None), strict=True)
    return tuple(torch.ops.aten.slice(input, dim, *span) for span in spans)


def _idle_dropout(input: Tensor, p: float, *args: Any, **kwargs: Any) -> Tensor | None:
    """It gives its very input, so a write to either shows in both. Export would give a copy."""
    is_training = args[0] if args else kwargs.get("training", kwargs.get("train"))
    return None if is_training and p else input


def _shift_bools(shift: Callable[..., Tensor], x: Tensor, amount: Any) -> Tensor | None:
    """Torch promotes them when it runs, but refuses them when it traces."""
    return shift(x.to(torch.result_type(x, amount)), amount) if x.dtype == torch.bool else None


def _set_under_one_flag(x: Tensor, index: Any, value: Any) -> Tensor | None:
    """Torch would branch on the value of a mask that has no axes."""
    is_flag = isinstance(index, Tensor) and index.dtype == torch.bool and index.dim() == 0
    is_scalar = isinstance(value, int | float) or (isinstance(value, Tensor) and not value.dim())
    return x.masked_fill_(index, value) if is_flag and is_scalar else None


_DROPOUTS = (
    *(F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout),
    *(torch.dropout, torch.feature_dropout, torch.alpha_dropout, torch.feature_alpha_dropout),
)
_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys(_DROPOUTS, _idle_dropout),
    torch.lstm: partial(_recurrent_layers, "lstm"),
    torch.gru: partial(_recurrent_layers, "gru"),
    torch.rnn_tanh: partial(_recurrent_layers, "tanh"),
    torch.rnn_relu: partial(_recurrent_layers, "relu"),
    torch.take_along_dim: _take_along,
    Tensor.take_along_dim: _take_along,
    **{it: partial(_shift_bools, it) for it in (Tensor.__lshift__, Tensor.__rshift__)},
    Tensor.__setitem__: _set_under_one_flag,
    torch.tensor_split: _split_at,
    Tensor.tensor_split: _split_at,
    torch.linspace: _evenly_spaced,
    F.max_pool1d: partial(_global_pool, torch.amax, 1),
    F.max_pool2d: partial(_global_pool, torch.amax, 2),
    F.avg_pool1d: partial(_global_pool, torch.mean, 1),
    F.avg_pool2d: partial(_global_pool, torch.mean, 2),
}

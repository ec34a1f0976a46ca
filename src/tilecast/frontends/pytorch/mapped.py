"""Parameters that are float32 to torch, while their values stay in a checkpoint's file.

Such a parameter has no memory. Tracing and trial runs get a twin of it: a single NaN, spread over
its shape, whose storage names the true source. Any other use first makes it an ordinary parameter.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.internals import OpOverload, pytree, swap_contents
from tilecast.ir.dtypes import F32, Array
from tilecast.runtime.tensors import to_numpy
from tilecast.runtime.weights.sources import Source, SourceWeights

_SOURCE = "_tilecast_source"
_FACTS = "dtype device grad is_cpu is_cuda is_leaf is_meta is_nested is_quantized is_sparse layout"
_FACTS += " grad_fn ndim requires_grad shape"
_METHODS = "__hash__ __len__ dim element_size is_complex is_floating_point is_inference ndimension"
_METHODS += " nelement numel requires_grad_ size"
_NEED_NO_VALUES = {
    *(getattr(torch.Tensor, name).__get__ for name in _FACTS.split()),
    *(getattr(torch.Tensor, name) for name in _METHODS.split()),
    torch.Tensor.requires_grad.__set__,
}


class MappedParameter(torch.nn.Parameter):  # type: ignore[misc]
    """On the meta device underneath, so that what bypasses both hooks fails for lack of values."""

    @staticmethod
    def of(source: Source) -> torch.nn.Parameter:
        blank = _naming(source, "meta")
        return torch.Tensor._make_subclass(MappedParameter, blank, True, dispatch_device=True)

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if function in _NEED_NO_VALUES:
                return function(*args, **kwargs)
            if _changes_nothing(function, args, kwargs):
                return args[0]
            if function in (torch.cat, torch.stack) and (whole := _joined(function, args, kwargs)):
                return MappedParameter.of(whole)
            _load(pytree.tree_leaves((args, kwargs)))
        result = function(*args, **kwargs)
        # `Parameter(mapped)` detaches it, and insists on getting the type that it then has.
        return torch.nn.Parameter(result, False) if function is torch.Tensor.detach else result

    @classmethod
    def __torch_dispatch__(
        cls,
        op: OpOverload,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        """For what has no hook in Python, such as `torch.tensor`. It works on copies."""
        if op is torch.ops.prim.device.default:
            return torch.device("cpu")
        if op._schema.is_mutable and type(args[0]) is MappedParameter:
            problem = f"{op} cannot write to a parameter that is still in its checkpoint"
            raise UnsupportedError(problem, fix="call `.detach()` on it first")
        args, kwargs = pytree.tree_map_only(MappedParameter, values_of, (args, kwargs or {}))
        return op(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        _load([self])
        return self.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        _load([self])
        return self.__deepcopy__(memo)


def source_of(tensor: torch.Tensor) -> Source | None:
    """Of a mapped parameter, or of its twin."""
    with torch._C.DisableTorchFunction():
        if (
            not torch.is_tensor(tensor)
            or tensor.layout != torch.strided
            or tensor.is_nested
            or any(tensor.stride())
        ):
            return None
        return getattr(tensor.untyped_storage(), _SOURCE, None)


def weight_of(tensor: torch.Tensor, name: str) -> Array:
    """As `to_numpy`, but a mapped parameter gives a stand-in, and is not read."""
    return source.deferred() if (source := source_of(tensor)) else to_numpy(tensor, name)


def twin_of(parameter: MappedParameter) -> torch.Tensor:
    """A plain tensor. Only what asks `source_of` may compute with it."""
    return _naming(source_of(parameter), "cpu")


def values_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself, or a copy of what it stands for."""
    source = source_of(tensor)
    return torch.from_numpy(np.array(source.read(), F32)) if source else tensor


def _naming(source: Any, device: str) -> torch.Tensor:
    nan = torch.full((), torch.nan, dtype=torch.float32, device=device)
    setattr(nan.untyped_storage(), _SOURCE, source)
    return nan.expand(source.shape)


def _load(items: Iterable[Any]) -> None:
    for parameter in items:
        if type(parameter) is MappedParameter:
            with torch.inference_mode(False):  # or torch would not count later writes to it
                values = values_of(parameter).requires_grad_(parameter.requires_grad)
                swap_contents(parameter, values)
                parameter.__class__, values.__class__ = torch.nn.Parameter, MappedParameter


def _changes_nothing(function: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """What a loader does to each tensor that it takes from a checkpoint."""
    if not args or type(args[0]) is not MappedParameter:
        return False
    if function is torch.Tensor.__getitem__:
        return args[1] is ...
    given = (*args[1:], *kwargs.values())
    same = None, torch.float32, "cpu", torch.device("cpu")
    return function is torch.Tensor.to and all(not torch.is_tensor(x) and x in same for x in given)


def _joined(function: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Source | None:
    """As a loader merges experts or projections: in their stored type, and back on disk."""
    parts, axis = args[0] if args else [], kwargs.get("dim", args[1] if len(args) > 1 else 0)
    sources = [source for part in parts if (source := source_of(part))]
    is_plain = len(sources) == len(parts) and kwargs.keys() <= {"dim"}
    if not is_plain or len({source.place.dtype for source in sources}) != 1:
        return None
    join, coding = np.concatenate if function is torch.cat else np.stack, sources[0].coding
    if coding:  # its rows must stay whole, and all be coded alike
        rank = len(coding.shape) + (function is torch.stack)
        kinds = {replace(it.coding, shape=it.shape[-1:]) if it.coding else None for it in sources}
        if len(kinds) != 1 or axis % rank == rank - 1:
            return None
    whole = join([source.stored() for source in sources], axis)
    coding = coding and replace(coding, shape=(*whole.shape[:-1], coding.shape[-1]))
    return Source(SourceWeights().spilled(whole), widened_to=sources[0].widened_to, coding=coding)

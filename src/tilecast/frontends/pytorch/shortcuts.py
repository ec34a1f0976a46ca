"""Spares torch.export the work that is repeated in every layer, or that the importer never reads.

These stand in for private parts of torch, on one thread and while one export runs. So the caller
imports and uses them only with versions of torch that they were checked against, one export at a
time, and exports again without them if anything fails.
"""

import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch._dynamo.config
from torch._subclasses import fake_tensor
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.utils import _pytree as pytree
from torch.utils._traceback import CapturedTraceback

from tilecast.frontends.pytorch.fx import TORCH_FOLDER
from tilecast.frontends.pytorch.isolation import on_this_thread

_PLAIN = bool | int | float | str | torch.dtype | torch.device | torch.layout | torch.memory_format


@contextmanager
def shortcuts() -> Iterator[None]:
    """Graph modules made inside have no Python code until they are recompiled."""
    with ExitStack() as restore:
        for owner, name, replacement in [
            (torch._ops.OpOverload, "__call__", _remembering(torch._ops.OpOverload.__call__)),
            (proxy_tensor, "_extract_tensor_metadata", lambda *_, **__: None),
            (torch.fx.GraphModule, "recompile", lambda _: None),
            (CapturedTraceback, "summary", _innermost_forward),
        ]:
            restore.enter_context(on_this_thread(owner, name, replacement))
        # Its own cache would hardly hit now, and each entry costs as much as the op.
        restore.enter_context(torch._dynamo.config.patch(fake_tensor_cache_enabled=False))
        yield


def _innermost_forward(_: CapturedTraceback) -> traceback.StackSummary:
    """The one frame that errors and profiles name. Export asks while the stack is still there."""
    for frame, line in traceback.walk_stack(None):
        code = frame.f_code
        if code.co_name == "forward" and not code.co_filename.startswith(TORCH_FOLDER):
            return traceback.StackSummary.from_list([(code.co_filename, line, "forward", "")])
    return traceback.StackSummary()


@dataclass(frozen=True)
class _Result:
    """What an op gave for operands of some shapes and strides."""

    dtype: torch.dtype
    device: torch.device
    placement: tuple[Any, ...]
    stored: Any  # how many elements its own storage has, or None for a view of the first operand

    @staticmethod
    def of(tensor: Any, operands: tuple[Any, ...]) -> "_Result | None":
        """Keeps no reference to the tensor: torch's factories would copy it, out of the trace."""
        if _description(tensor) is None or symbolic_shapes.free_unbacked_symbols(tensor):
            return None
        result = partial(_Result, tensor.dtype, tensor.fake_device, _placement(tensor))
        tensors = [it for it in pytree.tree_leaves(operands) if isinstance(it, torch.Tensor)]
        if not any(torch._C._is_alias_of(it, tensor) for it in tensors):
            return result(tensor.untyped_storage().nbytes() // tensor.element_size())
        first = operands[0]
        is_view = len(tensors) == 1 and tensor is not first and tensor.dtype == first.dtype
        return result(None) if is_view else None

    def again(self, first: Any) -> Any:
        mode = first.fake_mode
        with (
            fake_tensor.in_kernel_invocation_manager(mode),
            mode.shape_env.suppress_guards(),
            torch._C._DisablePythonDispatcher(),
            torch._C.DisableTorchFunction(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
        ):
            if self.stored is not None:
                first = torch.empty([self.stored], dtype=self.dtype, device="meta")
            result = first.as_strided(*self.placement)
        return fake_tensor.FakeTensor(mode, result, self.device)


def _remembering(call: Callable[..., Any]) -> Callable[..., Any]:
    """Infers each op's result once for each description of its operands.

    Symbolic inference takes milliseconds an op. The first one has recorded the guards it needs.
    """
    results: dict[Any, _Result | None] = {}
    busy = False

    def remembered(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal busy
        if busy or op._schema.is_mutable or proxy_tensor.get_proxy_mode():
            return call(op, *args, **kwargs)
        busy = True
        try:
            key = op, _description((args, *kwargs.items()))
            if key[1] is None or not args or not isinstance(args[0], torch.Tensor):
                return call(op, *args, **kwargs)
            if known := results.get(key):
                return known.again(args[0])
            result = call(op, *args, **kwargs)
            if key not in results and isinstance(result, torch.Tensor):
                results[key] = _Result.of(result, (*args, *kwargs.values()))
            return result
        finally:
            busy = False

    return remembered


def _description(item: Any) -> Any:
    """All that inference can see of an operand, or None if it may see values too."""
    if item is None or isinstance(item, _PLAIN):
        return type(item), item
    if isinstance(item, torch.SymInt):
        return torch.SymInt, item.node.expr
    if isinstance(item, tuple | list):
        parts = tuple(map(_description, item))
        return None if None in parts else parts
    is_fake = type(item) is fake_tensor.FakeTensor
    if not is_fake or item.constant is not None or item.layout != torch.strided:
        return None
    placement = _placement(item)
    return _description((item.dtype, item.fake_device, torch.is_autocast_enabled("cpu"), placement))


def _placement(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()

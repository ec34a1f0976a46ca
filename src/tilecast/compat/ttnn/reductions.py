"""Ops along dimensions. With no `dim`, a reduction is over all of them."""

from typing import Any

from tilecast import ops
from tilecast.compat.formulas import axis_of
from tilecast.compat.ttnn.calls import function
from tilecast.compat.ttnn.memory import MemoryConfig
from tilecast.compat.ttnn.movement import gather
from tilecast.compat.ttnn.operation import Op, Value, named, op, op_with
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.types import DataType, Layout

__all__ = ["argmax", "cumsum", "max", "mean", "min", "prod", "softmax", "softmax_in_place", "std"]
__all__ += ["sort", "sum", "topk", "var"]


def _axes(dim: Any) -> Any:
    return None if dim in ((), []) else dim


def _reduction(name: str) -> Op:
    """Only `var` and `std` read `correction`, but ttnn takes it for all."""

    def definition(
        x: Value, dim: Any = None, keepdim: bool = False, scalar: float = 1, correction: bool = True
    ) -> Value:
        if name not in ("var", "std"):
            return getattr(ops, name)(x * scalar, _axes(dim), keepdim)
        variance = ops.var(x * scalar, _axes(dim), keepdim, int(correction))
        return ops.sqrt(variance) if name == "std" else variance

    return named(name, definition)


sum, prod, mean, max, min, var, std = map(
    _reduction, ("sum", "prod", "mean", "max", "min", "var", "std")
)


@op_with(dtype=DataType.UINT32, layout=Layout.ROW_MAJOR)
def argmax(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return ops.argmax(x, dim, keepdim)


@function
def topk(
    x: Tensor,
    k: int = 32,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    memory_config: MemoryConfig | None = None,
    indices_tensor: Tensor | None = None,
) -> list[Tensor]:
    """The values, always in order, and their positions or those elements of `indices_tensor`."""
    is_short = require_tensor(x).shape[axis_of(x, dim)] < 2**16
    dtype = DataType.UINT16 if is_short else DataType.UINT32
    positions = _topk(x, k, dim, largest, dtype=dtype, memory_config=memory_config)
    values = gather(x, dim, positions, memory_config=memory_config)
    if indices_tensor is None:
        return [values, positions]
    return [values, gather(indices_tensor, dim, positions, memory_config=memory_config)]


_topk = named("topk", lambda x, k, dim, largest: ops.top_k(x, k, dim, largest)[1])


@function
def sort(
    x: Tensor,
    dim: int = -1,
    descending: bool = False,
    stable: bool = False,
    *,
    memory_config: MemoryConfig | None = None,
) -> list[Tensor]:
    length = require_tensor(x).shape[axis_of(x, dim)]
    return topk(x, length, dim, descending, memory_config=memory_config)


@op
def cumsum(x: Value, dim: int) -> Value:
    return ops.cumsum(x, dim)


def _softmax(x: Value, dim: int = -1) -> Value:
    return ops.softmax(x, dim)


softmax = named("softmax", _softmax)
softmax_in_place = named("softmax_in_place", _softmax, in_place=True)

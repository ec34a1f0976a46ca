"""Ops along dimensions. With no `dim`, a reduction is over all of them."""

import math
from typing import Any

from tilecast import ops
from tilecast.compat.formulas import axis_of
from tilecast.compat.ttnn.calls import function
from tilecast.compat.ttnn.indexing import gather
from tilecast.compat.ttnn.memory import MemoryConfig
from tilecast.compat.ttnn.operation import Op, Value, named, op, op_with
from tilecast.compat.ttnn.storage import copy
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.types import DataType, Layout, in_whole_tiles

__all__ = ["argmax", "cumprod", "cumsum", "ema", "max", "mean", "min", "normalize_global"]
__all__ += ["normalize_hw", "prod", "sort", "std", "std_hw", "sum", "topk", "var", "var_hw"]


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
    stable: bool = False,
    output_tensor: Any = None,
) -> list[Tensor]:
    """The values, always in order, and their positions or those elements of `indices_tensor`."""
    is_short = require_tensor(x).shape[axis_of(x, dim)] < 2**16
    dtype = DataType.UINT16 if is_short else DataType.UINT32
    positions = _topk(x, k, dim, largest, dtype=dtype, memory_config=memory_config)
    values = gather(x, dim, positions, memory_config=memory_config)
    if indices_tensor is not None:
        positions = gather(indices_tensor, dim, positions, memory_config=memory_config)
    if output_tensor is None:
        return [values, positions]
    return [copy(*pair) for pair in zip((values, positions), output_tensor, strict=True)]


_topk = named("topk", lambda x, k, dim, largest: ops.top_k(x, k, dim, largest)[1])


@function
def sort(
    x: Tensor,
    dim: int = -1,
    descending: bool = False,
    stable: bool = False,
    *,
    memory_config: MemoryConfig | None = None,
    output_tensor: Any = None,
) -> list[Tensor]:
    length = require_tensor(x).shape[axis_of(x, dim)]
    return topk(
        x, length, dim, descending, memory_config=memory_config, output_tensor=output_tensor
    )


def _scan(name: str) -> Op:
    def definition(x: Value, dim: int, *, reverse_order: bool = False) -> Value:
        if not x.shape:
            return x
        order = (*[slice(None)] * axis_of(x, dim), slice(None, None, -1 if reverse_order else 1))
        return getattr(ops, name)(x[order], dim)[order]

    return named(name, definition)


cumsum, cumprod = _scan("cumsum"), _scan("cumprod")


@op
def ema(x: Value, alpha: float) -> Value:
    """Along the last dim, from its first element. Each step doubles how far back the sums reach."""
    length = x.shape[-1]
    total = ops.concat([x[..., :1], (1 - alpha) * x[..., 1:]], -1)
    for reach in (2**step for step in range((length - 1).bit_length())):
        total += alpha**reach * ops.pad(total[..., : length - reach], [(reach, 0)])
    return total


def _variance_of_tiles(x: Value) -> Value:
    """As in ttnn, the squared deviations are divided by the size of the padded matrix."""
    filled = math.prod(x.shape[-2:]) / math.prod(in_whole_tiles(x.shape)[-2:])
    return ops.var(x, (-2, -1), keepdims=True) * filled


var_hw = named("var_hw", _variance_of_tiles)
std_hw = named("std_hw", lambda x: ops.sqrt(_variance_of_tiles(x)))
normalize_hw = named("normalize_hw", lambda x: ops.layer_norm(x, axis=-2, eps=0))
normalize_global = named("normalize_global", lambda x: ops.layer_norm(x, axis=0, eps=0))

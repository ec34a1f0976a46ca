"""Ops that read or replace the elements at given indices."""

from collections.abc import Sequence
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.aten.movement import clamped
from tilecast.frontends.pytorch.aten.operands import axis_of, spelled_as
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I64, U8
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import Size
from tilecast.library.movement import take, take_at, wrapped, wrapped_indices
from tilecast.library.selection import true_indices


def checked(index: Value, extent: Size, wraps: bool = False) -> Value:
    """PyTorch refuses an index past the end. Only subscripts may count from it."""
    index = ops.cast(index, I64)
    if not wraps:
        return ops.CheckIndex(0, extent)(index)
    return wrapped_indices(ops.CheckIndex(-extent, extent)(index), extent)


def subscripted_axes(indices: Sequence[Value | None]) -> tuple[dict[int, Value], int]:
    """The indices by axis, and where their own axes go: in the place of those, if adjacent."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    return given, min(given) if max(given) - min(given) == len(given) - 1 else 0


@translates("embedding")
def embedding(out: TensorType, table: Value, ids: Value, *_: Any) -> Value:
    return ops.Gather()(table, checked(ids, table.shape[0]))


@translates("index_select")
def index_select(out: TensorType, x: Value, dim: int, index: Value) -> Value:
    x = ops.with_rank(x, max(x.rank, 1))
    return take(x, axis_of(x, dim), checked(ops.with_rank(index, 1), x.shape[dim]))


@translates("gather")
def gather(out: TensorType, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    x, index = (ops.with_rank(it, max(it.rank, 1)) for it in (x, index))
    return ops.take_along(x, dim, checked(index, x.shape[dim]))


@translates("one_hot")
def one_hot(out: TensorType, x: Value, classes: Size) -> Value:
    return ops.reshape(checked(x, classes), (*x.shape, 1)).equals(ops.arange(classes))


@translates("index.Tensor", "_unsafe_index.Tensor")
def subscript(out: TensorType, x: Value, indices: Sequence[Value | None]) -> Value:
    has_mask = any(index and index.dtype in (BOOL, U8) for index in indices)
    given, first = subscripted_axes(_without_masks(x, indices) if has_mask else indices)
    if has_mask:  # `out` does not know its size yet
        shape = next(it.shape for it in given.values() if it.shape not in ((), (1,)))
    else:
        shape = out.shape[first : first + max(index.rank for index in given.values())]
    rows = {
        axis: checked(spelled_as(index, shape), x.shape[axis], wraps=True)
        for axis, index in given.items()
    }
    return take_at(x, rows, first)


def _without_masks(x: Value, indices: Sequence[Value | None]) -> list[Value | None]:
    """A mask stands for the indices of its true elements, on as many axes as it has."""
    plain: list[Value | None] = []
    for index in indices:
        if index is None or index.dtype not in (BOOL, U8):
            if index is not None and index.rank > 1:
                raise UnsupportedError("a mask cannot be combined with an index of several axes")
            plain.append(index)
        else:
            covered = x.shape[len(plain) : len(plain) + index.rank]
            plain += true_indices(ops.reshape(index, covered))
    return plain


@translates("slice_scatter")
def replace_slice(
    out: TensorType, x: Value, source: Value, dim: int, start: Size | None, end: Any, step: int
) -> Value:
    axis, length = axis_of(x, dim), source.shape[dim]
    first, extent = clamped(start or 0, x.shape[axis]), x.shape[axis]
    source = spelled_as(ops.cast(source, x.dtype), ops.with_axis(x.shape, axis, length))
    if step == 1 or length == 0:
        after = ops.narrow(x, axis, first + length, extent - first - length)
        return ops.concat([ops.narrow(x, axis, 0, first), source, after], axis)
    shape = ops.with_axis((1,) * x.rank, axis, extent)
    offset = ops.position(0) - first
    nearest = ops.Iota((extent,), offset // step)()
    is_replaced = (
        ops.Iota((extent,), offset % step)().equals(0) & (nearest >= 0) & (nearest < length)
    )
    return ops.select(ops.reshape(is_replaced, shape), take(source, axis, nearest), x)


@translates("select_scatter")
def replace_one(out: TensorType, x: Value, source: Value, dim: int, index: Size) -> Value:
    source = ops.reshape(source, ops.with_axis(x.shape, axis_of(x, dim), 1))
    return replace_slice(out, x, source, dim, wrapped(index, x.shape[dim]), None, 1)

"""Ops that write to the elements at given indices. Of equal indices, the last plain write wins."""

from collections.abc import Sequence
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.aten.indexing import checked, subscripted_axes
from tilecast.frontends.pytorch.aten.operands import axis_of, converted, promoted, spelled_as
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS, I64, U8
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.ops.reductions import identity
from tilecast.ir.ops.scalars import scalar_function
from tilecast.ir.sizes import Size

_COMBINERS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}
_ON_BOOLS = {"add": "maximum", "multiply": "minimum"}


def _written(x: Value, source: Value, indices: Sequence[Value], function: str | None) -> Value:
    if function is None:
        return ops.Put()(x, source, *indices)
    x, source = ops.widen(x), ops.widen(source)
    body = ops.Elementwise(_ON_BOOLS.get(function, function) if x.dtype == BOOL else function)
    return ops.Scatter(scalar_function(body, x.dtype))(x, source, *indices)


def tally(places: Value, length: Size) -> Value:
    """How often each place below `length` occurs. Others are dropped."""
    zeros = ops.broadcast(ops.constant(0, I64), (length,))
    return _written(zeros, ops.constant(1, I64), [places], "add")


def _aligned(x: Value, dim: int, index: Value, source: Any) -> tuple[Value, Value, list[Value]]:
    """Scatter's source may be larger than its index, and its index smaller than x."""
    x, index = (ops.with_rank(it, max(it.rank, 1)) for it in (x, index))
    source = ops.cast(ops.as_value(source, x.dtype), x.dtype)
    for axis, size in enumerate(index.shape if source.rank else ()):
        source = ops.narrow(source, axis, 0, size)
    indices = [ops.arange(size, axis, x.rank) for axis, size in enumerate(index.shape)]
    indices[dim] = checked(index, x.shape[dim])
    return x, source, indices


@translates("scatter")
def scatter(
    out: TensorType, x: Value, dim: int, index: Value, source: Any, reduce: str | None = None
) -> Value:
    return _written(*_aligned(x, dim, index, source), reduce)


@translates("scatter_add")
def scatter_add(out: TensorType, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(out, x, dim, index, source, "add")


@translates("scatter_reduce")
def scatter_reduce(
    out: TensorType, x: Value, dim: int, index: Value, source: Value, how: str, include_self: bool
) -> Value:
    x, source, indices = _aligned(x, dim, index, source)
    function = _COMBINERS[how]
    if not include_self:
        x = _written(x, ops.constant(identity(function, x.dtype), x.dtype), indices, None)
    result = _written(x, source, indices, function)
    if how != "mean":
        return result
    before = ops.broadcast(ops.constant(int(include_self), I64), x.shape)
    count = ops.cast(
        _written(before, ops.constant(1, I64), indices, "add").maximum(1), result.dtype
    )
    if result.dtype in FLOATS:
        return result / count
    return ops.select(result < 0, result - count + 1, result) / count  # rounded down


def _along(x: Value, dim: int, index: Value, source: Value, function: str | None) -> Value:
    """Write whole slices."""
    x = ops.with_rank(x, max(x.rank, 1))
    axis = axis_of(x, dim)
    leading = (ops.arange(size, other, axis + 1) for other, size in enumerate(x.shape[:axis]))
    indices = [*leading, ops.reshape(index, (index.type.elements,))]
    source = converted(source, x.dtype, ops.with_axis(x.shape, axis, index.type.elements))
    return _written(x, source, indices, function)


def _extent(x: Value, dim: int) -> Size:
    return x.shape[dim] if x.rank else 1


@translates("index_copy")
def index_copy(out: TensorType, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _along(x, dim, checked(index, _extent(x, dim)), source, None)


@translates("index_fill")
def index_fill(out: TensorType, x: Value, dim: int, index: Value, fill: Any) -> Value:
    index = checked(index, _extent(x, dim), wraps=True)
    return _along(x, dim, index, ops.as_value(fill, x.dtype), None)


@translates("index_add")
def index_add(
    out: TensorType, x: Value, dim: int, index: Value, source: Value, alpha: Any
) -> Value:
    source = source if alpha == 1 else ops.widen(source) * promoted(out, alpha)[0]
    return _along(x, dim, checked(index, _extent(x, dim)), source, "add")


@translates("index_put", "_unsafe_index_put")
def index_put(
    out: TensorType, x: Value, indices: Sequence[Value | None], source: Value, accumulate: bool
) -> Value:
    given, first = subscripted_axes(indices)
    source = ops.cast(source, x.dtype)
    if any(index.dtype in (BOOL, U8) for index in given.values()):
        return _put_by_mask(out, x, given, source, accumulate)
    rest = [axis for axis in range(x.rank) if axis not in given]
    kept, rank = [x.shape[axis] for axis in rest], max(index.rank for index in given.values())
    axes = zip(*(ops.with_rank(index, rank).shape for index in given.values()), strict=True)
    picked = [next((size for size in sizes if size != 1), 1) for sizes in axes]
    rows = [checked(spelled_as(it, picked), x.shape[at], wraps=True) for at, it in given.items()]
    shape = (*kept[:first], *picked, *kept[first:])
    source = ops.reshape(source, source.shape[max(source.rank - len(shape), 0) :])
    source = ops.with_rank(converted(source, x.dtype, shape), len(shape))
    picks = range(first, first + rank)
    source = ops.transpose(source, [*picks, *range(first), *range(picks.stop, len(shape))])

    order = [*given, *rest]
    result = _written(ops.transpose(x, order), source, rows, "add" if accumulate else None)
    return ops.transpose(result, map(order.index, range(x.rank)))


def _put_by_mask(
    out: TensorType, x: Value, given: dict[int, Value], source: Value, accumulate: bool
) -> Value:
    (first, mask), *others = given.items()
    after = x.rank - first - mask.rank
    if others or any(size != 1 for size in source.shape[: max(source.rank - after, 0)]):
        problem = "assigning by a mask needs one mask, and one value for all that it picks"
        raise UnsupportedError(problem, fix="use torch.where or masked_scatter")
    mask = converted(ops.reshape(mask, (*mask.shape, *(1,) * after)), BOOL, x.shape)
    source = ops.reshape(source, source.shape[max(source.rank - after, 0) :])
    x, source = promoted(out, x, source)
    if accumulate:
        source = x | source if x.dtype == BOOL else x + source
    return ops.select(mask, source, x)


@translates("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    out: Sequence[TensorType], table: Value, ids: Value, offsets: Value, *settings: Any
) -> list[Value | None]:
    """Gives none of the results that torch keeps for gradients."""
    _, mode, _, factors, _, *padding = settings
    how, bags, count = ("sum", "mean", "amax")[mode], out[0].shape[0], ids.shape[0]
    rows = ops.widen(ops.Gather()(table, checked(ids, table.shape[0])))
    rows = rows * ops.reshape(ops.widen(factors), (count, 1)) if factors else rows

    bag = ops.Scan("add", 0)(tally(checked(offsets, count + 1), count)) - 1
    if padding and padding[0] not in (None, -1):
        bag = ops.select(ids.equals(padding[0]), -1, bag)  # a write out of range is dropped
    start = ops.constant(identity(_COMBINERS[how], rows.dtype), rows.dtype)
    total = _written(ops.broadcast(start, out[0].shape), rows, [bag], _COMBINERS[how])
    sizes = ops.reshape(tally(bag, bags), (bags, 1))
    total = total / ops.cast(sizes, total.dtype) if how == "mean" else total
    return [ops.select(sizes > 0, total, 0), None, None, None]


@translates("masked_scatter")
def masked_scatter(out: TensorType, x: Value, mask: Value, source: Value) -> Value:
    x, mask = (ops.broadcast(spelled_as(it, out.shape), out.shape) for it in (x, mask))
    x, mask, source = (ops.reshape(it, (it.type.elements,)) for it in (x, mask, source))
    turn = (ops.Scan("add", 0)(ops.cast(mask, I64)) - 1).maximum(0)
    return ops.select(mask, ops.Gather()(source, checked(turn, source.shape[0])), x)

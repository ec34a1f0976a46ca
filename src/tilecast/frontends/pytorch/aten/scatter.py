"""Ops that write to the elements at given indices.

Kernels only gather, so each place looks through all the indices for those that name it. The work
is the number of places times the number of indices, and the result never depends on timing.
"""

from collections.abc import Sequence
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.aten.indexing import checked
from tilecast.frontends.pytorch.aten.operands import axis_of, converted, promoted, spelled_as
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS, I64, U8
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.ops.reductions import identity
from tilecast.ir.sizes import Size, product

_COMBINERS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}


def _hits(index: Value, axis: int, extent: Size) -> Value:
    """Whether place i is what index j names, with i on `axis` and j on the next."""
    return _before(index, axis).equals(ops.arange(extent, axis, index.rank + 1))


def _before(x: Value, axis: int) -> Value:
    return ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _over_indices(function: str, x: Value, axis: int) -> Value:
    shape = (*x.shape[: axis + 1], *x.shape[axis + 2 :])
    return ops.reshape(ops.reduce(function, x, [axis + 1]), shape)


def _collected(function: str, axis: int, extent: Size, index: Value, source: Value) -> Value:
    """At each place, all that is sent there, combined."""
    source = ops.widen(source)
    nothing = identity(function, source.dtype)
    sent = ops.select(_hits(index, axis, extent), _before(source, axis), nothing)
    return _over_indices(function, sent, axis)


def _written(x: Value, axis: int, index: Value, source: Value, function: str | None) -> Value:
    """On the other axes, `index` and `source` broadcast to x. The last plain write wins."""
    if index.shape[axis] == 0:
        return x
    if function:
        function = (
            {"add": "maximum", "multiply": "minimum"}.get(function, function)
            if x.dtype == BOOL
            else function
        )
        sent = _collected(function, axis, x.shape[axis], index, source)
        return ops.elementwise(function, ops.widen(x), sent)
    turns = ops.arange(index.shape[axis], axis, index.rank)
    last = _collected("maximum", axis, x.shape[axis], index, turns)
    if source.shape[axis] != 1:
        source = ops.take_along(
            ops.broadcast(source, ops.with_axis(x.shape, axis, source.shape[axis])),
            axis,
            ops.broadcast(last, x.shape),
        )
    return ops.select(last >= 0, source, x)


def _aligned(x: Value, dim: int, index: Value, source: Any) -> tuple[Value, int, Value, Value]:
    """Scatter's source may be larger than its index, and its index smaller than x."""
    x, index = (ops.with_rank(it, max(it.rank, 1)) for it in (x, index))
    axis = axis_of(x, dim)
    index = checked(index, x.shape[axis])
    source = ops.cast(ops.as_value(source, x.dtype), x.dtype)
    is_scalar, source = source.rank == 0, ops.with_rank(source, x.rank)
    for other, size in enumerate(index.shape):
        spare = 0 if other == axis else x.shape[other] - size
        index = ops.pad(index, other, 0, spare, -1)
        if not is_scalar:
            source = ops.pad(ops.narrow(source, other, 0, size), other, 0, spare)
    return x, axis, index, source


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
    x, axis, index, source = _aligned(x, dim, index, source)
    function, start = _COMBINERS[how], x
    count = _over_indices("add", ops.cast(_hits(index, axis, x.shape[axis]), I64), axis)
    if not include_self:
        start = ops.select(count > 0, identity(function, x.dtype), x)
    result = _written(start, axis, index, source, function)
    if how != "mean":
        return result
    count = ops.cast((count + int(include_self)).maximum(1), result.dtype)
    if result.dtype in FLOATS:
        return result / count
    return ops.select(result < 0, result - count + 1, result) / count  # rounded down


def _along(x: Value, dim: int, index: Value, source: Value, function: str | None) -> Value:
    """Write whole slices."""
    x = ops.with_rank(x, max(x.rank, 1))
    axis = axis_of(x, dim)
    index = ops.reshape(index, ops.with_axis((1,) * x.rank, axis, index.type.elements))
    return _written(x, axis, index, ops.with_rank(ops.cast(source, x.dtype), x.rank), function)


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
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    source = ops.cast(source, x.dtype)
    if any(index.dtype in (BOOL, U8) for index in given.values()):
        return _put_by_mask(out, x, given, source, accumulate)
    rest = [axis for axis in range(x.rank) if axis not in given]
    kept, extents = ([x.shape[axis] for axis in it] for it in (rest, given))
    rank = max(index.rank for index in given.values())
    axes = zip(*(ops.with_rank(index, rank).shape for index in given.values()), strict=True)
    picked = [next((size for size in sizes if size != 1), 1) for sizes in axes]
    place = ops.constant(0, I64)
    for index, extent in zip(given.values(), extents, strict=True):
        place = place * extent + checked(spelled_as(index, picked), extent, wraps=True)
    # As in reading, the indices' axes take the place of those that they name if these are adjacent.
    first = min(given) if max(given) - min(given) == len(given) - 1 else 0
    shape = (*kept[:first], *place.shape, *kept[first:])
    source = ops.reshape(source, source.shape[max(source.rank - len(shape), 0) :])
    source = ops.broadcast(converted(source, x.dtype, shape), shape)
    source = ops.reshape(source, (*kept[:first], place.type.elements, *kept[first:]))

    order = [*given, *rest]
    rows = ops.reshape(ops.transpose(x, order), (product(extents), *kept))
    rows = _along(rows, 0, place, ops.moved(source, first, 0), "add" if accumulate else None)
    return ops.transpose(ops.reshape(rows, (*extents, *kept)), map(order.index, range(x.rank)))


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


@translates("masked_scatter")
def masked_scatter(out: TensorType, x: Value, mask: Value, source: Value) -> Value:
    x, mask, source = (
        ops.reshape(it, (it.type.elements,))
        for it in (
            ops.broadcast(converted(x, out.dtype, out.shape), out.shape),
            ops.broadcast(converted(mask, BOOL, out.shape), out.shape),
            source,
        )
    )
    turn = (ops.Scan("add", 0)(ops.cast(mask, I64)) - 1).maximum(0)
    return ops.select(mask, ops.Gather()(source, checked(turn, source.shape[0])), x)

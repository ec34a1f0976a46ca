"""Ops that read or write the elements at given indices. One out of range fails the call."""

from collections.abc import Sequence

from tilecast.frontends.onnx.constants import filled
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS, I64, INTEGERS
from tilecast.ir.graph import Value, require
from tilecast.ir.ops.scalars import scalar_function
from tilecast.ir.sizes import Size, evaluate, maximum
from tilecast.library.elementwise import floor_divide
from tilecast.library.movement import take, wrapped, wrapped_indices

_COMBINERS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum", "mean": "add"}
_ON_BOOLS = {"add": "maximum", "multiply": "minimum"}


def checked(index: Value, extent: Size) -> Value:
    require(index.dtype in INTEGERS, f"indices must be integers, not {index.dtype}")
    return wrapped_indices(ops.CheckIndex(-extent, extent)(ops.cast(index, I64)), extent)


@translates("Gather")
def gather(op: OnnxOp, x: Value, index: Value) -> Value:
    axis = op.axis(x)
    if index.type.elements == 1 and (place := op.shapes.formulas(index)[0]) is not None:
        picked = ops.Slice(axis, wrapped(place, x.shape[axis]), 1)(x)
        return ops.reshape(picked, (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))
    return take(x, axis, checked(index, x.shape[axis]))


def _along(op: OnnxOp, x: Value, index: Value) -> list[Value]:
    """An index for each axis. On all but one, an element keeps its place."""
    require(index.rank == x.rank, f"the indices {index.type} do not suit {x.type}")
    axis, indices = op.axis(x), []
    for other, (size, extent) in enumerate(zip(index.shape, x.shape, strict=True)):
        if other != axis:
            op.shapes.demand(extent - size, f"{size} indices to fit an axis of {extent}")
        indices.append(checked(index, extent) if other == axis else ops.arange(size, other, x.rank))
    return indices


@translates("GatherElements")
def gather_elements(op: OnnxOp, x: Value, index: Value) -> Value:
    return ops.Gather()(x, *_along(op, x, index))


def _unstacked(index: Value, extents: Sequence[Size]) -> list[Value]:
    """The last axis of `index` lists a place along each of the first few extents."""
    count = index.shape[-1]
    require(isinstance(count, int) and count <= len(extents), f"{index.type} has too many columns")
    columns = (ops.narrow(index, -1, at, 1) for at in range(evaluate(count, {})))
    return [
        checked(ops.reshape(own, index.shape[:-1]), n)
        for own, n in zip(columns, extents, strict=False)
    ]


@translates("GatherND")
def gather_nd(op: OnnxOp, x: Value, index: Value) -> Value:
    shared = op.get("batch_dims", 0)
    index = op.shapes.conformed(index, (*x.shape[:shared], *index.shape[shared:]))
    batch = (ops.arange(size, axis, index.rank - 1) for axis, size in enumerate(x.shape[:shared]))
    return ops.Gather()(x, *batch, *_unstacked(index, x.shape[shared:]))


@translates("ScatterElements", "Scatter")
def scatter_elements(op: OnnxOp, x: Value, index: Value, updates: Value) -> Value:
    return _written(op, x, op.shapes.conformed(updates, index.shape), _along(op, x, index))


@translates("ScatterND")
def scatter_nd(op: OnnxOp, x: Value, index: Value, updates: Value) -> Value:
    indices = _unstacked(index, x.shape)
    updates = op.shapes.conformed(updates, (*index.shape[:-1], *x.shape[len(indices) :]))
    if indices:
        return _written(op, x, updates, indices)
    whole = _written(op, ops.reshape(x, (1, *x.shape)), updates, [filled(0, I64, index.shape[:-1])])
    return ops.reshape(whole, x.shape)


def _written(op: OnnxOp, x: Value, updates: Value, indices: Sequence[Value]) -> Value:
    if (how := op.choice("reduction", "none", *_COMBINERS)) == "none":
        return ops.Put()(x, updates, *indices)
    if how != "mean":
        return ops.cast(combined(_COMBINERS[how], x, updates, indices), x.dtype)
    wide = x.dtype if x.dtype in FLOATS or x.dtype.itemsize == 8 else I64  # a sum may overflow
    total = combined("add", ops.cast(x, wide), ops.cast(updates, wide), indices)
    count = ops.cast(
        combined("add", filled(1, I64, x.shape), ops.constant(1, I64), indices), total.dtype
    )
    return ops.cast(total / count if x.dtype in FLOATS else floor_divide(total, count), x.dtype)


def combined(function: str, x: Value, updates: Value, indices: Sequence[Value]) -> Value:
    x, updates = ops.widen(x), ops.widen(updates)
    body = ops.Elementwise(_ON_BOOLS.get(function, function) if x.dtype == BOOL else function)
    return ops.Scatter(scalar_function(body, x.dtype))(x, updates, *indices)


@translates("TensorScatter")
def write_rows(op: OnnxOp, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = op.axis(cache)
    require(axis > 0, "TensorScatter cannot write along the batch")
    count, extent = update.shape[axis], cache.shape[axis]
    update = op.shapes.conformed(update, ops.with_axis(cache.shape, axis, count))
    *outer, rows = (
        ops.arange(size, at, axis + 1) for at, size in enumerate(update.shape[: axis + 1])
    )
    if starts:
        rows += ops.reshape(op.shapes.conformed(starts, cache.shape[:1]), outer[0].shape)
    if op.choice("mode", "linear", "circular") == "circular":
        rows = ops.elementwise("remainder", rows, maximum(extent, 1))
    return ops.Put()(cache, update, *outer, ops.CheckIndex(0, extent)(rows))

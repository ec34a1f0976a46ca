"""Ops that pick elements by their values."""

from tilecast.errors import UnsupportedError
from tilecast.frontends.onnx.constants import filled
from tilecast.frontends.onnx.translations.indexing import combined
from tilecast.frontends.onnx.translations.registry import OnnxOp, padded, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Value, require
from tilecast.library import movement, selection, sorting
from tilecast.library.suppression import surviving_boxes


@translates("NonZero")
def nonzero(op: OnnxOp, x: Value) -> Value:
    return ops.swap_axes(selection.nonzero(x), 0, 1)


@translates("Compress")
def compress(op: OnnxOp, x: Value, condition: Value) -> Value:
    x, axis = (movement.flatten(x), 0) if op.get("axis") is None else (x, op.axis(x))
    (places,) = selection.true_indices(condition)
    return movement.take(x, axis, ops.CheckIndex(0, x.shape[axis])(places))


@translates("TopK")
def top(op: OnnxOp, x: Value, count: Value | None = None) -> list[Value]:
    kept = op.shapes.size(count) if count else op["k"]
    return sorting.leading(x, kept, op.axis(x), descending=bool(op.get("largest", 1)))


@translates("Unique")
def unique(op: OnnxOp, x: Value) -> list[Value]:
    if op.get("axis") is not None and x.rank > 1:
        raise UnsupportedError("Unique cannot compare whole slices", fix="leave out its axis")
    flat = movement.flatten(x)
    values, inverse, counts = selection.unique(flat)
    (length,), (distinct,) = flat.shape, values.shape
    unseen = ops.broadcast(ops.as_value(length, I64), values.shape)
    firsts = combined("minimum", unseen, ops.arange(length), [inverse])
    if op["sorted"]:
        return [values, firsts, inverse, counts]
    firsts, order = sorting.leading(firsts, distinct, 0, descending=False)
    ranks, pick = ops.Put()(filled(0, I64, order.shape), ops.arange(distinct), order), ops.Gather()
    return [pick(values, order), firsts, pick(ranks, inverse), pick(counts, order)]


@translates("NonMaxSuppression")
def suppress(op: OnnxOp, boxes: Value, scores: Value, *settings: Value | None) -> Value:
    """Gives the batch, the class and the place of each box that is kept."""
    most, overlap, least = (own and ops.reshape(own, ()) for own in padded(settings, 3))
    require(scores.rank == 3, f"the scores {scores.type} are not by batch, class and box")
    batch, _, count = scores.shape
    boxes = ops.reshape(op.shapes.conformed(boxes, (batch, count, 4)), (batch, 1, count, 4))
    a, b = movement.split(boxes, 3, [2, 2])
    corners = [a - b / 2, a + b / 2] if op["center_point_box"] else [a.minimum(b), a.maximum(b)]
    most = most or ops.constant(0, I64)
    kept = surviving_boxes(
        ops.concat(corners, 3), scores, overlap or 0, most, least and scores > least
    )
    indices = selection.true_indices(kept >= 0)
    columns = *indices[:2], ops.Gather()(kept, *indices)
    return ops.concat([ops.reshape(column, (*column.shape, 1)) for column in columns], 1)

"""Non-maximum suppression. A box is its two low coordinates, then its two high ones."""

import math

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I64
from tilecast.ir.graph import Value
from tilecast.library.regions import repeat_while


def surviving_boxes(
    boxes: Value,
    scores: Value,
    most_overlap: Value | float,
    most_boxes: Value | None = None,
    is_candidate: Value | None = None,
) -> Value:
    """For each row of scores, the places of the boxes that it keeps, best first, and then -1.

    `boxes` is [..., count, 4] and broadcasts to `scores`, [..., count]. A box is dropped if its
    intersection over union with a better one that is kept is above `most_overlap`.
    """
    boxes, axis, count = ops.widen(boxes), scores.rank - 1, scores.shape[-1]
    sides = [ops.reshape(ops.narrow(boxes, -1, at, 1), boxes.shape[:-1]) for at in range(4)]
    # One more, which is never a candidate, lets a row with no boxes be read.
    sides = [ops.pad(ops.broadcast(side, scores.shape), axis, 0, 1) for side in sides]
    candidates = ops.broadcast(is_candidate or ops.constant(True, BOOL), scores.shape)
    scores, places = ops.pad(scores, axis, 0, 1), ops.arange(count + 1)

    def has_more(turn: Value, left: Value, _: Value) -> Value:
        is_any = ops.reshape(ops.reduce("maximum", left, range(left.rank)), ())
        return is_any & (turn < most_boxes) if most_boxes else is_any

    def keep_best(turn: Value, left: Value, kept: Value) -> list[Value]:
        top = ops.reduce("maximum", ops.select(left, scores, -math.inf), [axis])
        is_top = left & (scores.equals(top) | scores.differs(scores))
        best = ops.reduce("minimum", ops.select(is_top, places, count), [axis])
        overlaps = _overlap(sides, [ops.take_along(side, axis, best) for side in sides])
        left = left & places.differs(best) & ~(overlaps > most_overlap)
        return [turn + 1, left, ops.select(places.equals(turn) & (best < count), best, kept)]

    none = ops.broadcast(ops.constant(-1, I64), scores.shape)
    start = [ops.constant(0, I64), ops.pad(candidates, axis, 0, 1), none]
    return ops.narrow(repeat_while(has_more, keep_best, start)[2], axis, 0, count)


def _overlap(a: list[Value], b: list[Value]) -> Value:
    """Intersection over union."""
    height, width = (
        (a[low + 2].minimum(b[low + 2]) - a[low].maximum(b[low])).maximum(0) for low in (0, 1)
    )
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return height * width / (area_a + area_b - height * width)

"""How a value is cut among the columns of a mesh, and what that asks of the op that makes it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilecast.ir import ops
from tilecast.ir.axes import AxisMap
from tilecast.ir.graph import Node, Value
from tilecast.ir.pieces import pieces
from tilecast.ir.sizes import Shape
from tilecast.passes.places import Place, follow_one, split_at


@dataclass(frozen=True)
class Cut:
    """Each column has a span of the units at `place`, such as heads. A span may be empty."""

    place: Place
    spans: tuple[range, ...]

    @staticmethod
    def evenly(axis: int, size: int, units: int, columns: int) -> Cut:
        return Cut(Place(axis, units, size // units), tuple(pieces(units, columns)))

    @property
    def columns(self) -> tuple[int, ...]:
        """Those that have a share."""
        return tuple(column for column, span in enumerate(self.spans) if span)

    @property
    def is_complete(self) -> bool:
        return sum(map(len, self.spans)) == self.place.size

    def shape(self, whole: Shape, column: int) -> Shape:
        axis, units = self.place.axis, len(self.spans[column])
        return ops.with_axis(whole, axis, whole[axis] // self.place.size * units)

    def take(self, whole: Value, column: int) -> Value:
        place, span = self.place, self.spans[column]
        if whole.shape[place.axis] == place.size * place.stride:
            return ops.narrow(
                whole, place.axis, span.start * place.stride, len(span) * place.stride
            )
        fine, (axis,) = split_at(whole.shape, [place])
        share = ops.narrow(ops.reshape(whole, fine), axis, span.start, len(span))
        return ops.reshape(share, self.shape(whole.shape, column))


def operand_cuts(node: Node, axes: AxisMap, cut: Cut) -> tuple[Cut | None, ...] | None:
    """What a shard of the result needs of each operand: a shard, or with None, all of it.

    Gives None if the op cannot make one shard without making the others.
    """
    # Every column must see all that is checked, so that all fail together.
    if not node.operands or len(node.results) > 1 or isinstance(node.op, ops.Put | ops.Check):
        return None
    if slices_along(node, cut):
        return _before_slicing(node, cut)
    if follow_one(cut.place, axes.result, axes.result) is None:
        return None
    places = (follow_one(cut.place, axes.result, layout) for layout in axes.operands)
    return tuple(replace(cut, place=place) if place else None for place in places)


def slices_along(node: Node, cut: Cut) -> bool:
    return isinstance(node.op, ops.Slice) and node.op.axis == cut.place.axis


def _before_slicing(node: Node, cut: Cut) -> tuple[Cut] | None:
    """So the queries, keys and values that come from one product each have their own cut."""
    match node.op, cut.place.stride, node.operands[0].shape[cut.place.axis]:
        case ops.Slice(axis, int(start), length, 1), int(stride), int(size):
            if length == cut.place.size * stride:
                spans = (
                    range(start + it.start * stride, start + it.stop * stride) for it in cut.spans
                )
                return (Cut(Place(axis, size), tuple(spans)),)
    return None

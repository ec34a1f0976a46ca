"""Views that only move whole rows, and so can be applied to whatever goes with those rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.ops.views import reshaped_alike
from tilecast.ir.sizes import Shape, product


@dataclass(frozen=True)
class Rearrangement:
    """Of the axes that number the rows: a transpose if it has an `order`, or else a reshape."""

    old: Shape
    new: Shape
    order: tuple[int, ...] | None = None

    @classmethod
    def ordering(cls, old: Shape, order: Sequence[int]) -> Rearrangement:
        return cls(old, tuple(old[axis] for axis in order), tuple(order))

    @classmethod
    def made_by(cls, view: Value, along: int) -> tuple[Rearrangement, int] | None:
        """If the view keeps the rows along one axis whole. Also gives that axis of its operand.

        Both axes count from the end.
        """
        if not isinstance(view.op, ops.Transpose | ops.Reshape):
            return None
        source, shape = view.operands[0].shape, view.shape
        if isinstance(view.op, ops.Transpose):
            own = view.op.order[along]
            order = [axis - (axis > own) for axis in view.op.order if axis != own]
            return cls.ordering(_without(source, own), order), own - len(source)
        for own in reversed(range(len(source))):
            if source[own] == shape[along] and product(source[:own]) == product(shape[:along]):
                return cls(_without(source, own), _without(shape, along)), own - len(source)
        return None

    def undone(self) -> Rearrangement:
        back = self.order and tuple(map(self.order.index, range(len(self.order))))
        return Rearrangement(self.new, self.old, back)

    def of(self, x: Value, own_axes: int) -> Value:
        """x broadcasts to the old rows, then has axes of its own. It grows only if it must."""
        if x.rank == 0:
            return x
        x = ops.with_rank(x, len(self.old) + own_axes)
        rows, own = x.shape[: len(self.old)], x.shape[len(self.old) :]
        if self.order is not None:
            return ops.transpose(x, (*self.order, *range(len(rows), x.rank)))
        grown, reshaped = reshaped_alike(rows, self.old, self.new)
        return ops.reshape(ops.broadcast(x, (*grown, *own)), (*reshaped, *own))


def _without(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis:][1:])

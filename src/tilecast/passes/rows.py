"""Views that only move whole rows, and so can be applied to whatever goes with those rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Shape
from tilecast.passes.simplify import reshaped_alike


@dataclass(frozen=True)
class Rearrangement:
    """Of leading axes: a transpose if it has an `order`, and otherwise a reshape."""

    old: Shape
    new: Shape
    order: tuple[int, ...] | None = None

    @classmethod
    def ordering(cls, old: Shape, order: Sequence[int]) -> Rearrangement:
        return cls(old, tuple(old[axis] for axis in order), tuple(order))

    @classmethod
    def made_by(cls, view: Value) -> Rearrangement | None:
        if isinstance(view.op, ops.Transpose) and view.op.order[-1:] == (view.rank - 1,):
            return cls.ordering(view.operands[0].shape[:-1], view.op.order[:-1])
        if isinstance(view.op, ops.Reshape) and view.shape[-1:] == view.operands[0].shape[-1:] != ():
            return cls(view.operands[0].shape[:-1], view.shape[:-1])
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
        if (small := reshaped_alike(rows, self.old, self.new)) is not None:
            return ops.reshape(x, (*small, *own))
        return ops.reshape(ops.broadcast(x, (*self.old, *own)), (*self.new, *own))

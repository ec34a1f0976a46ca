"""Ops that put a tensor together from the elements of others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.ir.axes import AxisMap, aligned_axes, layout
from tilecast.ir.dtypes import I64, Array, Number
from tilecast.ir.graph import Op, TensorType, Value, require
from tilecast.ir.ops.pointwise import broadcast_shapes
from tilecast.ir.ops.sources import arange, constant
from tilecast.ir.ops.views import broadcast, with_axis
from tilecast.ir.sizes import Size, maximum


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        first, axis = operands[0], self.axis
        require(0 <= axis < first.rank, f"{first} has no axis {axis}")
        for other in operands[1:]:
            same = with_axis(other.shape, axis, 0) == with_axis(first.shape, axis, 0)
            fits = same and (other.dtype, other.rank) == (first.dtype, first.rank)
            require(fits, f"cannot join {first} and {other} along axis {axis}")
        length = sum(operand.shape[axis] for operand in operands)
        return TensorType(first.dtype, with_axis(first.shape, axis, length))

    def reference(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        return aligned_axes([it.shape for it in operands], result.shape, whole=[self.axis])


@dataclass(frozen=True)
class Gather(Op):
    """table[i, j, ...] on the leading axes, with indices that broadcast and are clamped.

    A front end whose source refuses a bad index puts a `CheckIndex` before it.
    """

    def infer(self, *operands: TensorType) -> TensorType:
        table, *indices = operands
        require(0 < len(indices) <= table.rank, f"{len(indices)} indices do not fit {table}")
        require(all(index.dtype == I64 for index in indices), "indices must be int64")
        picked = broadcast_shapes(*(index.shape for index in indices))
        return TensorType(table.dtype, picked + table.shape[len(indices) :])

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        table, *indices = operands
        elements = self.infer(*operands).elements
        return [maximum(extent - 1, -elements) for extent in table.shape[: len(indices)]]

    def reference(self, table: Array, *indices: Array) -> Array:
        clamped: Any = (np.clip(at, 0, n - 1) for at, n in zip(indices, table.shape, strict=False))
        return table[tuple(clamped)]

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        table, *indices = operands
        picked = result.rank - table.rank + len(indices)
        rows = layout(table.shape, [None] * len(indices) + list(range(picked, result.rank)))
        picks = (layout(index.shape, range(picked)) for index in indices)
        return AxisMap((rows, *picks), layout(result.shape, range(result.rank)))


def take_along(x: Value, axis: int, index: Value) -> Value:
    """Each element from its own place along one axis, which is clamped."""
    indices = [arange(size, other, index.rank) for other, size in enumerate(index.shape)]
    indices[axis] = index
    return Gather()(x, *indices)


def concat(parts: Sequence[Value], axis: int) -> Value:
    kept = [part for part in parts if part.shape[axis] != 0] or [parts[0]]
    return kept[0] if len(kept) == 1 else Concat(axis % kept[0].rank)(*kept)


def pad(x: Value, axis: int, before: Size, after: Size, fill: Number = 0) -> Value:
    def margin(length: Size) -> Value:
        return broadcast(constant(fill, x.dtype), with_axis(x.shape, axis % x.rank, length))

    return concat([margin(before), x, margin(after)], axis)

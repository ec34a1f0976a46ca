"""Ops that write into a tensor, and the arguments that a call may change with them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.ir.axes import AxisMap, layout
from tilecast.ir.dtypes import I64, Array
from tilecast.ir.graph import Op, TensorType, require
from tilecast.ir.ops.pointwise import broadcast_shapes
from tilecast.ir.ops.sources import Input
from tilecast.ir.sizes import Shape


@dataclass(frozen=True)
class State(Input):
    """An argument that holds the result of its last `Put` once the call is over.

    A write is dropped like any other node unless it is an effect, or an output needs it.
    """


@dataclass(frozen=True)
class Put(Op):
    """The table with table[i, j, ...] = values, on the leading axes or, with no index, whole.

    Indices and values broadcast. A row out of range is dropped, and of equal rows the last wins.
    """

    def infer(self, *operands: TensorType) -> TensorType:
        table, values, *indices = operands
        require(len(indices) <= table.rank, f"{len(indices)} indices do not fit {table}")
        require(all(index.dtype == I64 for index in indices), "indices must be int64")
        written = self.written(table, *indices)
        fits = values.dtype == table.dtype and broadcast_shapes(values.shape, written) == written
        require(fits, f"cannot write {values} to a part of {table} whose shape is {written}")
        return table

    def written(self, table: TensorType, *indices: TensorType) -> Shape:
        return broadcast_shapes(*(index.shape for index in indices)) + table.shape[len(indices) :]

    def reference(self, table: Array, values: Array, *indices: Array) -> Array:
        rows: Any = np.broadcast_arrays(*indices)
        inside = np.all([(at >= 0) & (at < n) for at, n in zip(rows, table.shape, strict=False)], 0)
        values = np.broadcast_to(values, inside.shape + table.shape[len(rows) :])
        result = table.copy()
        result[tuple(at[inside] for at in rows) or None] = values[inside]
        return result

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        table, values, *indices = operands
        row = range(len(indices), table.rank)
        whole = layout(table.shape, [*[None] * len(indices), *row])
        rows = layout(values.shape, [*[None] * values.rank, *row])
        return AxisMap((whole, rows, *(((),) * index.rank for index in indices)), whole)

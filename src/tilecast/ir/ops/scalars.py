"""Ops that carry a function of scalars: how to combine two elements, or how to order them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.ir.axes import AxisMap, aligned_axes
from tilecast.ir.dtypes import BOOL, I64, Array, DType, working_type
from tilecast.ir.graph import Composite, Graph, Op, Pointwise, TensorType, Value, require
from tilecast.ir.ops.checks import Check
from tilecast.ir.ops.reference import reference_results
from tilecast.ir.ops.sources import Constant, parameters
from tilecast.ir.ops.state import Put
from tilecast.ir.ops.views import with_axis
from tilecast.ir.sizes import Size


@dataclass(frozen=True)
class Fold(Op):
    """Reduce several tensors together along the axes in `over`, which keep size 1.

    The operands are the tensors, then a scalar for each to start from. `body` takes the totals so
    far, then the next elements in row-major order. The op gives the total numbered `result`.
    """

    body: Graph
    over: tuple[int, ...]
    result: int

    def infer(self, *operands: TensorType) -> TensorType:
        count, shape = len(self.body.outputs), operands[0].shape
        types = [operand.dtype for operand in operands[:count]]
        expected = [TensorType(dtype, own) for own in (shape, ()) for dtype in types]
        fits = list(operands) == expected and 0 <= self.result < count
        require(fits and {*self.over} <= {*range(len(shape))}, "a fold's operands do not fit")
        _require_function(self.body, types * 2, types)
        kept = tuple(1 if axis in self.over else size for axis, size in enumerate(shape))
        return TensorType(types[self.result], kept)

    def reference(self, *operands: Array) -> Array:
        count, shape = len(self.body.outputs), operands[0].shape
        kept = [1 if axis in self.over else size for axis, size in enumerate(shape)]
        totals = list(operands[count:])
        for index in np.ndindex(*(shape[axis] for axis in self.over)):
            at = {axis: slice(it, it + 1) for axis, it in zip(self.over, index, strict=True)}
            part = tuple(at.get(axis, slice(None)) for axis in range(len(shape)))
            totals = _evaluated(self.body, *totals, *(x[part] for x in operands[:count]))
        return np.broadcast_to(totals[self.result], kept)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        return aligned_axes([operand.shape for operand in operands], result.shape, self.over)


@dataclass(frozen=True)
class Sort(Op):
    """The places along `axis` from which the first `count` elements in sorted order come.

    `precedes` takes two elements of each operand in turn. Equal elements keep their order.
    """

    precedes: Graph
    axis: int
    count: Size

    def infer(self, *operands: TensorType) -> TensorType:
        shape = operands[0].shape
        fits = 0 <= self.axis < len(shape) and all(operand.shape == shape for operand in operands)
        require(fits, f"cannot sort {', '.join(map(str, operands))} along axis {self.axis}")
        _require_function(self.precedes, [it.dtype for it in operands for _ in "ab"], [BOOL])
        return TensorType(I64, with_axis(shape, self.axis, self.count))

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        return self.count, operands[0].shape[self.axis] - self.count

    def reference(self, *operands: Array) -> Array:
        rows = [np.moveaxis(x, self.axis, -1) for x in operands]
        *outer, length = rows[0].shape
        count: Any = self.count

        def in_order(a: Array, b: Array) -> Array:
            pairs = [[np.take_along_axis(x, it % length, -1) for it in (a, b)] for x in rows]
            (ahead,) = _evaluated(self.precedes, *(it for pair in pairs for it in pair))
            (behind,) = _evaluated(self.precedes, *(it for pair in pairs for it in pair[::-1]))
            return np.where((ahead == behind) | (np.maximum(a, b) >= length), a < b, ahead)

        order = _bitonic_sort(outer, length, count, in_order)
        return np.moveaxis(order, -1, self.axis)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        return aligned_axes([it.shape for it in operands], result.shape, whole=[self.axis])


@dataclass(frozen=True)
class Scatter(Put):
    """A `Put` that writes body(old, new), for one row after another."""

    body: Graph

    def infer(self, *operands: TensorType) -> TensorType:
        _require_function(self.body, [operands[0].dtype] * 2, [operands[0].dtype])
        return super().infer(*operands)

    def reference(self, table: Array, values: Array, *indices: Array) -> Array:
        rows, result = np.broadcast_arrays(*indices), table.copy()
        picked = np.broadcast_shapes(*(index.shape for index in indices))
        values = np.broadcast_to(values, picked + table.shape[len(rows) :])
        for pick in np.ndindex(picked):
            row = tuple(index[pick] for index in rows)
            if all(0 <= at < extent for at, extent in zip(row, table.shape, strict=False)):
                (result[row],) = _evaluated(self.body, result[row], values[pick])
        return result


def scalar_function(function: Callable[[Value, Value], Value], dtype: DType) -> Graph:
    """A body over two elements."""
    pair = parameters([TensorType(dtype, ())] * 2)
    return Graph(pair, (function(*pair),))


def is_scalar_function(body: Graph) -> bool:
    """Whether it is only arithmetic on its inputs, so that it can be applied to whole tensors."""
    inner = (node for node in body.nodes if node.results[0] not in body.inputs)
    return all(value.rank == 0 for value in body.inputs) and all(
        isinstance(node.op, Pointwise | Constant) and not isinstance(node.op, Check)
        for node in inner
    )


def lifted(function: Graph, *operands: Value) -> list[Value]:
    """A function of scalars, applied to each element of the operands."""
    values = dict(zip(function.inputs, operands, strict=True))
    for node in function.nodes:
        if node.result not in values:
            values[node.result] = node.op(*(values[operand] for operand in node.operands))
    return [values[output] for output in function.outputs]


def _evaluated(function: Graph, *operands: Array) -> list[Array]:
    values = dict(zip(function.inputs, map(np.asarray, operands), strict=True))
    for node in (node for node in function.nodes if node.result not in values):
        given = [values[operand] for operand in node.operands]
        if isinstance(node.op, Composite):
            inputs = parameters(operand.type for operand in node.operands)
            (result,) = _evaluated(Graph(inputs, (node.op.decompose(*inputs),)), *given)
        else:
            (result,) = reference_results(node, given, {})
        values[node.result] = result.astype(working_type(result.dtype))
    return [values[output] for output in function.outputs]


def _bitonic_sort(
    outer: Sequence[int], length: int, count: int, in_order: Callable[[Array, Array], Array]
) -> Array:
    """The first places of each line. A sorting network compares whole arrays at a time.

    Lines are filled to a power of two, with places from `length` on that must sort last.
    """
    if 0 in (*outer, count):
        return np.empty((*outer, count), I64)
    filled, kept = (1 << (it - 1).bit_length() for it in (length, count))
    runs: Array = np.broadcast_to(np.arange(filled)[:, None], (*outer, filled, 1))
    while runs.shape[-2] > 1:
        runs = np.concatenate([runs[..., ::2, :], runs[..., 1::2, ::-1]], -1)
        span = runs.shape[-1]
        while span := span // 2:
            pairs = runs.reshape(*outer, -1, 2, span)
            stays = in_order(*(pairs[..., at, :].reshape(*outer, -1) for at in (0, 1)))
            pairs = np.where(stays.reshape(*outer, -1, 1, span), pairs, pairs[..., ::-1, :])
            runs = pairs.reshape(runs.shape)
        runs = runs[..., :kept]
    return runs[..., 0, :count]


def _require_function(body: Graph, takes: Sequence[DType], gives: Sequence[DType]) -> None:
    own = [[it.dtype for it in side] for side in (body.inputs, body.outputs)]
    require(is_scalar_function(body) and own == [takes, gives], "a body does not suit its operands")

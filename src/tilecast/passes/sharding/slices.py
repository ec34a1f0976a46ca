"""How a node makes a slice of its result from slices of its operands."""

from collections.abc import Sequence

from tilecast.ir import ops
from tilecast.ir.axes import AxisMap
from tilecast.ir.graph import Node, Value
from tilecast.ir.ops.views import resized
from tilecast.ir.sizes import Shape


def axes_of(node: Node) -> AxisMap:
    """The op's map, and besides, a gather whose index counts along an axis keeps that axis."""
    axes = node.axes()
    if not (counted := _counted_axes(node)):
        return axes
    table, *indices = map(list, axes.operands)
    for table_axis, axis in counted.items():
        table[table_axis], indices[table_axis] = axes.result[axis], [()] * len(indices[table_axis])
    return AxisMap(tuple(map(tuple, (table, *indices))), axes.result)


def slice_of(node: Node, shape: Shape, operands: Sequence[Value]) -> Value:
    """The slice that has this shape. Each operand is cut as `axes_of` says."""
    operands = list(operands)
    for table_axis, axis in _counted_axes(node).items():  # each slice counts from zero
        rank = node.operands[1 + table_axis].rank
        operands[1 + table_axis] = ops.arange(shape[axis], axis - _picked(node) + rank, rank)
    return resized(node.op, shape)(*operands)


def _counted_axes(node: Node) -> dict[int, int]:
    """The axes of a table that are indexed by a whole range, and where those are in the result."""
    if not isinstance(node.op, ops.Gather):
        return {}
    table, *indices = node.operands
    counted = {
        axis + _picked(node) - index.rank: table_axis
        for table_axis, index in enumerate(indices)
        for axis in range(index.rank)
        if isinstance(index.op, ops.Iota)
        and index.op == ops.arange(table.shape[table_axis], axis, index.rank).op
        and index.shape[axis] != 1
    }
    return {table_axis: axis for axis, table_axis in counted.items()}


def _picked(gather: Node) -> int:
    """How many axes of the result come from the indices."""
    return max(index.rank for index in gather.operands[1:])

"""Chooses the axis along which lanes can read a region's operands with plain loads."""

from tilecast.backends.cpu.kernels.frame import Lanes
from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.ops.views import broadcast_index, reshape_index
from tilecast.ir.sizes import Shape, as_symbol, flatten, product, symbol


def longest_rows(root: Value, whole_axes: int = 0) -> Shape:
    """The root's shape with as many last axes merged as can still be read in order."""
    shape = (*root.shape[:whole_axes], *(size for size in root.shape[whole_axes:] if size != 1))
    for kept in range(whole_axes, len(shape) - 1):
        merged = (*shape[:kept], product(shape[kept:]))
        if reads_in_order(root, merged, kept):
            return merged
    return shape


def reads_in_order(root: Value, shape: Shape, axis: int) -> bool:
    """Whether lanes along an axis of `shape`, a reshape of the root's, need no gathers."""
    index = tuple(symbol(f"index {at}", 0, size - 1) for at, size in enumerate(shape))
    lanes, seen = Lanes(as_symbol(index[axis])), set()

    def visit(value: Value, index: Shape) -> bool:
        op, index = value.op, broadcast_index(index, value.shape)
        if not lanes.vary(*index) or (value, index) in seen:
            return True
        seen.add((value, index))
        match op:
            case ops.Input():
                return lanes.stride(flatten(index, value.shape)) in (0, 1)
            case ops.Iota():
                return lanes.stride(op.at(index)) is not None
            case ops.View():
                index = op.locate(index, value.operands[0].shape)
            case ops.Gather():
                table, *indices = value.operands
                picked = value.rank - table.rank + len(indices)
                rows = (0,) * len(indices)
                return not lanes.vary(*index[:picked]) and visit(table, (*rows, *index[picked:]))
            case ops.Concat() if lanes.stride(index[op.axis]) not in (0, 1):
                return False
        return all(visit(operand, index) for operand in value.operands)

    return visit(root, reshape_index(index, shape, root.shape))

"""Writes rows into a table in place."""

from tilecast.backends.cuda.kernels import maths
from tilecast.backends.cuda.kernels.elements import Kernel
from tilecast.backends.cuda.kernels.frame import Lanes
from tilecast.backends.cuda.kernels.tiles import Tiling, across
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL
from tilecast.ir.graph import Node, Value
from tilecast.ir.ops.views import broadcast_index
from tilecast.ir.sizes import Shape, Symbol, flatten, from_atom, stride_along, symbols_in


def put_kernel(k: Kernel, anchor: Node) -> Tiling:
    """Rows that may be equal are written one after another, as the op asks."""
    table, values, *indices = anchor.operands
    part = table.shape[len(indices) :]
    written = ops.Put().written(table.type, *(index.type for index in indices))
    picked = written[: len(written) - len(part)]

    def write(pick: Shape, within: Shape, lanes: Lanes) -> None:
        value, row = k.element(values, (*pick, *within), lanes), []
        for index, extent in zip(indices, table.shape, strict=False):
            at = k.element(index, pick, lanes)
            lanes = lanes.where(k.let(BOOL, "({0} >= 0) & ({0} < {1})", at, k.size(extent)))
            row.append(k.name_index(k.as_index(at), extent))
        place = k.size(flatten((*row, *within), table.shape))
        if isinstance(anchor.op, ops.Scatter):
            (value,) = k.applied(anchor.op.body, k.load(table, place, lanes), value)
        k.store(k.results[anchor.result], place, maths.cast(k, value, table.dtype), lanes)

    if _are_distinct(indices, picked):
        index, lanes = k.tile(written)
        write(index[: len(picked)], index[len(picked) :], lanes)
        return across(written[-1] if written else 1)
    within, lanes = k.tile(part)
    with k.walk(picked) as pick:
        write(pick, within, lanes)
        k.emit("tl.debug_barrier()")  # threads that hold copies of a lane may all store it
    return across(part[-1] if part else 1)


def _are_distinct(indices: list[Value], picked: Shape) -> bool:
    """Whether each axis of the picks has an index that counts along it, and along no other."""
    axes = {axis: Symbol(f"pick {axis}") for axis, size in enumerate(picked) if size != 1}
    pick = tuple(from_atom(axes[axis]) if axis in axes else 0 for axis in range(len(picked)))
    counted = set()
    for index in indices:
        if isinstance(index.op, ops.Iota):
            formula = index.op.at(broadcast_index(pick, index.shape))
            used = [it for it in axes.values() if it in symbols_in(formula)]
            if len(used) == 1 and isinstance(stride_along(formula, used[0]), int):
                counted.update(used)
    return len(counted) == len(axes)

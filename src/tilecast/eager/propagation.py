"""How the placements of an op's operands decide those of its results.

Each device runs an op on its own shards. That is the op on the whole tensors only if the maps of
the IR's axes say so, and otherwise the op is refused.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from tilecast.eager.buffers import Sketch
from tilecast.eager.placement import PARTIAL, MeshState, Placement
from tilecast.errors import ShapeError
from tilecast.frontends.builder.cells import Cell
from tilecast.frontends.builder.formats import BLOCK_BITS, Kind
from tilecast.frontends.builder.operands import OpCall
from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS, INTEGERS
from tilecast.ir.graph import Node, Op, Value, ancestors, require

_UNIFORM = "uniform"  # the state of what is made of constants, and so the same however it is cut
_LINEAR_IN_ALL = {"add", "subtract", "negate", "concat", "reduce_sum"}
_LINEAR_IN_EACH = {"multiply", "matmul"}
_OTHER_WAYS = "use a collective first, or `per_device()` to work on the shards as they are"


@lru_cache(4096)
def placements_after(
    call: OpCall, dtypes: tuple[str, ...], placements: tuple[Placement, ...]
) -> list[Placement]:
    """Those of the op's results."""
    mesh = placements[0].mesh
    whole = _sketch(call, dtypes, [it.shape for it in placements])
    try:
        states = [_states_along(axis, whole, placements) for axis in range(len(mesh.shape))]
    except ShapeError as error:
        operands = " and ".join(f"{it.shape} with shard={it.shard}" for it in placements)
        problem = f"{call.operation.name} of {operands}: {error.problem}"
        raise ShapeError(problem, fix=_OTHER_WAYS) from None
    first_shard = _sketch(call, dtypes, [it.shape_on(0) for it in placements])
    if not _constants_of(first_shard) <= _constants_of(whole):
        problem = f"{call.operation.name} computes with the size of an axis that is split"
        raise ShapeError(problem, fix="pass the size of the whole as an argument")
    shapes: list[Any] = [cell.shape for cell in whole.results]
    return [
        Placement(mesh, tuple(shard), shape) for shape, *shard in zip(shapes, *states, strict=True)
    ]


def require_shapes(call: OpCall, placement: Placement, shapes: Sequence[Any]) -> None:
    """Sizes among an op's arguments reach each device as they are."""
    if shapes != _shard_shapes(placement):
        problem = f"{call.operation.name} does not give the shards of a tensor of {placement.shape}"
        raise ShapeError(problem, fix=f"write -1 for a size that is split, or {_OTHER_WAYS}")


@lru_cache(4096)
def _shard_shapes(placement: Placement) -> list[tuple[int, ...]]:
    return [*map(placement.shape_on, placement.mesh.local_devices)]


def _sketch(call: OpCall, dtypes: Iterable[str], shapes: Iterable[tuple[int, ...]]) -> Sketch:
    """With no block formats: each shard has blocks of its own, so those tie no devices together."""
    plain = ("bfloat16" if dtype in BLOCK_BITS else dtype for dtype in dtypes)
    return Sketch(call, [*map(Kind, plain, shapes)])


def _elements_of(result: Cell) -> Value:
    return result.unrounded if result.dtype in BLOCK_BITS else result.stored


def _nodes_of(sketch: Sketch) -> Sequence[Node]:
    written = (cell.stored for cell in (*sketch.inputs, *sketch.results) if cell.is_written)
    return ancestors([*map(_elements_of, sketch.results), *written])


def _constants_of(sketch: Sketch) -> set[Op]:
    return {node.op for node in _nodes_of(sketch) if isinstance(node.op, ops.Constant)}


def _states_along(
    mesh_axis: int, sketch: Sketch, placements: Sequence[Placement]
) -> list[MeshState]:
    """The state of each result."""
    mesh = placements[0].mesh
    parts = (
        mesh.size if any(it.splits_an_axis_twice for it in placements) else mesh.shape[mesh_axis]
    )
    pairs = zip(sketch.inputs, placements, strict=True)
    known = {cell.first: placement.shard[mesh_axis] for cell, placement in pairs}
    for node in _nodes_of(sketch):
        if node.result not in known:
            try:
                known[node.result] = _state_of(node, [known[it] for it in node.operands], parts)
            except ShapeError as error:
                raise ShapeError(f"{error.problem} along axis {mesh_axis} of the mesh") from None
    states = (known[_elements_of(cell)] for cell in sketch.results)
    return [None if it == _UNIFORM else it for it in states]


def _state_of(node: Node, states: Sequence[MeshState], parts: int) -> MeshState:
    name = node.op.name
    if set(states) <= {None, _UNIFORM}:
        return None if None in states or isinstance(node.op, ops.Iota) else _UNIFORM
    if PARTIAL in states:
        require(_is_linear(node, states), f"{name} needs the total of a sum that is still partial")
        return PARTIAL

    # Devices share out the leading factor of an axis. It must lead wherever else it occurs.
    axes = node.axes()
    layouts = [*zip(axes.operands, states, strict=True)]
    split = [layout[state] for layout, state in layouts if isinstance(state, int)]
    require(all(split), f"{name} needs the whole of an axis that is split")
    factor = split[0][0]
    unsplit = (it for layout, state in layouts if state is None for it in layout)
    are_alike = all(it[0] == factor for it in split) and not any(factor in it for it in unsplit)
    require(are_alike, "the operands are not split alike")
    holders = [it for layout in (*axes.operands, axes.result) for it in layout if factor in it]
    is_even = factor.size % parts == 0 or math.prod(map(len, holders)) == 1
    stays = is_even and all(it[0] == factor for it in holders)
    require(stays, f"{name} would move elements between devices")
    return next((axis for axis, it in enumerate(axes.result) if factor in it), PARTIAL)


def _is_linear(node: Node, states: Sequence[MeshState]) -> bool:
    """Whether the op of a sum is the sum of the op of each term, but for rounding."""
    op = node.op
    if op.name in _LINEAR_IN_EACH:
        return None in states or _UNIFORM in states
    if isinstance(op, ops.Cast):
        return op.dtype in FLOATS or {op.dtype, node.operands[0].dtype} <= INTEGERS
    is_linear_in_all = op.name in _LINEAR_IN_ALL or isinstance(op, ops.View | ops.Put)
    return is_linear_in_all and set(states) == {PARTIAL}

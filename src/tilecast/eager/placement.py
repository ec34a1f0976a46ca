"""How a tensor lies on a mesh, and how that carries through an op.

Each device runs an op on its own shards. That is the op on the whole tensors only if the maps of
the IR's axes say so, and otherwise the op is refused.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from tilecast.eager.buffers import Sketch
from tilecast.errors import OptionError, ShapeError
from tilecast.frontends.builder.formats import BLOCK_BITS, Kind
from tilecast.frontends.builder.operands import Call
from tilecast.ir import ops
from tilecast.ir.graph import Node, Value, ancestors
from tilecast.runtime.mesh import Mesh

PARTIAL = "partial"  # each device holds a term of a sum
_UNIFORM = "uniform"  # made of constants, and so the same however it is cut

State: TypeAlias = int | str | None  # along one axis of the mesh: split, partial or replicated
Shard: TypeAlias = tuple[State, ...]

_LINEAR_IN_ALL = {"add", "subtract", "negate", "cast", "concat", "reduce_sum"}
_LINEAR_IN_EACH = {"multiply", "matmul"}
_OTHER_WAYS = "use a collective first, or `per_device()` to work on the shards as they are"


class Placement(NamedTuple):
    mesh: Mesh
    shard: Shard
    shape: tuple[int, ...]  # of the whole

    @property
    def has_replicas(self) -> bool:
        return any(it is None and n > 1 for it, n in zip(self.shard, self.mesh.shape, strict=True))

    def part(self, device: int) -> tuple[slice, ...]:
        """Where the device's shard lies in the whole."""
        return tuple(
            piece(size, self.mesh, device, [at for at, it in enumerate(self.shard) if it == axis])
            for axis, size in enumerate(self.shape)
        )

    def shape_on(self, device: int) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self.part(device))


@lru_cache(4096)
def shard_shapes(placement: Placement) -> list[tuple[int, ...]]:
    return [*map(placement.shape_on, placement.mesh.local_devices)]


def piece(size: int, mesh: Mesh, device: int, mesh_axes: Iterable[int]) -> slice:
    """Each axis of the mesh cuts up what the one before it left."""
    start = 0
    for mesh_axis in mesh_axes:
        span = mesh.piece(size, device, mesh_axis)
        start, size = start + span.start, len(span)
    return slice(start, start + size)


def checked_shard(shard: Any, mesh: Mesh, rank: int) -> Shard:
    """An axis of the mesh that has one device splits nothing."""
    given = shard if isinstance(shard, tuple | list) else [shard] * len(mesh.shape)
    are_axes = all(
        it is None or (isinstance(it, Integral) and -rank <= int(it) < rank) for it in given
    )
    if len(given) != len(mesh.shape) or not are_axes:
        fix = f"for each axis of {mesh}, give None or one of the tensor's {rank} axes"
        raise OptionError(f"shard is {shard!r}", fix=fix)
    pairs = zip(given, mesh.shape, strict=True)
    return tuple(None if axis is None or size == 1 else int(axis) % rank for axis, size in pairs)


@lru_cache(4096)
def placements_after(
    call: Call, dtypes: tuple[str, ...], placements: tuple[Placement, ...]
) -> list[Placement]:
    """Those of the op's results."""
    mesh = placements[0].mesh
    kinds = [
        Kind("bfloat16" if dtype in BLOCK_BITS else dtype, it.shape)
        for dtype, it in zip(dtypes, placements, strict=True)
    ]
    sketch = Sketch(call, kinds)
    results = [cell.unrounded for cell in sketch.results]
    nodes = ancestors(
        [*results, *(cell.stored for cell in (*sketch.inputs, *sketch.results) if cell.is_written)]
    )
    is_nested = any(
        isinstance(it.shard[0], int) and it.shard[0] in it.shard[1:] for it in placements
    )
    states = []
    for mesh_axis, size in enumerate(mesh.shape):
        pairs = zip(sketch.inputs, placements, strict=True)
        known = {cell.first: placement.shard[mesh_axis] for cell, placement in pairs}
        for node in (it for it in nodes if it.result not in known):
            state = _state_of(node, known, mesh.size if is_nested else size)
            if isinstance(state, ShapeError):
                operands = " and ".join(f"{it.shape} with shard={it.shard}" for it in placements)
                problem = f"{call.operation.name} of {operands}: {state.problem}"
                raise ShapeError(f"{problem} along axis {mesh_axis} of the mesh", fix=_OTHER_WAYS)
            known[node.result] = state
        states.append([None if known[it] == _UNIFORM else known[it] for it in results])
    shapes: list[Any] = [cell.shape for cell in sketch.results]
    return [
        Placement(mesh, tuple(shard), shape) for shape, *shard in zip(shapes, *states, strict=True)
    ]


def _state_of(node: Node, known: dict[Value, State], parts: int) -> State | ShapeError:
    states = [known[it] for it in node.operands]
    whole = states.count(None) + states.count(_UNIFORM)
    if whole == len(states):
        return None if None in states or isinstance(node.op, ops.Iota) else _UNIFORM
    if PARTIAL in states:
        is_linear = node.op.name in _LINEAR_IN_ALL or isinstance(node.op, ops.View | ops.Put)
        is_product = node.op.name in _LINEAR_IN_EACH and whole == 1
        if is_product or (is_linear and set(states) == {PARTIAL}):
            return PARTIAL
        return ShapeError(f"{node.op.name} needs the total of a sum that is still partial")

    axes = node.axes()
    layouts = [*zip(axes.operands, states, strict=True)]
    split = [layout[state] for layout, state in layouts if isinstance(state, int)]
    if not all(split):
        return ShapeError(f"{node.op.name} needs the whole of an axis that is split")
    factor = split[0][0]
    holders = [it for layout in (*axes.operands, axes.result) for it in layout if factor in it]
    unsplit = (it for layout, state in layouts if state is None for it in layout)
    if any(it[0] != factor for it in split) or any(factor in it for it in unsplit):
        return ShapeError("the operands are not split alike")
    is_even = factor.size % parts == 0 or math.prod(map(len, holders)) == 1
    if not is_even or any(it[0] != factor for it in holders):
        return ShapeError(f"{node.op.name} would move elements between devices")
    return next((axis for axis, it in enumerate(axes.result) if factor in it), PARTIAL)


def require_shapes(call: Call, placement: Placement, shapes: Sequence[Any]) -> None:
    """Sizes among an op's arguments reach each device as they are."""
    if shapes != shard_shapes(placement):
        problem = f"{call.operation.name} does not give the shards of a tensor of {placement.shape}"
        raise ShapeError(problem, fix=f"write -1 for a size that is split, or {_OTHER_WAYS}")

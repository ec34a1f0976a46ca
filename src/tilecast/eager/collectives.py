"""Ops that move data between the devices along `mesh_axis`, or with None between all of them."""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import repeat
from numbers import Integral
from operator import add
from typing import Any

from tilecast.eager import memory
from tilecast.eager.buffers import Buffer, recorder
from tilecast.eager.placement import PARTIAL, MeshState, Placement, piece
from tilecast.eager.tensor import Tensor, tensor_of
from tilecast.errors import InputError, ShapeError
from tilecast.frontends.builder.formats import Kind
from tilecast.frontends.builder.operands import VOCABULARY
from tilecast.frontends.builder.vocabulary.definition import lifted
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Value, require
from tilecast.runtime.mesh import Mesh, exchange, group_of, groups_of


def all_gather(x: Tensor, axis: int, mesh_axis: int | None = None) -> Tensor:
    """Each device gets its group's shards, joined along `axis`."""
    along = _Along("all_gather", x, mesh_axis)
    axis = along.tensor_axis(axis)
    if along.holds(None):  # joining replicas makes a longer whole
        placement = along.moved([None], None, axis, size=x.shape[axis] * along.count)
    else:
        placement = along.moved([axis], None, axis)
    return along.result(along.combined(lambda group: VOCABULARY["concat"](group, axis)), placement)


def all_reduce(x: Tensor, mesh_axis: int | None = None) -> Tensor:
    """Each device gets the sum of its group's shards, added in order and rounded once."""
    along = _Along("all_reduce", x, mesh_axis)
    split = next((axis for axis in range(len(x.shape)) if along.axes and along.holds(axis)), None)
    if along.holds(None, PARTIAL) or split is None:
        placement = along.moved([None, PARTIAL], None)
    elif x.shape[split] % along.count:
        raise ShapeError(f"the shards of {x!r} differ in shape", at="all_reduce")
    else:  # adding up the parts makes a shorter whole
        placement = along.moved([split], None, split, size=x.shape[split] // along.count)
    return along.result(along.combined(_sum), placement)


def partition(x: Tensor, axis: int, mesh_axis: int | None = None) -> Tensor:
    """Each device keeps its own part of its shard along `axis`. It undoes `all_gather`."""
    along = _Along("partition", x, mesh_axis)
    axis = along.tensor_axis(axis)
    placement = along.moved([None], axis, axis)

    @cache
    def cut(buffer: Buffer, start: int, stop: int) -> Buffer:
        return buffer[(slice(None),) * axis + (slice(start, stop),)]

    buffers = []
    for device, buffer in zip(along.mesh.local_devices, x._buffers, strict=True):
        size: Any = buffer.kind.shape[axis]
        span = piece(size, along.mesh, device, along.axes)
        buffers.append(cut(buffer, span.start, span.stop))
    return along.result(buffers, placement)


def reduce_scatter(x: Tensor, axis: int, mesh_axis: int | None = None) -> Tensor:
    """Each device gets its own part, along `axis`, of the sum of its group's shards."""
    _Along("reduce_scatter", x, mesh_axis).tensor_axis(axis)
    return partition(all_reduce(x, mesh_axis), axis, mesh_axis)


def _total(shards: Sequence[Value]) -> Value:
    require(len({shard.shape for shard in shards}) == 1, "the shards differ in shape")
    return reduce(add, shards)


_sum = lifted(_total, "all_reduce")


class _Along:
    """A tensor, and the axes of its mesh that a collective works along."""

    def __init__(self, name: str, x: Tensor, mesh_axis: int | None) -> None:
        if not isinstance(x, Tensor) or x.mesh is None:
            raise InputError(f"{x!r} is not on a mesh", at=name, fix="use `tc.tensor(mesh=...)`")
        self.name, self.x, self.mesh_axis = name, x, mesh_axis
        self.mesh: Mesh = x.mesh
        groups_of(self.mesh, mesh_axis)  # refuses an axis that the mesh lacks
        every = range(len(self.mesh.shape))
        chosen = every if mesh_axis is None else [every[mesh_axis]]
        self.axes = [axis for axis in chosen if self.mesh.shape[axis] > 1]
        self.count = math.prod(self.mesh.shape[axis] for axis in chosen)

    def tensor_axis(self, axis: int) -> int:
        rank = len(self.x.shape)
        if not isinstance(axis, Integral) or not -rank <= axis < rank:
            raise ShapeError(f"{self.x!r} has no axis {axis!r}", at=self.name)
        return int(axis) % rank

    def holds(self, *states: MeshState) -> bool:
        """Whether the tensor is in one of these states along each axis. Per-device ones are."""
        return self.x.shard is None or all(self.x.shard[axis] in states for axis in self.axes)

    def moved(
        self,
        before: Sequence[MeshState],
        after: MeshState,
        axis: int | None = None,
        size: int | None = None,
    ) -> Placement | None:
        """The placement in the state `after`, if it is now in one of `before`.

        `axis` is that of the tensor which is joined or cut, and `size` its new size in the whole.
        """
        if (old := self.x._placement) is None or not self.axes:
            return old
        # An earlier axis of the mesh may split the same axis, since its parts stay in order.
        others = [at for at, it in enumerate(old.shard) if at not in self.axes and it == axis]
        in_order = axis is None or all(at < self.axes[0] and size is None for at in others)
        if not in_order or not self.holds(*before):
            where = "the mesh" if self.mesh_axis is None else f"axis {self.mesh_axis} of the mesh"
            problem = f"{self.x!r} is not placed for this along {where}"
            raise ShapeError(problem, at=self.name, fix="check the axes, or use `per_device()`")
        shard = tuple(after if at in self.axes else it for at, it in enumerate(old.shard))
        shape = (size if at == axis and size is not None else it for at, it in enumerate(old.shape))
        return Placement(self.mesh, shard, tuple(shape))

    def combined(self, combine: Callable[[tuple[Buffer, ...]], Buffer]) -> list[Buffer]:
        """For each local device, what `combine` makes of its group's shards."""
        if self.mesh._ranks:
            return [combine(self._received(self.mesh._ranks.own))]
        once, held = cache(combine), self.x._buffers
        groups = groups_of(self.mesh, self.mesh_axis)
        results = {group: once(tuple(held[device] for device in group)) for group in groups}
        by_device = {device: result for group, result in results.items() for device in group}
        return [by_device[device] for device in self.mesh.local_devices]

    def result(self, buffers: list[Buffer], placement: Placement | None) -> Tensor:
        return tensor_of(buffers, self.x.layout, self.mesh, placement)

    def _received(self, own: int) -> tuple[Buffer, ...]:
        """The shards of this rank's group. Those of a per-device tensor must be alike."""
        (buffer,), whole = self.x._buffers, self.x._placement
        kinds = [
            Kind(buffer.kind.dtype, whole.shape_on(device)) if whole else buffer.kind
            for device in group_of(self.mesh, own, self.mesh_axis)
        ]
        mesh, mesh_axis, name = self.mesh, self.mesh_axis, self.name

        def exchanged(array: Array) -> list[Array]:
            arrays = exchange(mesh, {own: memory.to_host(array)}, mesh_axis)[own]
            if [it.shape for it in arrays] != [kind.stored.shape for kind in kinds]:
                raise ShapeError("the ranks hold shards of different shapes", at=name)
            return [memory.duplicate(it, buffer.device) for it in arrays]

        if recording := recorder.get():
            return tuple(recording.on_host(exchanged, buffer, kinds))
        return tuple(map(Buffer, kinds, exchanged(buffer.data()), repeat(buffer.device)))

"""How a tensor lies on a mesh."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from tilecast.errors import OptionError
from tilecast.runtime.mesh import Mesh, piece_of

PARTIAL = "partial"  # each device holds a term of a sum

# Along one axis of the mesh: the axis of the tensor that it splits, PARTIAL, or None for replicas.
MeshState: TypeAlias = int | str | None
Shard: TypeAlias = tuple[MeshState, ...]


class Placement(NamedTuple):
    mesh: Mesh
    shard: Shard
    shape: tuple[int, ...]  # of the whole

    @property
    def has_replicas(self) -> bool:
        return any(it is None and n > 1 for it, n in zip(self.shard, self.mesh.shape, strict=True))

    @property
    def splits_an_axis_twice(self) -> bool:
        return any(isinstance(it, int) and self.shard.count(it) > 1 for it in self.shard)

    def part(self, device: int) -> tuple[slice, ...]:
        """Where the device's shard lies in the whole."""
        return tuple(
            piece(size, self.mesh, device, [at for at, it in enumerate(self.shard) if it == axis])
            for axis, size in enumerate(self.shape)
        )

    def shape_on(self, device: int) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self.part(device))


def piece(size: int, mesh: Mesh, device: int, mesh_axes: Iterable[int]) -> slice:
    """Each axis of the mesh cuts up what the one before it left."""
    start = 0
    for mesh_axis in mesh_axes:
        span = piece_of(mesh, size, device, mesh_axis)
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


def checked_mesh(mesh: object) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise OptionError(f"mesh is {mesh!r}", fix="give a `tc.Mesh`")
    return mesh


def require_no_shard(shard: object) -> None:
    """For a tensor on no mesh."""
    if shard is not None:
        raise OptionError(f"shard is {shard!r}, but there is no mesh", fix="give `mesh=` too")

"""A line or a grid of devices: all in this process, or one in each rank."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

import numpy as np

from tilecast.errors import OptionError
from tilecast.ir.dtypes import Array
from tilecast.ir.pieces import pieces
from tilecast.runtime.ranks import Group, Ranks, join, launched_ranks

MOST_DEVICES = 1024
_LONGEST_TIMEOUT = 7 * 24 * 3600


@dataclass(frozen=True, init=False, repr=False)
class Mesh:
    """Devices in a line, `Mesh(n)`, or in a grid, `Mesh((rows, columns))`, numbered row by row.

    They all live in this process, unless `torchrun` started it. Then each rank holds one device,
    and all ranks must make the same meshes and the same calls, in the same order. A rank that
    waits `timeout` seconds for another raises an error.
    """

    shape: tuple[int, ...]
    _ranks: Ranks | None = field(compare=False)  # None if every device is in this process

    def __init__(self, shape: int | Sequence[int], *, timeout: float = 120) -> None:
        object.__setattr__(self, "shape", _checked_shape(shape))
        if not isinstance(timeout, Real) or not 0 < float(timeout) <= _LONGEST_TIMEOUT:
            raise OptionError(f"timeout is {timeout!r}", fix="give seconds, up to a week")
        object.__setattr__(self, "_ranks", self._join(float(timeout)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def local_devices(self) -> tuple[int, ...]:
        """The devices that this process holds."""
        return (self._ranks.own,) if self._ranks else tuple(range(self.size))

    def __repr__(self) -> str:
        return f"Mesh({self.shape})"

    def _join(self, timeout: float) -> Ranks | None:
        count = launched_ranks()
        if 1 in (count, self.size):
            return None
        if count != self.size:
            problem = f"{self} has {self.size} devices, but {count} ranks were started"
            raise OptionError(problem, fix="start one rank for each device")
        axes = (None, *range(len(self.shape)))
        return join(tuple(group for axis in axes for group in groups_of(self, axis)), timeout)


def coordinates_of(mesh: Mesh, device: int) -> tuple[int, ...]:
    if not isinstance(device, Integral) or not 0 <= device < mesh.size:
        raise OptionError(f"{mesh} has no device {device!r}", fix=f"use 0 to {mesh.size - 1}")
    return tuple(map(int, np.unravel_index(device, mesh.shape)))


def groups_of(mesh: Mesh, axis: int | None) -> tuple[Group, ...]:
    """The sets of devices that differ only along `axis`. With None, the whole mesh is one."""
    grid, axes = np.arange(mesh.size).reshape(mesh.shape), len(mesh.shape)
    if axis is None:
        return (tuple(range(mesh.size)),)
    if not isinstance(axis, Integral) or not -axes <= axis < axes:
        fix = f"use {', '.join(map(str, range(axes)))} or None"
        raise OptionError(f"{mesh} has no axis {axis!r}", fix=fix)
    lines = np.moveaxis(grid, axis, -1).reshape(-1, mesh.shape[axis])
    return tuple(map(tuple, lines.tolist()))


def group_of(mesh: Mesh, device: int, axis: int | None) -> Group:
    coordinates_of(mesh, device)
    return next(group for group in groups_of(mesh, axis) if device in group)


def piece_of(mesh: Mesh, size: int, device: int, axis: int | None) -> range:
    """The device's part of `size` things split along `axis`. It is empty if they run out."""
    group = group_of(mesh, device, axis)
    return pieces(size, len(group))[group.index(device)]


def exchange(mesh: Mesh, shards: Mapping[int, Array], axis: int | None) -> dict[int, list[Array]]:
    """For each local device, the shards of its whole group along `axis`, in order.

    `shards` has one array for each local device. They may differ in shape, but not in type.
    """
    if mesh._ranks:
        own, group = mesh._ranks.own, group_of(mesh, mesh._ranks.own, axis)
        with mesh._ranks.in_step():
            return {own: mesh._ranks.gather(shards[own], group)}
    gathered = {group: [shards[it] for it in group] for group in groups_of(mesh, axis)}
    return {device: arrays for group, arrays in gathered.items() for device in group}


def _checked_shape(shape: object) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    counts = tuple(int(size) for size in sizes if isinstance(size, Integral) and int(size) > 0)
    if len(sizes) not in (1, 2) or len(counts) < len(sizes):
        fix = "give a count of devices, or (rows, columns), in positive whole numbers"
        raise OptionError(f"the shape of the mesh is {shape!r}", fix=fix)
    if math.prod(counts) > MOST_DEVICES:
        problem = f"a mesh of shape {counts} has {math.prod(counts):,} devices"
        raise OptionError(problem, fix=f"use at most {MOST_DEVICES:,}")
    return counts

"""Places and sets of the cores of one chip."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tilecast.compat.ttnn.calls import function, public_class, require, require_kind

__all__ = ["CoreCoord", "CoreGrid", "CoreRange", "CoreRangeSet", "corerange_to_cores"]
__all__ += ["num_cores_to_corerangeset", "num_cores_to_corerangeset_in_subcoregrids"]


@public_class
@dataclass(frozen=True, order=True)
class CoreCoord:
    x: int
    y: int

    def __iter__(self) -> Iterator[int]:
        return iter((self.x, self.y))


@public_class
@dataclass(frozen=True, kw_only=True)
class CoreGrid:
    x: int
    y: int

    @property
    def num_cores(self) -> int:
        return self.x * self.y


@public_class
@dataclass(frozen=True, order=True)
class CoreRange:
    """Both corners are inside."""

    start: CoreCoord
    end: CoreCoord

    def __post_init__(self) -> None:
        vars(self).update(start=CoreCoord(*self.start), end=CoreCoord(*self.end))

    def grid_size(self) -> CoreCoord:
        return CoreCoord(self.end.x - self.start.x + 1, self.end.y - self.start.y + 1)


@public_class
@dataclass(frozen=True)
class CoreRangeSet:
    core_ranges: Iterable[CoreRange]

    def __post_init__(self) -> None:
        vars(self).update(core_ranges=tuple(sorted(self.core_ranges)))

    def ranges(self) -> list[CoreRange]:
        return list(self.core_ranges)

    def num_cores(self) -> int:
        return sum(math.prod(it.grid_size()) for it in self.core_ranges)

    def bounding_box(self) -> CoreRange:
        xs, ys = zip(*(at for it in self.core_ranges for at in (it.start, it.end)), strict=True)
        return CoreRange(CoreCoord(min(xs), min(ys)), CoreCoord(max(xs), max(ys)))


CHIP = CoreGrid(x=8, y=8)


def cores_of(grid: Any) -> CoreRangeSet:
    """Of a set, or of the size of a grid."""
    if isinstance(grid, CoreRangeSet):
        return grid
    x, y = (grid.x, grid.y) if isinstance(grid, CoreGrid) else grid
    return CoreRangeSet([CoreRange(CoreCoord(0, 0), CoreCoord(x - 1, y - 1))])


@function
def num_cores_to_corerangeset(
    target_num_cores: int, grid_size: Any, row_wise: bool = False
) -> CoreRangeSet:
    """The first cores of a grid: whole columns or rows, and then a part of one."""
    size = (grid_size.x, grid_size.y) if isinstance(grid_size, CoreGrid) else tuple(grid_size)
    require(0 < target_num_cores <= math.prod(size), f"{grid_size} has no {target_num_cores} cores")
    order = 1 if row_wise else -1
    length = size[::order][0]
    lines, rest = divmod(target_num_cores, length)
    corners = [((0, 0), (length - 1, lines - 1)), ((0, lines), (rest - 1, lines))]
    return CoreRangeSet(
        CoreRange(CoreCoord(*start[::order]), CoreCoord(*end[::order]))
        for start, end in corners
        if min(end) >= 0
    )


@function
def corerange_to_cores(
    core_range_set: CoreRangeSet, max_cores: int | None = None, row_wise: bool = False
) -> list[CoreCoord]:
    cores: list[CoreCoord] = []
    for block in require_kind(core_range_set, CoreRangeSet).ranges():
        xs, ys = (
            range(first, last + 1) for first, last in zip(block.start, block.end, strict=True)
        )
        inside = (CoreCoord(x, y) for x in xs for y in ys)
        cores += sorted(inside, key=lambda core: core.y) if row_wise else inside
    return cores[:max_cores]


@function
def num_cores_to_corerangeset_in_subcoregrids(
    start_core: CoreCoord,
    target_num_cores: int,
    sub_core_grids: CoreRangeSet,
    row_wise: bool = False,
) -> CoreRangeSet:
    """So many of the cores of a set from `start_core` on, each as a range of its own."""
    cores = corerange_to_cores(sub_core_grids, row_wise=row_wise)
    chosen = cores[cores.index(start_core) :][:target_num_cores]
    require(len(chosen) == target_num_cores, f"there are no {target_num_cores} cores from there")
    return CoreRangeSet(CoreRange(core, core) for core in chosen)

"""How a tensor would lie on the cores of one chip. It is only carried and compared."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilecast.compat.ttnn.calls import function, public_class, require, require_kind
from tilecast.compat.ttnn.types import TILE_SIZE, Shape, choice

__all__ = ["DRAM_MEMORY_CONFIG", "L1_BLOCK_SHARDED_MEMORY_CONFIG", "L1_MEMORY_CONFIG"]
__all__ += ["L1_HEIGHT_SHARDED_MEMORY_CONFIG", "L1_WIDTH_SHARDED_MEMORY_CONFIG", "BufferType"]
__all__ += ["CoreCoord", "CoreGrid", "CoreRange", "CoreRangeSet", "MemoryConfig", "ShardSpec"]
__all__ += ["ShardOrientation", "ShardStrategy", "TensorMemoryLayout"]
__all__ += ["corerange_to_cores", "create_sharded_memory_config", "create_sharded_memory_config_"]
__all__ += ["num_cores_to_corerangeset", "num_cores_to_corerangeset_in_subcoregrids"]

BufferType = choice("BufferType", "DRAM L1 L1_SMALL TRACE")
ShardOrientation = choice("ShardOrientation", "ROW_MAJOR COL_MAJOR")
ShardStrategy = choice("ShardStrategy", "HEIGHT WIDTH BLOCK")
TensorMemoryLayout = choice(
    "TensorMemoryLayout", "INTERLEAVED HEIGHT_SHARDED WIDTH_SHARDED BLOCK_SHARDED"
)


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


@public_class
@dataclass(frozen=True, init=False)
class ShardSpec:
    grid: CoreRangeSet
    shape: Shape
    orientation: Any

    def __init__(
        self,
        grid: CoreRangeSet,
        shard_shape: Sequence[int],
        shard_orientation: Any = ShardOrientation.ROW_MAJOR,
    ) -> None:
        vars(self).update(grid=grid, shape=Shape(shard_shape), orientation=shard_orientation)

    def num_cores(self) -> int:
        return self.grid.num_cores()


@public_class
@dataclass(frozen=True)
class MemoryConfig:
    memory_layout: Any = TensorMemoryLayout.INTERLEAVED
    buffer_type: Any = BufferType.DRAM
    shard_spec: ShardSpec | None = None

    def __post_init__(self) -> None:
        require_kind(self.memory_layout, TensorMemoryLayout)
        require_kind(self.buffer_type, BufferType)

    @property
    def interleaved(self) -> bool:
        return not self.is_sharded()

    def is_sharded(self) -> bool:
        return self.memory_layout is not TensorMemoryLayout.INTERLEAVED


DRAM_MEMORY_CONFIG = MemoryConfig()
L1_MEMORY_CONFIG = MemoryConfig(buffer_type=BufferType.L1)
L1_BLOCK_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.BLOCK_SHARDED, BufferType.L1)
L1_HEIGHT_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.HEIGHT_SHARDED, BufferType.L1)
L1_WIDTH_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.WIDTH_SHARDED, BufferType.L1)


@function
def create_sharded_memory_config(
    shape: Sequence[int],
    core_grid: CoreGrid | CoreRangeSet,
    strategy: Any,
    orientation: Any = None,
    use_height_and_width_as_shard_shape: bool = False,
) -> MemoryConfig:
    require_kind(strategy, ShardStrategy)
    require(len(shape) > 1, f"the shape {shape} has no height and width")
    core_grid = _cores(core_grid)
    orientation = orientation or ShardOrientation.ROW_MAJOR
    if use_height_and_width_as_shard_shape:
        *_, height, width = shape
        shard = (height, width) if orientation is ShardOrientation.ROW_MAJOR else (width, height)
    else:
        height, width = math.prod(shape[:-1]), shape[-1]
        rows, columns = _shard_counts(core_grid, strategy, orientation)
        is_even = height % rows == width % columns == 0
        require(is_even, f"{height} x {width} does not divide over {rows} x {columns} cores")
        shard = height // rows, width // columns
    return sharded_over(
        core_grid, shard, TensorMemoryLayout[f"{strategy.name}_SHARDED"], orientation
    )


@function
def create_sharded_memory_config_(
    shape: Sequence[int],
    core_grid: Any,
    strategy: Any,
    orientation: Any,
    use_height_and_width_as_shard_shape: bool = False,
    tile_layout: bool = False,
) -> MemoryConfig:
    """It also takes a memory layout as the strategy, and sizes that do not divide evenly."""
    cores, strategy = _cores(core_grid), ShardStrategy[strategy.name.removesuffix("_SHARDED")]
    if not use_height_and_width_as_shard_shape:
        rows, columns = _shard_counts(cores, strategy, orientation)
        step = rows * (TILE_SIZE if tile_layout and strategy is ShardStrategy.BLOCK else 1)
        height, width = math.prod(shape[:-1]), shape[-1]
        shape = height + -height % step, width + -width % columns
    given = use_height_and_width_as_shard_shape
    return create_sharded_memory_config(shape, cores, strategy, orientation, given)


def sharded_over(
    grid: Any, shard: Sequence[int], layout: Any, orientation: Any = ShardOrientation.ROW_MAJOR
) -> MemoryConfig:
    return MemoryConfig(layout, BufferType.L1, ShardSpec(_cores(grid), shard, orientation))


def _cores(grid: Any) -> CoreRangeSet:
    """Of a set, or of the size of a grid."""
    if isinstance(grid, CoreRangeSet):
        return grid
    x, y = (grid.x, grid.y) if isinstance(grid, CoreGrid) else grid
    return CoreRangeSet([CoreRange(CoreCoord(0, 0), CoreCoord(x - 1, y - 1))])


def _shard_counts(cores: CoreRangeSet, strategy: Any, orientation: Any) -> tuple[int, int]:
    """How many shards lie down a tensor, and how many across it."""
    if strategy is ShardStrategy.HEIGHT:
        return cores.num_cores(), 1
    if strategy is ShardStrategy.WIDTH:
        return 1, cores.num_cores()
    x, y = cores.bounding_box().grid_size()
    return (y, x) if orientation is ShardOrientation.ROW_MAJOR else (x, y)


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

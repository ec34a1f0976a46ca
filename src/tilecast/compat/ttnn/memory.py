"""How a tensor would lie on the cores of one chip. It is only carried and compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilecast.compat.ttnn.calls import function, public_class, require, require_kind
from tilecast.compat.ttnn.cores import (
    CHIP,
    CoreGrid,
    CoreRangeSet,
    cores_of,
    num_cores_to_corerangeset,
)
from tilecast.compat.ttnn.types import TILE_SIZE, Shape, choice, tiles_in

__all__ = ["DRAM_MEMORY_CONFIG", "L1_BLOCK_SHARDED_MEMORY_CONFIG", "L1_MEMORY_CONFIG"]
__all__ += ["L1_HEIGHT_SHARDED_MEMORY_CONFIG", "L1_WIDTH_SHARDED_MEMORY_CONFIG", "BufferType"]
__all__ += ["MemoryConfig", "NdShardSpec", "ShardDistributionStrategy", "ShardOrientation"]
__all__ += ["ShardSpec", "ShardStrategy", "TensorMemoryLayout", "create_sharded_memory_config"]
__all__ += ["create_sharded_memory_config_"]

BufferType = choice("BufferType", "DRAM L1 L1_SMALL TRACE")
ShardDistributionStrategy = choice(
    "ShardDistributionStrategy", "ROUND_ROBIN_1D GRID_2D CONTIGUOUS_1D"
)
ShardOrientation = choice("ShardOrientation", "ROW_MAJOR COL_MAJOR")
ShardStrategy = choice("ShardStrategy", "HEIGHT WIDTH BLOCK")
TensorMemoryLayout = choice(
    "TensorMemoryLayout", "INTERLEAVED HEIGHT_SHARDED WIDTH_SHARDED BLOCK_SHARDED ND_SHARDED"
)


class _Sizes(list[int]):
    """Equal to a tuple of them too."""

    def __eq__(self, other: object) -> bool:
        return Shape(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other


@public_class
@dataclass(init=False, unsafe_hash=True)
class ShardSpec:
    """Models change the copy that `Tensor.memory_config` gives them."""

    grid: CoreRangeSet
    _shape: Shape
    orientation: Any

    def __init__(
        self,
        grid: CoreRangeSet,
        shard_shape: Sequence[int],
        shard_orientation: Any = ShardOrientation.ROW_MAJOR,
    ) -> None:
        self.grid, self.shape, self.orientation = grid, shard_shape, shard_orientation

    @property
    def shape(self) -> Sequence[int]:
        return _Sizes(self._shape)

    @shape.setter
    def shape(self, sizes: Sequence[int]) -> None:
        self._shape = Shape(sizes)

    def num_cores(self) -> int:
        return self.grid.num_cores()


@public_class
@dataclass(frozen=True)
class NdShardSpec:
    shard_shape: Sequence[int]
    grid: CoreRangeSet
    orientation: Any = ShardOrientation.ROW_MAJOR
    shard_distribution_strategy: Any = ShardDistributionStrategy.ROUND_ROBIN_1D

    def __post_init__(self) -> None:
        vars(self).update(shard_shape=Shape(self.shard_shape))


@public_class
@dataclass(frozen=True)
class MemoryConfig:
    memory_layout: Any = TensorMemoryLayout.INTERLEAVED
    buffer_type: Any = BufferType.DRAM
    shard_spec: ShardSpec | None = None
    nd_shard_spec: NdShardSpec | None = None

    def __post_init__(self) -> None:
        if isinstance(self.buffer_type, NdShardSpec):  # it came after a buffer type, by position
            vars(self).update(buffer_type=self.memory_layout, nd_shard_spec=self.buffer_type)
        if self.nd_shard_spec is not None:
            require_kind(self.nd_shard_spec, NdShardSpec)
            vars(self).update(memory_layout=TensorMemoryLayout.ND_SHARDED)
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
    core_grid = cores_of(core_grid)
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
    cores, strategy = cores_of(core_grid), ShardStrategy[strategy.name.removesuffix("_SHARDED")]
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
    return MemoryConfig(layout, BufferType.L1, ShardSpec(cores_of(grid), shard, orientation))


def sharded_to_fit(height: int, width: int, layout: Any) -> MemoryConfig:
    """A matrix over as many cores as get whole tiles of it."""
    side, is_block = CHIP.x, layout is TensorMemoryLayout.BLOCK_SHARDED
    most = side if is_block else CHIP.num_cores
    limits = (
        (1, most) if layout is TensorMemoryLayout.WIDTH_SHARDED else (most, most if is_block else 1)
    )
    tiles = tiles_in(height), tiles_in(width)
    shard = [-(-count // limit) for count, limit in zip(tiles, limits, strict=True)]
    rows, columns = (-(-count // size) for count, size in zip(tiles, shard, strict=True))
    cores = (columns, rows) if is_block else num_cores_to_corerangeset(rows * columns, CHIP, True)
    return sharded_over(cores, [size * TILE_SIZE for size in shard], layout)


def _shard_counts(cores: CoreRangeSet, strategy: Any, orientation: Any) -> tuple[int, int]:
    """How many shards lie down a tensor, and how many across it."""
    if strategy is ShardStrategy.HEIGHT:
        return cores.num_cores(), 1
    if strategy is ShardStrategy.WIDTH:
        return 1, cores.num_cores()
    x, y = cores.bounding_box().grid_size()
    return (y, x) if orientation is ShardOrientation.ROW_MAJOR else (x, y)

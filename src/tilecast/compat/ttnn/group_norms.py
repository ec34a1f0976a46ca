"""Group norm, and what lays out its parameters and masks for the cores of a chip."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from tilecast import ops
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.cores import CoreGrid
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.distributed import ShardTensor2dMesh
from tilecast.compat.ttnn.memory import (
    MemoryConfig,
    ShardOrientation,
    ShardStrategy,
    TensorMemoryLayout,
    create_sharded_memory_config,
)
from tilecast.compat.ttnn.operation import Value, op
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.transfers import from_torch, to_device
from tilecast.compat.ttnn.types import TILE_SIZE, DataType, Layout, tiles_in

__all__ = ["create_group_norm_input_mask", "create_group_norm_input_negative_mask", "group_norm"]
__all__ += ["create_group_norm_weight_bias_rm", "dram_group_norm_params_from_torch"]
__all__ += ["determine_expected_group_norm_sharded_config_and_grid_size"]
__all__ += ["get_group_norm_cores_across_channel"]


@function
def group_norm(
    x: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-12,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    inplace: bool = True,
    layout: Layout | None = None,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    input_mask: Tensor | None = None,
    negative_mask: Tensor | None = None,
) -> Tensor:
    """Of [batch, ..., channels]. The masks only tell the hardware where the groups lie in tiles."""
    spec = require_tensor(x).memory_config().shard_spec
    output = x if inplace and x.is_sharded() and layout in (None, x.layout) else None
    options = {"dtype": dtype, "memory_config": memory_config, "output_tensor": output}
    return _group_norm(
        x, num_groups, epsilon, weight, bias, spec and spec.shape[1], layout, **options
    )


@op
def _group_norm(
    x: Value, groups: int, epsilon: float, weight: Value, bias: Value, width: Any, layout: Any
) -> Value:
    batch, *_, channels = x.shape
    require(groups > 0 and channels % groups == 0, f"{channels} channels are no {groups} groups")
    by_group = ops.swapaxes(ops.reshape(x, (batch, -1, groups, channels // groups)), 1, 2)
    y = ops.reshape(ops.swapaxes(ops.layer_norm(by_group, axis=2, eps=epsilon), 1, 2), x.shape)
    y = y if weight is None else y * _unpacked(weight, channels, width)
    return y if bias is None else y + _unpacked(bias, channels, width)


def _unpacked(parameter: Value, channels: int, shard_width: int | None) -> Value:
    """Each core's channels are padded to tiles. If several counts of cores fit, the shards tell."""
    size = math.prod(parameter.shape)
    if size == channels:
        return ops.reshape(parameter, [channels])
    widths = [
        width
        for width in _divisors(channels)
        if channels // width * tiles_in(width) * TILE_SIZE == size
    ]
    widths = [shard_width] if shard_width in widths else widths
    problem = (
        f"{list(parameter.shape)} is not the weight or bias of one layout of {channels} channels"
    )
    require(len(widths) == 1, problem, "shard the input as the parameter was laid out")
    return ops.reshape(ops.reshape(parameter, (channels // widths[0], -1))[:, : widths[0]], [-1])


def _divisors(number: int, most: int | None = None) -> list[int]:
    return [divisor for divisor in range(1, (most or number) + 1) if number % divisor == 0]


@function
def create_group_norm_weight_bias_rm(x: Any, num_channels: int, num_cores_x: int) -> Any:
    """A torch tensor in rows of 32, with each core's channels padded to whole rows."""
    by_core = x.reshape(num_cores_x, num_channels // num_cores_x)
    return functional.pad(by_core, (0, -by_core.shape[1] % TILE_SIZE)).reshape(1, 1, -1, TILE_SIZE)


def _mask(channels: int, groups: int, cores: int) -> Any:
    """For each group, the columns that it takes of the tiles that it touches."""
    size = channels // groups
    width = TILE_SIZE * max(tiles_in(group * size % TILE_SIZE + size) for group in range(groups))
    starts = torch.arange(groups) % (groups // cores) * size % TILE_SIZE
    columns = torch.arange(width) - starts[:, None, None]
    return ((columns >= 0) & (columns < size)).expand(1, groups, TILE_SIZE, width)


def _mask_maker(name: str, inside: bool) -> Any:
    def definition(
        num_channel: int,
        num_groups: int,
        num_cores_across_channel: int,
        dtype: DataType = DataType.BFLOAT16,
    ) -> Tensor:
        mask = _mask(num_channel, num_groups, num_cores_across_channel) == inside
        return from_torch(mask.float(), dtype, layout=Layout.TILE)

    return function(definition, at=f"ttnn.{name}")


create_group_norm_input_mask = _mask_maker("create_group_norm_input_mask", True)
create_group_norm_input_negative_mask = _mask_maker("create_group_norm_input_negative_mask", False)


@function
def get_group_norm_cores_across_channel(
    memory_layout: Any, core_grid: CoreGrid, shard_orientation: Any = None
) -> int:
    if memory_layout is TensorMemoryLayout.BLOCK_SHARDED:
        return core_grid.x if shard_orientation is ShardOrientation.ROW_MAJOR else core_grid.y
    return 1 if memory_layout is TensorMemoryLayout.HEIGHT_SHARDED else core_grid.num_cores


@function
def determine_expected_group_norm_sharded_config_and_grid_size(
    *,
    device: MeshDevice,
    num_channels: int,
    num_groups: int,
    input_nhw: int,
    is_height_sharded: bool,
    is_row_major: bool = False,
) -> tuple[MemoryConfig, CoreGrid]:
    """The most cores that get whole tiles of pixels, and whole groups in runs of 8 channels."""
    side, tiles = device.core_grid.x, tiles_in(input_nhw)
    down = _divisors(tiles, side * side if is_height_sharded else side)[-1]
    across = (
        1 if is_height_sharded else _divisors(math.gcd(num_groups, num_channels // 8), side)[-1]
    )
    shard = tiles // down * TILE_SIZE, num_channels // across
    if is_height_sharded:
        grid, strategy = CoreGrid(x=min(down, side), y=-(-down // side)), ShardStrategy.HEIGHT
    else:
        x, y = (across, down) if is_row_major else (down, across)
        grid, strategy = CoreGrid(x=x, y=y), ShardStrategy.BLOCK
    by_rows = is_height_sharded or is_row_major
    orientation = ShardOrientation.ROW_MAJOR if by_rows else ShardOrientation.COL_MAJOR
    shape = shard if by_rows else shard[::-1]
    return create_sharded_memory_config(shape, grid, strategy, orientation, True), grid


@function
def dram_group_norm_virtual_columns(core_grid: CoreGrid, num_channels: int, num_groups: int) -> int:
    """The most columns of cores that get whole tiles and whole groups."""
    require(num_channels % TILE_SIZE == 0, f"{num_channels} channels are no whole tiles")
    return _divisors(math.gcd(num_groups, num_channels // TILE_SIZE), core_grid.x)[-1]


@function
def dram_group_norm_params_from_torch(
    torch_params: Any | Sequence[Any],
    channels_per_device: int,
    groups_per_device: int,
    device: MeshDevice,
    mesh_axis: int | None = None,
    core_grid: CoreGrid | None = None,
    return_mask: bool = True,
    dtype: DataType = DataType.BFLOAT16,
) -> Any:
    """One parameter or a list of them, cut over `mesh_axis`, and their mask."""
    sizes = channels_per_device, groups_per_device
    columns = dram_group_norm_virtual_columns(core_grid or device.core_grid, *sizes)
    dims = [0 if axis == mesh_axis else None for axis in range(2)]
    mapper = ShardTensor2dMesh(device, device.shape, dims)
    parts = 1 if mesh_axis is None else device.shape[mesh_axis]

    def uploaded(parameter: Any) -> Tensor:
        rows = parameter.reshape(parts, 1, channels_per_device // TILE_SIZE, TILE_SIZE)
        return from_torch(rows, dtype, device=device, mesh_mapper=mapper)

    result = (
        uploaded(torch_params) if torch.is_tensor(torch_params) else [*map(uploaded, torch_params)]
    )
    if not return_mask:
        return result
    return result, to_device(create_group_norm_input_mask(*sizes, columns, dtype), device)

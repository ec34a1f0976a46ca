"""Ops that resample an image of [batch, height, width, channels]."""

import math
from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.refusals import refuse
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.images import channels_first, channels_last, margins_of, pair_of
from tilecast.compat.ttnn.memory import MemoryConfig
from tilecast.compat.ttnn.operation import Value, op, op_with, sizes
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.types import Layout

__all__ = ["fold", "grid_sample", "rotate", "upsample"]

_MODES = {"nearest": "nearest", "bilinear": "linear"}


def _mode(name: str) -> str:
    if name not in _MODES:
        refuse(f"the ttnn interpolation {name!r}")
    return _MODES[name]


@op_with(layout=Layout.ROW_MAJOR)
def upsample(x: Value, scale_factor: Any, mode: str = "nearest") -> Value:
    scales = pair_of(scale_factor)
    size = [int(own * scale) for own, scale in zip(sizes(x, 4)[1:3], scales, strict=True)]
    if all(scale == int(scale) for scale in scales):
        return channels_last(ops.resize(channels_first(x), size, _mode(mode)))
    require(mode == "nearest" and min(size) > 0, f"it cannot scale by {scale_factor} as {mode!r}")
    for axis, (length, scale) in enumerate(zip(size, scales, strict=True), 1):
        sources = ops.cast(ops.arange(length, like=x) * (1 / scale), "int64")
        x = ops.gather(x, ops.minimum(sources, x.shape[axis] - 1), axis)
    return x


@op
def grid_sample(
    x: Value,
    grid: Value,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    *,
    batch_output_channels: bool = False,
) -> Value:
    """The grid's last dim may hold several points, which go side by side in width or channels."""
    batch, height, width, _ = sizes(grid, 4)
    points = ops.reshape(grid, (batch, height, -1, 2))
    samples = ops.grid_sample(channels_first(x), points, _mode(mode), padding_mode, align_corners)
    result = channels_last(samples)
    return ops.reshape(result, (batch, height, width, -1)) if batch_output_channels else result


@op
def rotate(
    x: Value,
    angle: float,
    center: Sequence[float] | None = None,
    fill: float = 0,
    *,
    interpolation_mode: str = "nearest",
) -> Value:
    """By degrees, anticlockwise. `center` is (x, y), from the outer corner of the first pixel."""
    batch, height, width, _ = sizes(x, 4)
    centre_x, centre_y = (width / 2, height / 2) if center is None else center
    across = ops.arange(width, like=x) + (0.5 - centre_x)
    down = ops.arange(height, like=x)[:, None] + (0.5 - centre_y)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    columns = (across * cos - down * sin + centre_x) / width
    rows = (across * sin + down * cos + centre_y) / height
    points = ops.concat([columns[..., None], rows[..., None]], -1) * 2 - 1
    grid, mode = ops.broadcast_to(points, (batch, height, width, 2)), _mode(interpolation_mode)
    image = channels_first(x)
    inside = ops.grid_sample(ops.where(image[:, :1], 1.0, 1.0), grid, mode)
    return channels_last(ops.grid_sample(image, grid, mode) * inside + fill * (1 - inside))


@function
def fold(
    x: Tensor,
    stride_h: int,
    stride_w: int,
    use_transpose_as_fold: bool = False,
    output_shape: Sequence[int] | None = None,
    padding: Sequence[int] = (0, 0),
    grid_size: object = None,
    override_memory_config: MemoryConfig | None = None,
    collapse_output: bool = False,
) -> Tensor:
    """Each block of pixels becomes one, with their channels in a row.

    Six paddings also pad the channels. With `use_transpose_as_fold`, the input's channels come
    second, and only a sharded one is padded at its top and left. The result is cut to
    `output_shape`.
    """
    margins = [*margins_of(padding[:4]), tuple(padding[4:]) or (0, 0)]
    if use_transpose_as_fold:
        is_sharded = require_tensor(x).is_sharded()
        margins = [*((size * is_sharded, size) for size, _ in margins[:2]), (0, margins[2][1])]
    settings = (stride_h, stride_w), margins, use_transpose_as_fold, output_shape, collapse_output
    return _fold(x, *settings, memory_config=override_memory_config)


@op_with(layout=Layout.ROW_MAJOR)
def _fold(
    x: Value,
    block: Sequence[int],
    margins: Any,
    is_channels_first: bool,
    shape: Any,
    collapse: bool,
) -> Value:
    x = ops.pad(channels_last(x) if is_channels_first else x, margins)
    (batch, height, width, channels), (rows, columns) = sizes(x, 4), block
    fits = height % rows == width % columns == 0
    require(fits, f"{height} x {width} pixels are no whole blocks of {rows} x {columns}")
    blocks = ops.reshape(x, (batch, height // rows, rows, width // columns, columns * channels))
    folded = ops.reshape(ops.swapaxes(blocks, 2, 3), (batch, height // rows, width // columns, -1))
    folded = folded[tuple(map(slice, shape or ()))]
    return ops.reshape(folded, (1, 1, -1, folded.shape[-1])) if collapse else folded

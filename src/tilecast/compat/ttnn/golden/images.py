"""Golden functions of the ops on images, whose channels come last."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional as F

from tilecast.compat.ttnn.golden.elementwise import activated


def _image(x: Any, batch: int, height: int, width: int, channels: int) -> Any:
    return x.reshape(batch, height, width, -1)[..., :channels].movedim(-1, 1)


def _flat(image: Any) -> Any:
    return image.movedim(1, -1).reshape(1, 1, -1, image.shape[1])


def _padded(image: Any, padding: Any, value: float = 0) -> tuple[Any, Any]:
    """The image, and the padding that is left for torch, which has none that is uneven."""
    if isinstance(padding, int) or len(padding) == 2:
        return image, padding
    top, bottom, left, right = padding
    if (top, left) == (bottom, right):
        return image, (top, left)
    return F.pad(image, (left, right, top, bottom), value=value), 0


def _conv2d(
    x: Any,
    weight_tensor: Any,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_height: int,
    input_width: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    bias: Any = None,
    conv_config: Any = None,
) -> Any:
    image = _image(x.float(), batch_size, input_height, input_width, in_channels)
    image, padding = _padded(image, padding)
    vector = None if bias is None else bias.flatten().float()
    result = F.conv2d(image, weight_tensor.float(), vector, stride, padding, dilation, groups or 1)
    return activated(_flat(result), [conv_config and conv_config.activation])


def _max_pool2d(
    x: Any,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    kernel_size: Any,
    stride: Any,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    image, padding = _padded(_image(x, batch_size, input_h, input_w, channels), padding, -math.inf)
    options = kernel_size, stride, padding, dilation, ceil_mode
    maxima, indices = map(_flat, F.max_pool2d_with_indices(image, *options))
    return (maxima, indices) if return_indices else maxima


def _avg_pool2d(
    x: Any,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    kernel_size: Any,
    stride: Any,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    image, padding = _padded(_image(x, batch_size, input_h, input_w, channels), padding)
    options = ceil_mode, count_include_pad, divisor_override
    return _flat(F.avg_pool2d(image, kernel_size, stride, padding, *options))


def _adaptive(pool: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, batch_size, input_h, input_w, channels, output_size: _flat(
        pool(_image(x, batch_size, input_h, input_w, channels), output_size)
    )


def _grid_sample(
    x: Any,
    grid: Any,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    batch_output_channels: bool = False,
) -> Any:
    points = grid.float().reshape(*grid.shape[:2], -1, 2)
    samples = F.grid_sample(x.float().movedim(-1, 1), points, mode, padding_mode, align_corners)
    result = samples.movedim(1, -1).to(x.dtype)
    return result.reshape(*grid.shape[:3], -1) if batch_output_channels else result


def _rotate(
    x: Any,
    angle: float,
    center: Sequence[float] | None = None,
    fill: float = 0,
    interpolation_mode: str = "nearest",
) -> Any:
    """Each pixel is a complex number, which is turned back to where it came from."""
    batch, height, width, _ = x.shape
    origin = complex(width, height) / 2 if center is None else complex(*center)
    pixels = torch.arange(width) + 1j * torch.arange(height)[:, None] + (0.5 + 0.5j)
    sources = torch.view_as_real((pixels - origin) * 1j ** (angle / 90) + origin)
    grid = (sources / torch.tensor([width, height]) * 2 - 1).expand(batch, -1, -1, -1)
    inside = _grid_sample(torch.ones_like(x), grid, interpolation_mode)
    return _grid_sample(x, grid, interpolation_mode) * inside + fill * (1 - inside)


def _fold(
    x: Any, stride_h: int, stride_w: int, *, padding: Any = (0, 0), collapse_output: bool = False
) -> Any:
    sides = (*[padding[0]] * 2, *[padding[1]] * 2) if len(padding) == 2 else padding
    top, bottom, left, right, front, back = (*sides, 0, 0)[:6]
    x = F.pad(x, (front, back, left, right, top, bottom))
    parts = [x[:, i::stride_h, j::stride_w] for i in range(stride_h) for j in range(stride_w)]
    folded = torch.cat(parts, -1)
    return folded.reshape(1, 1, -1, folded.shape[-1]) if collapse_output else folded


TABLE: dict[str, Callable[..., Any]] = {
    "conv2d": _conv2d,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "adaptive_avg_pool2d": _adaptive(F.adaptive_avg_pool2d),
    "adaptive_max_pool2d": _adaptive(F.adaptive_max_pool2d),
    "global_avg_pool2d": lambda x: x.mean((-3, -2) if x.ndim > 2 else (0, 1), keepdim=True),
    "upsample": lambda x, scale_factor, mode="nearest": F.interpolate(
        x.movedim(-1, 1), scale_factor=scale_factor, mode=mode
    ).movedim(1, -1),
    "grid_sample": _grid_sample,
    "rotate": _rotate,
    "fold": _fold,
}

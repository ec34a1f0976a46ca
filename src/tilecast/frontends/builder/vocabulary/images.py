"""Convolution, pooling and resizing, of [batch, channels, *space] as in PyTorch.

A setting is one number for all axes of space, or one for each.
"""

from collections.abc import Sequence
from typing import TypeAlias

from tilecast.frontends.builder.vocabulary.definition import floats, operation
from tilecast.ir import ops
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Size, at_most, ceildiv, minimum
from tilecast.library import convolution, pooling, resizing, sampling
from tilecast.library.convolution import channels_first, channels_last
from tilecast.library.layers import along

Setting: TypeAlias = int | Sequence[int]

_MOST_STRIDE = 4096


@operation
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Setting = 1,
    padding: Setting | str = 0,
    dilation: Setting = 1,
    groups: int = 1,
) -> Value:
    """Convolution by [outputs, inputs / groups, *window]. `padding` may be "same", at stride 1."""
    x, weight = _image_and_weight(x, weight, groups)
    strides, gaps = _each(x, "stride", stride), _each(x, "dilation", dilation)
    if isinstance(padding, str):
        require(padding == "same" and set(strides) == {1}, 'padding by name is "same", at stride 1')
        margins = convolution.same_margins(weight.shape[2:], gaps)
    else:
        margins = tuple((margin, margin) for margin in _each(x, "padding", padding, least=0))
    image = convolution.convolve(channels_last(x), weight, strides, gaps, margins, groups)
    return channels_first(_with_bias(image, bias))


@operation
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Setting = 1,
    padding: Setting = 0,
    output_padding: Setting = 0,
    dilation: Setting = 1,
    groups: int = 1,
) -> Value:
    """Transposed convolution by [inputs, outputs / groups, *window]."""
    x, weight = _image_and_weight(x, weight, groups)
    strides, gaps = _each(x, "stride", stride), _each(x, "dilation", dilation)
    require(max(*strides, *gaps) <= _MOST_STRIDE, f"a stride or a dilation is over {_MOST_STRIDE}")
    cuts, extras = _each(x, "padding", padding, 0), _each(x, "output_padding", output_padding, 0)
    margins = tuple((cut, cut - extra) for cut, extra in zip(cuts, extras, strict=True))
    image = convolution.convolve_transposed(
        channels_last(x), weight, strides, gaps, margins, groups
    )
    return channels_first(_with_bias(image, bias))


@operation
def max_pool(
    x: Value,
    window: Setting,
    stride: Setting | None = None,
    padding: Setting = 0,
    dilation: Setting = 1,
    ceil_mode: bool = False,
) -> Value:
    """The greatest element of each window. By default the windows follow each other.

    With `ceil_mode`, the last may reach past the padding.
    """
    windows, margins = _windows(x, window, stride, padding, dilation)
    places = _places(x, windows, margins) if ceil_mode else None
    return channels_first(pooling.max_pool(channels_last(x), windows, margins, places))


@operation
def avg_pool(
    x: Value,
    window: Setting,
    stride: Setting | None = None,
    padding: Setting = 0,
    count_padding: bool = True,
    ceil_mode: bool = False,
    divisor: int | None = None,
) -> Value:
    """The mean of each window, or its sum over `divisor`. The windows are as for `max_pool`."""
    require(divisor != 0, "the divisor is 0")
    windows, margins = _windows(x, window, stride, padding, 1)
    places = _places(x, windows, margins) if ceil_mode else None
    image = channels_last(*floats(x))
    return channels_first(
        pooling.average_pool(image, windows, margins, places, count_padding, divisor)
    )


@operation
def adaptive_avg_pool(x: Value, size: Setting) -> Value:
    """The mean of each of `size` windows, which cover the image and may overlap by one."""
    places = _adaptive_places(x, size)
    return channels_first(pooling.adaptive_average_pool(channels_last(*floats(x)), places))


@operation
def adaptive_max_pool(x: Value, size: Setting) -> Value:
    """The greatest element of each of the windows of `adaptive_avg_pool`."""
    places = _adaptive_places(x, size)
    return channels_first(pooling.adaptive_max_pool(channels_last(x), places)[0])


@operation
def grid_sample(
    x: Value, grid: Value, mode: str = "linear", padding: str = "zeros", align_corners: bool = False
) -> Value:
    """x at the places of `grid`, [batch, *places, coordinates], which are as in PyTorch.

    `mode` is as for `resize`, and `padding` is "zeros", "border" or "reflection".
    """
    require(mode in ("nearest", "linear", "cubic"), f"there is no mode {mode!r}")
    require(padding in ("zeros", "border", "reflection"), f"there is no padding {padding!r}")
    fits = x.rank == grid.rank > 2 and x.shape[0] == grid.shape[0] and 0 not in x.shape[2:]
    require(fits, "the grid needs the axes and the batch of the image, which cannot be empty")
    x, grid = floats(x, grid)
    image = sampling.grid_sample(channels_last(x), grid, mode, padding, align_corners)
    return channels_first(image)


@operation
def resize(
    x: Value, size: Sequence[Size], mode: str = "nearest", align_corners: bool = False
) -> Value:
    """x with its last axes at `size`, by "nearest", "linear" or "cubic", as in PyTorch."""
    require(mode in ("nearest", "linear", "cubic"), f"there is no mode {mode!r}")
    require(mode != "nearest" or not align_corners, '"nearest" cannot align corners')
    fits = 0 < len(size) <= x.rank and not any(at_most(length, 0) for length in size)
    require(fits, f"{size} is not a positive size for each of the last axes")
    require(0 not in x.shape[-len(size) :], "there is no element to resize")
    x = x if mode == "nearest" else floats(x)[0]
    for axis, length in reversed([*enumerate(size, x.rank - len(size))]):
        step = resizing.step_of(x, axis, length)
        if mode == "nearest":
            x = resizing.nearest(x, axis, length, step)
        else:
            x = resizing.interpolate(x, axis, length, step, mode == "cubic", align_corners)
    return x


def _image_and_weight(x: Value, weight: Value, groups: int) -> list[Value]:
    require(x.rank == weight.rank > 2, "the image and the weight need the same axes, 3 or more")
    require(groups > 0 and 0 not in weight.shape, "the weight and the groups cannot be empty")
    return floats(x, weight)


def _with_bias(image: Value, bias: Value | None) -> Value:
    if bias is None:
        return image
    require(bias.shape == image.shape[-1:], f"the bias must be [{image.shape[-1]}]")
    return image + along(bias, image.rank - 1, image)


def _windows(
    x: Value, window: Setting, stride: Setting | None, padding: Setting, dilation: Setting
) -> tuple[ops.Windows, tuple[int, ...]]:
    require(x.rank > 2, "an image needs 3 axes or more")
    sizes, margins = _each(x, "window", window), _each(x, "padding", padding, least=0)
    is_narrow = all(2 * margin <= size for margin, size in zip(margins, sizes, strict=True))
    require(is_narrow, "the padding can be at most half of the window")
    strides = sizes if stride is None else _each(x, "stride", stride)
    return ops.Windows(sizes, strides, _each(x, "dilation", dilation)), margins


def _places(x: Value, windows: ops.Windows, margins: Sequence[int]) -> list[Size]:
    """How many windows there are along each axis, rounded up. None starts past the image."""
    axes = zip(
        x.shape[2:], margins, windows.window, windows.strides, windows.dilations, strict=True
    )
    return [
        minimum(
            ceildiv(size + 2 * margin - (length - 1) * gap - 1, stride) + 1,
            ceildiv(size + margin, stride),
        )
        for size, margin, length, stride, gap in axes
    ]


def _adaptive_places(x: Value, size: Setting) -> tuple[int, ...]:
    require(x.rank > 2 and 0 not in x.shape[2:], "an image needs 3 axes or more, and a pixel")
    return _each(x, "size", size)


def _each(x: Value, name: str, setting: Setting, least: int = 1) -> tuple[int, ...]:
    count = x.rank - 2
    listed = (setting,) * count if isinstance(setting, int) else tuple(setting)
    fits = len(listed) == count and all(least <= number < 2**31 for number in listed)
    require(fits, f"{name} must be one number or {count}, of at least {least}")
    return listed

"""Convolution and pooling."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.graph import TensorType, Value
from tilecast.library import pooling
from tilecast.library.convolution import (
    channels_first,
    channels_last,
    convolve,
    convolve_transposed,
    same_margins,
)


@translates("convolution")
def convolution(
    out: TensorType,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Value:
    count = weight.rank - 2
    image, weight = _channels_last(ops.widen(x), count), ops.widen(weight)
    strides, dilations = _each(stride, count), _each(dilation, count)
    if padding == "same":
        margins = same_margins(weight.shape[2:], dilations)
    else:
        sides = _each(0 if padding == "valid" else padding, count), _each(output_padding, count)
        margins = tuple((it, it - extra * transposed) for it, extra in zip(*sides, strict=True))
    apply = convolve_transposed if transposed else convolve
    y = apply(image, weight, strides, dilations, margins, groups)
    return _channels_first(y + ops.widen(bias) if bias else y, out)


@translates("conv1d", "conv2d", "conv3d")
def plain_convolution(out: TensorType, *arguments: Any) -> Value:
    x, weight, bias, stride, padding, dilation, groups = arguments
    return convolution(out, x, weight, bias, stride, padding, dilation, False, 0, groups)


@translates("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def convolution_transposed(out: TensorType, *arguments: Any) -> Value:
    x, weight, bias, stride, padding, extra, groups, dilation = arguments
    return convolution(out, x, weight, bias, stride, padding, dilation, True, extra, groups)


def max_pool(
    count: int,
    out: TensorType,
    x: Value,
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
) -> Value:
    windows = ops.Windows(
        _each(window, count), _each(stride or window, count), _each(dilation, count)
    )
    image, places = _channels_last(x, count), out.shape[-count:]
    return _channels_first(pooling.max_pool(image, windows, _each(padding, count), places), out)


def average_pool(
    count: int,
    out: TensorType,
    x: Value,
    window: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Value:
    windows = ops.Windows(_each(window, count), _each(stride or window, count), (1,) * count)
    image, padding = _channels_last(ops.widen(x), count), _each(padding, count)
    means = pooling.average_pool(
        image, windows, padding, out.shape[-count:], count_padding, divisor
    )
    return _channels_first(means, out)


def adaptive_average_pool(count: int, out: TensorType, x: Value, sizes: Any) -> Value:
    image = _channels_last(ops.widen(x), count)
    return _channels_first(pooling.adaptive_average_pool(image, out.shape[-count:]), out)


def adaptive_max_pool(count: int, out: Sequence[TensorType], x: Value, sizes: Any) -> list[Value]:
    results = pooling.adaptive_max_pool(_channels_last(x, count), out[0].shape[-count:])
    return [*map(_channels_first, results, out)]


for _count in (1, 2, 3):
    translates(f"adaptive_max_pool{_count}d")(partial(adaptive_max_pool, _count))
    translates(f"max_pool{_count}d")(partial(max_pool, _count))
    translates(f"avg_pool{_count}d")(partial(average_pool, _count))
    translates(f"adaptive_avg_pool{_count}d", f"_adaptive_avg_pool{_count}d")(
        partial(adaptive_average_pool, _count)
    )


def _each(setting: Any, count: int) -> tuple[int, ...]:
    """One number for each spatial axis."""
    listed = tuple(setting) if isinstance(setting, Sequence) else (setting,)
    if not all(isinstance(it, int) for it in listed):
        raise UnsupportedError("a window, a stride or a padding depends on the input's size")
    return listed * count if len(listed) == 1 else listed


def _channels_last(x: Value, count: int) -> Value:
    return channels_last(ops.with_rank(x, count + 2))


def _channels_first(image: Value, out: TensorType) -> Value:
    """Takes torch's spelling of the sizes first, so that the transpose is the last op."""
    batch, channels, *space = (1,) * (image.rank - out.rank) + out.shape
    return channels_first(ops.reshape(image, (batch, *space, channels)))

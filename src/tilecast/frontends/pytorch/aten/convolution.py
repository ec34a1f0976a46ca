"""Convolution and pooling. The IR's are channels-last, and a pass cancels the transposes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.aten.indexing import take
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import dtypes, ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.ops.windows import Margins, pad_image, stretch, transposed_convolution
from tilecast.ir.sizes import Size, ceildiv, exact_quotient, flatten, maximum, minimum, product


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
    strides, dilations, window = _each(stride, count), _each(dilation, count), weight.shape[2:]
    if not all(isinstance(size, int) for size in weight.shape):
        raise UnsupportedError(
            "a convolution's filters must have a fixed shape", fix="make them a parameter"
        )
    channels = weight.shape[0] if transposed else weight.shape[1] * groups
    image = ops.reshape(image, (*image.shape[:-1], channels))  # which may have been a formula
    if transposed:
        grouped = ops.reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
        filters = ops.transpose(grouped, (*range(3, grouped.rank), 1, 0, 2))
        filters = ops.reshape(filters, (*window, grouped.shape[1], groups * weight.shape[1]))
        y = transposed_convolution(image, filters, strides, dilations, groups)
        for axis, (start, length) in enumerate(
            zip(_each(padding, count), out.shape[-count:], strict=True), 1
        ):
            y = stretch(y, axis, start, length)
    else:
        if padding == "same":
            totals = [(size - 1) * gap for size, gap in zip(window, dilations, strict=True)]
            margins = tuple((total // 2, total - total // 2) for total in totals)
        else:
            margins = tuple((it, it) for it in _each(0 if padding == "valid" else padding, count))
        filters = ops.transpose(weight, (*range(2, weight.rank), 1, 0))
        y = ops.Convolution(strides, dilations, margins, groups)(image, filters)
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
    image = _channels_last(x, count)
    margins = _margins(image, windows, _each(padding, count), out)
    least, _ = dtypes.extremes(x.dtype)
    return _channels_first(_pooled("maximum", windows, pad_image(image, margins, least)), out)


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
    sums = _pooled("add", windows, pad_image(image, _margins(image, windows, padding, out)))
    covered = ops.constant(1, I64)  # what ceil_mode adds beyond the padding never counts
    for at, margin in enumerate(padding):
        start = ops.arange(sums.shape[at + 1], at + 1, sums.rank) * windows.strides[at] - margin
        counted = margin if count_padding else 0
        stop = (start + windows.window[at]).minimum(image.shape[at + 1] + counted)
        covered *= stop - start.maximum(-counted)
    return _channels_first(sums / (divisor or ops.cast(covered, sums.dtype)), out)


def adaptive_average_pool(count: int, out: TensorType, x: Value, sizes: Any) -> Value:
    image = _channels_last(ops.widen(x), count)
    batch, *space, channels = image.shape
    places = out.shape[-count:]
    shares = [exact_quotient(size, it) for size, it in zip(space, places, strict=True)]
    if None not in shares:
        split: Any = (size for pair in zip(places, shares, strict=True) for size in pair)
        means = ops.mean(ops.reshape(image, (batch, *split, channels)), range(2, 2 * count + 1, 2))
        return _channels_first(ops.reshape(means, (batch, *places, channels)), out)
    for axis, length in enumerate(places, 1):
        values, counts = _stretches(image, axis, length)
        is_own = ops.arange(values.shape[axis + 1], axis + 1, values.rank) < counts
        sums = ops.reduce("add", ops.select(is_own, values, 0), [axis + 1])
        means = sums / ops.cast(counts, sums.dtype)
        image = ops.reshape(means, ops.with_axis(image.shape, axis, length))
    return _channels_first(image, out)


def adaptive_max_pool(count: int, out: Sequence[TensorType], x: Value, sizes: Any) -> list[Value]:
    """Also gives the first place of each maximum, among the image's pixels."""
    image = _channels_last(x, count)
    space = image.shape[1:-1]
    pixel = flatten([ops.position(axis) for axis in range(count)], space)
    places = ops.broadcast(ops.Iota((*space, 1), pixel)(), image.shape)
    for axis, length in enumerate(out[0].shape[-count:], 1):
        (values, _), (where, _) = (_stretches(it, axis, length) for it in (image, places))
        largest = ops.reduce("maximum", values, [axis + 1])
        is_largest = values.equals(largest) | values.differs(values)
        first = ops.reduce("minimum", ops.select(is_largest, where, product(space)), [axis + 1])
        shape = ops.with_axis(image.shape, axis, length)
        image, places = ops.reshape(largest, shape), ops.reshape(first, shape)
    return [_channels_first(image, out[0]), _channels_first(places, out[1])]


for _count in (1, 2, 3):
    translates(f"adaptive_max_pool{_count}d")(partial(adaptive_max_pool, _count))
    translates(f"max_pool{_count}d")(partial(max_pool, _count))
    translates(f"avg_pool{_count}d")(partial(average_pool, _count))
    translates(f"adaptive_avg_pool{_count}d", f"_adaptive_avg_pool{_count}d")(
        partial(adaptive_average_pool, _count)
    )


def _stretches(x: Value, axis: int, length: Size) -> tuple[Value, Value]:
    """x with an axis cut into `length` stretches that may share an end, and the size of each.

    The shorter stretches repeat their last element.
    """
    size, place = x.shape[axis], ops.position(0)
    start, stop = place * size // length, ceildiv((place + 1) * size, length)
    longest = ceildiv(size, length) + 1
    indices = ops.Iota((length, longest), minimum(start + ops.position(1), stop - 1))()
    counts = ops.Iota((length, *(1,) * (x.rank - axis)), stop - start)()
    return take(x, axis, indices), counts


def _margins(
    image: Value, windows: ops.Windows, padding: Sequence[int], out: TensorType
) -> Margins:
    """The padding asked for, with more at the end where the result has a window that needs it."""
    places = out.shape[-len(padding) :]
    slacks = windows.conditions(image.type)
    return tuple(
        (margin, maximum((length - 1) * stride - slack - margin, margin))
        for margin, length, stride, slack in zip(
            padding, places, windows.strides, slacks, strict=True
        )
    )


def _pooled(function: str, windows: ops.Windows, image: Value) -> Value:
    spread = windows(image)
    pooled = ops.reduce(function, spread, range(image.rank - 1, spread.rank - 1))
    return ops.reshape(pooled, (*spread.shape[: image.rank - 1], image.shape[-1]))


def _each(setting: Any, count: int) -> tuple[int, ...]:
    """One number for each spatial axis."""
    listed = tuple(setting) if isinstance(setting, Sequence) else (setting,)
    if not all(isinstance(it, int) for it in listed):
        raise UnsupportedError("a window, a stride or a padding depends on the input's size")
    return listed * count if len(listed) == 1 else listed


def _channels_last(x: Value, count: int) -> Value:
    return ops.moved(ops.with_rank(x, count + 2), 1, -1)


def _channels_first(image: Value, out: TensorType) -> Value:
    """Takes torch's spelling of the sizes first, so that the transpose is the last op."""
    batch, channels, *space = (1,) * (image.rank - out.rank) + out.shape
    return ops.moved(ops.reshape(image, (batch, *space, channels)), -1, 1)

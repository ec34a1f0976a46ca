"""Convolution. An image is [batch, *space, channels], and a pass cancels needless transposes.

Weights are as PyTorch and ONNX hold them.
"""

from collections.abc import Sequence

from tilecast.errors import UnsupportedError
from tilecast.ir import ops
from tilecast.ir.graph import Value, require
from tilecast.ir.ops.windows import Margins, stretch, transposed_convolution
from tilecast.ir.sizes import Size


def channels_last(x: Value) -> Value:
    return ops.moved(x, 1, -1)


def channels_first(image: Value) -> Value:
    return ops.moved(image, -1, 1)


def same_margins(window: Sequence[Size], dilations: Sequence[int]) -> Margins:
    """Those that keep an image's size at a stride of 1. An odd one goes at the end."""
    totals = [(size - 1) * gap for size, gap in zip(window, dilations, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


def convolve(
    image: Value,
    weight: Value,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    margins: Margins,
    groups: int,
) -> Value:
    """`weight` is [outputs, inputs of a group, *window]."""
    _require_fixed(weight)
    image = _with_channels(image, weight.shape[1] * groups)
    filters = ops.transpose(weight, (*range(2, weight.rank), 1, 0))
    return ops.Convolution(strides, dilations, margins, groups)(image, filters)


def convolve_transposed(
    image: Value,
    weight: Value,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    margins: Margins,
    groups: int,
) -> Value:
    """`weight` is [inputs, outputs of a group, *window]. The margins are cut off the result.

    A negative one at the end adds zeros.
    """
    _require_fixed(weight)
    inputs, outputs, *window = weight.shape
    require(inputs % groups == 0, f"{inputs} channels are not {groups} groups")
    by_group = ops.reshape(weight, (groups, inputs // groups, outputs, *window))
    filters = ops.transpose(by_group, (*range(3, by_group.rank), 1, 0, 2))
    filters = ops.reshape(filters, (*window, inputs // groups, groups * outputs))
    y = transposed_convolution(_with_channels(image, inputs), filters, strides, dilations, groups)
    for at, (before, after) in enumerate(margins):
        whole = (image.shape[at + 1] - 1) * strides[at] + (window[at] - 1) * dilations[at] + 1
        y = stretch(y, at + 1, before, whole - before - after)
    return y


def _with_channels(image: Value, channels: Size) -> Value:
    """As a number: their count may have been a formula."""
    own = image.shape[-1]
    require(own == channels or not isinstance(own, int), f"it has {own} channels, not {channels}")
    return ops.reshape(image, (*image.shape[:-1], channels))


def _require_fixed(weight: Value) -> None:
    if not all(isinstance(size, int) for size in weight.shape):
        problem = "a convolution's filters must have a fixed shape"
        raise UnsupportedError(problem, fix="make them a parameter")

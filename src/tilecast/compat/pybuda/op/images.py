"""Convolution, pooling and resizing. A list of padding starts from the last dimension."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from tilecast import ops
from tilecast.compat.formulas import Value
from tilecast.compat.pybuda.op.definition import pybuda_op
from tilecast.compat.refusals import Misuse, refuse, refuse_options

Setting: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Setting | str

_RESIZE_MODES = {"nearest_neighbor": "nearest", "linear": "linear", "bilinear": "linear"}


def _convolution(
    activations: Value,
    weights: Value,
    bias: Value = None,
    stride: Setting = 1,
    padding: Padding = "same",
    dilation: int = 1,
    groups: int = 1,
    channel_last: bool = False,
) -> Value:
    window = weights.shape[2:]
    margins = _margins(padding, [(size // 2, (size - 1) // 2) for size in window])
    image = ops.pad(_channels_first(activations, channel_last), margins)
    result = ops.conv(image, weights, _flat(bias), stride, 0, dilation, groups)
    return _as_given(result, channel_last)


Conv2d = pybuda_op(_convolution, "Conv2d")
Conv3d = pybuda_op(_convolution, "Conv3d")


@pybuda_op
def Conv2dTranspose(
    activations: Value,
    weights: Value,
    bias: Value = None,
    stride: Setting = 1,
    padding: Padding = "same",
    dilation: int = 1,
    groups: int = 1,
    channel_last: bool = False,
) -> Value:
    image, cuts = _channels_first(activations, channel_last), _even(padding, weights.shape[2:])
    result = ops.conv_transpose(image, weights, _flat(bias), stride, cuts, 0, dilation, groups)
    return _as_given(result, channel_last)


def _max_pool(
    activations: Value,
    kernel_size: Setting,
    stride: Setting = 1,
    padding: Padding = "same",
    dilation: int = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    max_pool_add_sub_surround: bool = False,
    max_pool_add_sub_surround_value: float = 1.0,
    channel_last: bool = False,
) -> Value:
    """The surround keeps the chip's padding of zeros from winning. Ours is minus infinity."""
    refuse_options("pybuda.op.MaxPool", return_indices=return_indices)
    image = _channels_first(activations, channel_last)
    window = _each(image, kernel_size)
    image = ops.pad(image, _margins(padding, [(size // 2,) * 2 for size in window]), -math.inf)
    result = ops.max_pool(image, window, stride, 0, dilation, bool(ceil_mode))
    return _as_given(result, channel_last)


MaxPool2d = pybuda_op(_max_pool, "MaxPool2d")
MaxPool3d = pybuda_op(_max_pool, "MaxPool3d")


@pybuda_op
def MaxPool1d(
    activations: Value,
    kernel_size: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    return _max_pool(activations, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def _average_pool(
    activations: Value,
    kernel_size: Setting,
    stride: Setting = 1,
    padding: Padding = "same",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: float | None = None,
    channel_last: bool = False,
) -> Value:
    refuse_options("pybuda.op.AvgPool", divisor_override=divisor_override)
    image = _channels_first(activations, channel_last)
    window = _each(image, kernel_size)
    margins = _even(padding, window)
    result = ops.avg_pool(image, window, stride, margins, bool(count_include_pad), bool(ceil_mode))
    return _as_given(result, channel_last)


AvgPool1d = pybuda_op(_average_pool, "AvgPool1d")
AvgPool2d = pybuda_op(_average_pool, "AvgPool2d")


def _resize(
    operandA: Value,
    sizes: Sequence[int],
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    extrapolation_value: int = 0,
    channel_last: bool = False,
) -> Value:
    mode = _RESIZE_MODES.get(method) or refuse(f"pybuda.op.Resize with method={method!r}")
    image = _channels_first(operandA, channel_last)
    result = ops.resize(image, sizes, mode, bool(align_corners) and mode == "linear")
    return _as_given(result, channel_last)


Resize2d = pybuda_op(_resize, "Resize2d")
Resize3d = pybuda_op(_resize, "Resize3d")


def _channels_first(x: Value, channel_last: bool) -> Value:
    return ops.transpose(x, [0, -1, *range(1, len(x.shape) - 1)]) if channel_last else x


def _as_given(image: Value, channel_last: bool) -> Value:
    return ops.transpose(image, [0, *range(2, len(image.shape)), 1]) if channel_last else image


def _flat(bias: Value) -> Value:
    return None if bias is None else ops.reshape(bias, [-1])


def _each(image: Value, setting: Setting) -> list[int]:
    return [setting] * (len(image.shape) - 2) if isinstance(setting, int) else list(setting)


def _margins(padding: Padding, same: Sequence[Sequence[int]]) -> Sequence[Sequence[int]]:
    """(before, after) for each dimension of space. `same` is what that word means for the op."""
    if isinstance(padding, int):
        return [(padding, padding)] * len(same)
    if padding == "same":
        return same
    if isinstance(padding, str) or len(padding) != 2 * len(same):
        fix = f'give "same", one number, or {2 * len(same)} from the last dimension on'
        raise Misuse(f"padding is {padding!r}", fix=fix)
    return [*zip(padding[::2], padding[1::2], strict=True)][::-1]


def _even(padding: Padding, window: Sequence[int]) -> list[int]:
    margins = _margins(padding, [(size // 2,) * 2 for size in window])
    if any(before != after for before, after in margins):
        refuse(f"this op with the uneven padding {padding}")
    return [before for before, _ in margins]

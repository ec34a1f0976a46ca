"""Pooling. Images are as for convolutions, and a result is [1, 1, pixels, channels]."""

import math
from functools import partial
from typing import Any

from tilecast import ops
from tilecast.compat.ttnn.calls import require
from tilecast.compat.ttnn.images import Setting, flattened, margins_of, pair_of, unflattened
from tilecast.compat.ttnn.operation import Op, Value, named, op_with
from tilecast.compat.ttnn.types import DataType, Layout

__all__ = ["adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "global_avg_pool2d"]
__all__ += ["max_pool2d"]

_pool = op_with(dtype=DataType.BFLOAT16, layout=Layout.ROW_MAJOR)


def max_pool2d(*args: Any, return_indices: bool = False, **options: Any) -> Any:
    """An index counts the pixels of one image. Of equal maxima, it is the first."""
    maxima = _max_pool2d(*args, **options)
    if not return_indices:
        return maxima
    options |= {"dtype": DataType.UINT32, "layout": None, "output_layout": None}
    return [maxima, _max_pool2d(*args, **options, gives_indices=True)]


@_pool
def _max_pool2d(
    x: Value,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    kernel_size: Setting,
    stride: Setting,
    padding: Setting = 0,
    dilation: Setting = 1,
    ceil_mode: bool = False,
    *,
    layout: Layout | None = None,
    gives_indices: bool = False,
) -> Value:
    def pooled(image: Value, least: float) -> Value:
        pool = partial(ops.max_pool, window=kernel_size, dilation=dilation)
        return _pooled(pool, image, stride, padding, least, ceil_mode)

    x = unflattened(x, (batch_size, input_h, input_w), channels)
    if not gives_indices:
        return flattened(pooled(x, -math.inf))
    # Each value is ordered as an integer, above the number of its pixel counted backwards.
    bits = ops.bitcast(ops.cast(x, "float32") + 0.0, "int32")
    ranks = ops.cast(ops.where(bits < 0, bits ^ (2**31 - 1), bits), "int64")
    pixels = ops.reshape(ops.arange(input_h * input_w, like=x), (input_h, input_w))
    return flattened(-pooled(ranks * 2**31 - pixels, -(2**63)) % 2**31)


@_pool
def avg_pool2d(
    x: Value,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    kernel_size: Setting,
    stride: Setting,
    padding: Setting = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    layout: Layout | None = None,
) -> Value:
    def pooled(image: Value) -> Value:
        pool = partial(ops.avg_pool, window=kernel_size, divisor=divisor_override)
        return _pooled(pool, image, stride, padding, 0, ceil_mode)

    x = unflattened(x, (batch_size, input_h, input_w), channels)
    if count_include_pad or divisor_override:
        return flattened(pooled(x))
    return flattened(pooled(x) / pooled(ops.where(x[:1, :1], 1.0, 1.0)))


def _pooled(
    pool: Op, x: Value, stride: Setting, padding: Setting, fill: float, ceil_mode: bool
) -> Value:
    """The pools of `tc.ops` pad both sides alike, so other padding is added beforehand."""
    margins, pool = margins_of(padding), partial(pool, stride=stride, ceil_mode=bool(ceil_mode))
    if all(before == after for before, after in margins):
        return pool(x, padding=[before for before, _ in margins])
    axes = zip(x.shape[2:], margins, pair_of(stride), strict=True)
    starting_inside = [slice(-(-(size + before) // step)) for size, (before, _), step in axes]
    result = pool(ops.pad(x, margins, fill))
    return result[(..., *starting_inside)] if ceil_mode else result


def _adaptive(name: str, pool: Op) -> Op:
    def definition(
        x: Value, batch_size: int, input_h: int, input_w: int, channels: int, output_size: Setting
    ) -> Value:
        image = unflattened(x, (batch_size, input_h, input_w), channels)
        return flattened(pool(image, pair_of(output_size)))

    return named(name, definition, dtype=DataType.BFLOAT16, layout=Layout.ROW_MAJOR)


adaptive_avg_pool2d = _adaptive("adaptive_avg_pool2d", ops.adaptive_avg_pool)
adaptive_max_pool2d = _adaptive("adaptive_max_pool2d", ops.adaptive_max_pool)


@op_with(dtype=DataType.BFLOAT16, layout=Layout.TILE)
def global_avg_pool2d(x: Value) -> Value:
    """[batch, 1, 1, channels]. Three dims are one image, and two are one channel of it."""
    require(2 <= len(x.shape) <= 4, f"{list(x.shape)} is no image")
    image = x[..., None] if len(x.shape) == 2 else x
    return ops.reshape(ops.mean(image, (-3, -2)), (-1, 1, 1, image.shape[-1]))

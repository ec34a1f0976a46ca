"""Between ttnn's images, whose channels come last, and those of `tc.ops`."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, TypeAlias

from tilecast import ops
from tilecast.compat.ttnn.calls import require
from tilecast.compat.ttnn.operation import Value, sizes

Setting: TypeAlias = int | Sequence[int]


def pair_of(setting: Any) -> tuple[Any, Any]:
    """For height and width."""
    pair = (setting,) * 2 if isinstance(setting, Real) else tuple(setting)
    require(len(pair) == 2, f"{setting} is not one number or two")
    return pair[0], pair[1]


def margins_of(padding: Setting) -> list[tuple[int, int]]:
    """Four numbers are top, bottom, left and right."""
    if isinstance(padding, Sequence) and len(padding) == 4:
        return [(padding[0], padding[1]), (padding[2], padding[3])]
    return [(margin, margin) for margin in pair_of(padding)]


def channels_first(x: Value) -> Value:
    sizes(x, 4)
    return ops.transpose(x, (0, 3, 1, 2))


def channels_last(x: Value) -> Value:
    return ops.transpose(x, (0, 2, 3, 1))


def unflattened(x: Value, image: Sequence[int], channels: int) -> Value:
    """[batch, channels, height, width]. Channels beyond those are padding."""
    batch, height, width = image
    fits = math.prod(x.shape[:-1]) == batch * height * width and 0 < channels <= x.shape[-1]
    require(fits, f"{list(x.shape)} is no {batch} images of {height} x {width} x {channels}")
    return channels_first(ops.reshape(x[..., :channels], (batch, height, width, channels)))


def flattened(x: Value) -> Value:
    """[1, 1, pixels, channels]."""
    return ops.reshape(channels_last(x), (1, 1, -1, x.shape[1]))

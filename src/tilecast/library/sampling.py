"""Reads an image, [batch, *space, channels], between its pixels."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add, and_
from typing import NamedTuple

from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Size, maximum
from tilecast.library.resizing import CUBIC_SLOPE, tap_weights


class _Tap(NamedTuple):
    """A pixel's place along one axis, as a float, and its share of the result."""

    place: Value
    weight: Value


def grid_sample(
    image: Value, grid: Value, mode: str, padding: str, aligns_corners: bool = False
) -> Value:
    """`grid` is [batch, *places, coordinates], from -1 to 1 and with the last axis of space first.

    `mode` is "nearest", "linear" or "cubic", and `padding` is "zeros", "border" or "reflection".
    """
    space = image.shape[1:-1]
    require(grid.shape[-1] == len(space), f"the grid {grid.type} does not suit {image.type}")
    grid, places = ops.widen(grid), []
    for axis, extent in enumerate(space):
        unit = ops.reshape(ops.narrow(grid, -1, len(space) - 1 - axis, 1), grid.shape[:-1]) + 1
        places.append(unit / 2 * (extent - 1) if aligns_corners else (unit * extent - 1) / 2)
    batch = ops.arange(image.shape[0], 0, grid.rank - 1)
    return sample(image, batch, places, mode, padding, aligns_corners)


def sample(
    image: Value,
    batch: Value,
    places: Sequence[Value],
    mode: str,
    padding: str,
    aligns_corners: bool = False,
) -> Value:
    """[..., channels], at places in pixels along each axis. Those and `batch` broadcast."""
    pixels, space = ops.widen(image), image.shape[1:-1]

    def taps_along(at: Value, extent: Size) -> list[_Tap]:
        def padded(place: Value) -> Value:
            if padding == "reflection":
                place = _reflected(place, extent, aligns_corners)
            return place if padding == "zeros" else place.maximum(0).minimum(extent - 1)

        if mode == "nearest":
            return [_Tap(ops.elementwise("round", padded(at)), ops.constant(1, at.dtype))]
        at = at if mode == "cubic" else padded(at)
        below = ops.elementwise("floor", at)
        weights = tap_weights(at - below, CUBIC_SLOPE if mode == "cubic" else None)
        return [_Tap(padded(below + offset), weight) for offset, weight in weights.items()]

    def term(taps: Sequence[_Tap]) -> Value:
        picked = ops.Gather()(pixels, batch, *(ops.cast(tap.place, I64) for tap in taps))
        weight = math.prod((tap.weight for tap in taps[1:]), start=taps[0].weight)
        picked *= _for_all_channels(ops.cast(weight, picked.dtype))
        if padding != "zeros":
            return picked
        inside = ((tap.place >= 0) & (tap.place < n) for tap, n in zip(taps, space, strict=True))
        return ops.select(_for_all_channels(reduce(and_, inside)), picked, 0)

    corners = product(*(taps_along(*pair) for pair in zip(places, space, strict=True)))
    return ops.cast(reduce(add, map(term, corners)), image.dtype)


def _reflected(at: Value, extent: Size, aligns_corners: bool) -> Value:
    """In mirrors at the centres of the outermost pixels, or else at their outer edges."""
    low, span = (0.0, maximum(extent - 1, 1)) if aligns_corners else (-0.5, extent)
    travelled = ops.elementwise("remainder", abs(at - low), 2 * span)
    return travelled.minimum(ops.as_value(2 * span, at.dtype) - travelled) + low


def _for_all_channels(x: Value) -> Value:
    return ops.reshape(x, (*x.shape, 1))

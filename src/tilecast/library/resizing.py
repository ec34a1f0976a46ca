"""Resizing, one axis at a time. A `step` is how far the source moves for each new element."""

from functools import reduce
from operator import add

from tilecast.errors import UnsupportedError
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, F64, FLOATS, I64
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size, maximum
from tilecast.library.movement import take

CUBIC_SLOPE = -0.75  # of the cubic convolution kernel at a distance of 1, as in PyTorch and ONNX


def step_of(x: Value, axis: int, size: Size, scale: Value | float | None = None) -> Value:
    """From the scale if there is one, and otherwise from the two sizes."""
    dtype = F64 if x.dtype == F64 else F32
    if scale is not None:
        return ops.cast(1 / ops.as_value(scale, F64), dtype)
    return ops.as_value(x.shape[axis], dtype) / size


def nearest(x: Value, axis: int, size: Size, step: Value, shift: float = 0) -> Value:
    """Element i is the one at (i + shift) * step, rounded down."""
    places = (ops.cast(ops.arange(size), F32) + shift) * ops.cast(step, F32)
    return take(x, axis, ops.cast(places, I64))


def interpolate(
    x: Value, axis: int, size: Size, step: Value, is_cubic: bool, aligns_corners: bool
) -> Value:
    """Linear or cubic. Aligning the corners takes the place of `step`."""
    if x.dtype not in FLOATS:
        raise UnsupportedError("only floats can be interpolated", fix="convert the tensor first")
    x = ops.widen(x)
    own = ops.cast(ops.arange(size), x.dtype)
    if aligns_corners:
        at = own * (ops.as_value(x.shape[axis] - 1, x.dtype) / maximum(size - 1, 1))
    else:
        at = (own + 0.5) * step - 0.5
    if not is_cubic:  # an axis that keeps its size is copied, whatever the step
        at = ops.select(ops.as_value(size, I64).equals(x.shape[axis]), own, at.maximum(0))
    return interpolate_at(x, axis, at, CUBIC_SLOPE if is_cubic else None)


def interpolate_at(
    x: Value, axis: int, at: Value, slope: float | None, excludes_outside: bool = False
) -> Value:
    """Floats at a vector of places: linear, or cubic with that `slope`.

    What lies past an end counts as the last element, unless it `excludes_outside`.
    """
    below = ops.elementwise("floor", at)
    column = (*at.shape, *(1,) * (x.rank - axis - 1))
    first = ops.cast(below, I64)
    weights = tap_weights(ops.reshape(ops.cast(at - below, x.dtype), column), slope)
    if excludes_outside:
        for tap, weight in weights.items():
            place = ops.reshape(first + tap, column)
            weights[tap] = ops.select((place >= 0) & (place < x.shape[axis]), weight, 0)
        total = reduce(add, weights.values())
        weights = {tap: weight / total for tap, weight in weights.items()}
    return reduce(add, (take(x, axis, first + tap) * weight for tap, weight in weights.items()))


def tap_weights(t: Value, slope: float | None) -> dict[int, Value]:
    """By offset from the element that a place lies `t` after. With a `slope`, they are cubic."""
    if slope is None:
        return {0: 1 - t, 1: t}
    near = {0: cubic_near(t, slope), 1: cubic_near(1 - t, slope)}
    return {-1: cubic_far(1 + t, slope), **near, 2: cubic_far(2 - t, slope)}


def cubic_near(distance: Value, slope: float) -> Value:
    """The cubic convolution kernel, up to a distance of 1."""
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1


def cubic_far(distance: Value, slope: float) -> Value:
    """The same, from 1 to 2."""
    return slope * (((distance - 5) * distance + 8) * distance - 4)

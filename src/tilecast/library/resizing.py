"""Resizing, one axis at a time. A `step` is how far the source moves for each new element."""

from functools import reduce
from operator import add

from tilecast.errors import UnsupportedError
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, F64, FLOATS, I64
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size, maximum
from tilecast.library.movement import take

_CUBIC_SLOPE = -0.75  # of the cubic convolution kernel at a distance of 1, as in PyTorch and ONNX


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
    below = ops.elementwise("floor", at)
    t = ops.reshape(at - below, (size, *(1,) * (x.rank - axis - 1)))
    weights = {0: 1 - t, 1: t}
    if is_cubic:
        weights = {-1: _far(1 + t), 0: _near(t), 1: _near(1 - t), 2: _far(2 - t)}
    first = ops.cast(below, I64)
    return reduce(add, (take(x, axis, first + tap) * weight for tap, weight in weights.items()))


def _near(distance: Value) -> Value:
    return ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1


def _far(distance: Value) -> Value:
    return _CUBIC_SLOPE * (((distance - 5) * distance + 8) * distance - 4)

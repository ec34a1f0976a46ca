"""Resizing with a filter that widens as the image shrinks, so that every pixel counts."""

from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size, ceildiv, maximum
from tilecast.library.movement import take
from tilecast.library.resizing import cubic_far, cubic_near

PILLOW_SLOPE = -0.5  # of the cubic filter, which PyTorch also has when it antialiases


def antialiased(x: Value, axis: int, size: Size, step: Value, is_cubic: bool) -> Value:
    """As Pillow resizes, and PyTorch with `antialias`. `step` is from `resizing.step_of`."""
    centres = (ops.cast(ops.arange(size), step.dtype) + 0.5) * step - 0.5
    return filtered(x, axis, centres, step, PILLOW_SLOPE if is_cubic else None)


def filtered(
    x: Value,
    axis: int,
    centres: Value,
    step: Value,
    slope: float | None,
    excludes_outside: bool = True,
) -> Value:
    """The weighted mean of the floats around each centre. The filter is linear or has a `slope`.

    `step` is at most the axis's length over half an element less than the count of centres.
    What lies past an end counts as the last element, unless it `excludes_outside`.
    """
    x, (size,), extent = ops.widen(x), centres.shape, x.shape[axis]
    reach = (1 if slope is None else 2) * ceildiv(2 * extent, maximum(2 * size - 1, 1))
    centres = ops.reshape(centres, (size, 1))
    places = ops.cast(ops.elementwise("floor", centres), I64) + (ops.arange(2 * reach) + 1 - reach)
    distances = abs(ops.cast(places, centres.dtype) - centres) / step.maximum(1)
    weights = ops.cast(_filter(distances, slope), x.dtype)
    if excludes_outside:
        weights = ops.select((places >= 0) & (places < extent), weights, 0)
    weights /= ops.reduce("add", weights, [1])
    weights = ops.reshape(weights, (*weights.shape, *(1,) * (x.rank - axis - 1)))
    terms = ops.select(weights.equals(0), 0, take(x, axis, places) * weights)
    return ops.reshape(ops.reduce("add", terms, [axis + 1]), ops.with_axis(x.shape, axis, size))


def _filter(distances: Value, slope: float | None) -> Value:
    if slope is None:
        return (1 - distances).maximum(0)
    far = ops.select(distances < 2, cubic_far(distances, slope), 0)
    return ops.select(distances <= 1, cubic_near(distances, slope), far)

"""Ops along axes, none of which is negative. Reduced axes stay, with size 1."""

import math
from collections.abc import Sequence

from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS
from tilecast.ir.graph import Value
from tilecast.ir.sizes import product


def extreme_and_place(function: str, x: Value, axis: int) -> tuple[Value, Value]:
    """The "maximum" or the "minimum", and its first place. NaN is more extreme than any number."""
    extreme = ops.reduce(function, x, [axis])
    is_extreme = x.equals(extreme) | x.differs(x) if x.dtype in FLOATS else x.equals(extreme)
    places = ops.select(is_extreme, ops.arange(x.shape[axis], axis, x.rank), x.shape[axis])
    return extreme, ops.reduce("minimum", places, [axis])


def variance(x: Value, axes: Sequence[int], correction: float = 0) -> Value:
    """The sum of squared deviations, over the count less `correction`."""
    centred = x - ops.mean(x, axes)
    if not correction:
        return ops.mean(centred * centred, axes)
    count = ops.as_value(product(x.shape[axis] for axis in axes), x.dtype)
    return ops.reduce("add", centred * centred, axes) / (count - correction).maximum(0)


def log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    largest = ops.reduce("maximum", x, axes)
    shift = ops.select(abs(largest) < math.inf, largest, 0)
    return ops.log(ops.reduce("add", ops.exp(x - shift), axes)) + shift


def vector_norm(x: Value, axes: Sequence[int], order: float) -> Value:
    size = abs(x)
    if order == 2:
        return ops.sqrt(ops.reduce("add", size * size, axes))
    if order in (0, 1):
        return ops.reduce("add", size if order else ops.cast(size.differs(0), size.dtype), axes)
    if abs(order) == math.inf:
        return ops.reduce("maximum" if order > 0 else "minimum", size, axes)
    total = ops.reduce("add", ops.elementwise("power", size, order), axes)
    return ops.elementwise("power", total, 1 / order)


def softmax(x: Value, axes: Sequence[int]) -> Value:
    """Several axes are normalised as one."""
    if len(axes) == 1:
        return ops.moved(ops.Softmax()(ops.moved(x, axes[0], -1)), -1, axes[0])
    weights = ops.exp(x - ops.reduce("maximum", x, axes))
    return weights / ops.reduce("add", weights, axes)


def log_softmax(x: Value, axes: Sequence[int]) -> Value:
    shifted = x - ops.reduce("maximum", x, axes)
    return shifted - ops.log(ops.reduce("add", ops.exp(shifted), axes))

"""Random numbers that follow from a seed, one integer in a tensor, and each element's position.

No state is kept, so they do not depend on threads or devices. They are not fit for cryptography.
"""

import math

import ml_dtypes

from tilecast.ir import ops
from tilecast.ir.dtypes import I64, U64, DType, working_type
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Shape, flatten

_GOLDEN_STEP = 0x9E3779B97F4A7C15


def derived_seed(seed: Value, number: Value | int) -> Value:
    """Another seed for each number, so that each draw of a model has a stream of its own."""
    stream = ops.cast(ops.as_value(number, I64), U64) + 1
    return _mixed(_mixed(ops.cast(seed, U64)) + stream * _GOLDEN_STEP)


def random_bits(seed: Value, shape: Shape) -> Value:
    """64 for each element, by the SplitMix64 generator."""
    position = flatten([ops.position(axis) for axis in range(len(shape))], shape)
    return derived_seed(seed, ops.Iota(shape, position)())


def uniform(seed: Value, shape: Shape, dtype: DType) -> Value:
    """From 0 up to, but not including, 1."""
    digits = int(ml_dtypes.finfo(dtype).nmant) + 1
    whole = ops.cast(random_bits(seed, shape) >> (64 - digits), I64)
    return ops.cast(ops.cast(whole, working_type(dtype)) * 2.0**-digits, dtype)


def normal(seed: Value, shape: Shape, dtype: DType) -> Value:
    """With mean 0 and variance 1, by the Box-Muller transform."""
    reach, turn = (uniform(derived_seed(seed, n), shape, working_type(dtype)) for n in (0, 1))
    radius = ops.sqrt(-2 * ops.log(1 - reach))
    return ops.cast(radius * ops.elementwise("cos", 2 * math.pi * turn), dtype)


def categorical(seed: Value, logits: Value, shape: Shape) -> Value:
    """Places along the last axis of `logits`, whose other axes broadcast to `shape`."""
    logits = ops.widen(logits)
    weights = ops.exp(logits - ops.reduce("maximum", logits, [-1]))
    totals = ops.Scan("add", logits.rank - 1)(weights)
    drawn = uniform(seed, (*shape, 1), logits.dtype) * ops.reduce("maximum", totals, [-1])
    return ops.reshape(ops.reduce("add", ops.cast(totals <= drawn, I64), [-1]), shape)


def _mixed(bits: Value) -> Value:
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)

"""Formulas on single elements, beyond the IR's own functions."""

import math

import numpy as np

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS
from tilecast.ir.graph import Value

sigmoid, silu = ops.Activation("sigmoid"), ops.Activation("silu")

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def add(a: Value, b: Value) -> Value:
    return a | b if a.dtype == BOOL else a + b


def multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype == BOOL else a * b


def square(x: Value) -> Value:
    return x * x


def reciprocal(x: Value) -> Value:
    return 1 / x


def rounded(function: str, x: Value) -> Value:
    """By "floor", "ceil", "trunc" or "round". Integers stay as they are."""
    return ops.elementwise(function, x) if x.dtype in FLOATS else x


def round_away(x: Value) -> Value:
    """Halves go away from zero."""
    whole = ops.elementwise("trunc", x)
    return ops.select(abs(x - whole) >= 0.5, whole + sign(x), whole)


def sign(x: Value) -> Value:
    """Zeros and NaN stay as they are."""
    return ops.select(x > 0, 1, ops.select(x < 0, ops.constant(-1, x.dtype), x))


def checked_divisor(b: Value) -> Value:
    """The call fails if an integer among them is zero."""
    return b if b.dtype in FLOATS else ops.CheckDivisor()(b)


def fmod(a: Value, b: Value) -> Value:
    """C's remainder, which has the sign of a."""
    return ops.elementwise("remainder", a, checked_divisor(b))


def remainder(a: Value, b: Value) -> Value:
    """Python's `a % b`, which has the sign of b."""
    rest = fmod(a, b)
    return ops.select(_was_rounded_up(rest, b), rest + b, rest)


def floor_divide(a: Value, b: Value) -> Value:
    """Python's `a // b`."""
    rest = fmod(a, b)
    quotient = (a - rest) / b - ops.cast(_was_rounded_up(rest, b), a.dtype)
    if a.dtype not in FLOATS:
        return quotient
    return ops.select(b.equals(0), a / b, ops.elementwise("round", quotient))


def _was_rounded_up(rest: Value, b: Value) -> Value:
    """Where truncating a quotient has not rounded it down."""
    return rest.differs(0) & (rest < 0).differs(b < 0)


def hypot(a: Value, b: Value) -> Value:
    """Scaled by the longer side, so that no square overflows."""
    longer, shorter = abs(a).maximum(abs(b)), abs(a).minimum(abs(b))
    ratio = ops.select(longer.equals(shorter), 1, shorter / longer)
    is_endless = is_infinite(a) | is_infinite(b)  # even beside NaN, as in C
    return ops.select(is_endless, math.inf, longer * ops.sqrt(1 + ratio * ratio))


def gcd(a: Value, b: Value) -> Value:
    """Euclid's algorithm, for as many steps as the worst pair of that type takes."""
    for _ in range(math.ceil(8 * a.dtype.itemsize / math.log2(_GOLDEN_RATIO)) + 1):
        a, b = ops.select(b.equals(0), a, b), ops.elementwise("remainder", a, b)
        b = ops.select(a.equals(b), 0, b)  # a division by zero leaves the dividend
    return abs(a)


def next_after(a: Value, b: Value) -> Value:
    """The neighbour of a in the direction of b. Both are in the type that they are stored in."""
    integer = np.dtype(f"i{a.dtype.itemsize}")
    bits, start, goal = ops.Bitcast(a.dtype, integer)(a), ops.widen(a), ops.widen(b)
    least = ops.select(goal > 0, 1, ops.constant(np.iinfo(integer).min + 1, integer))
    outwards = (goal > start).equals(start > 0)
    bits = ops.select(start.equals(0), least, ops.select(outwards, bits + 1, bits - 1))
    neighbour = ops.Bitcast(integer, a.dtype)(bits)
    return ops.select(is_nan(start), a, ops.select(start.equals(goal) | is_nan(goal), b, neighbour))


def clip(x: Value, low: Value, high: Value) -> Value:
    return x.maximum(low).minimum(high)


def is_nan(x: Value) -> Value:
    return x.differs(x)


def is_infinite(x: Value) -> Value:
    return abs(x).equals(math.inf) if x.dtype in FLOATS else is_nan(x)


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf if x.dtype in FLOATS else x.equals(x)


def relu(x: Value) -> Value:
    return x.maximum(0)


def leaky_relu(x: Value, slope: Value | float) -> Value:
    return ops.select(x > 0, x, x * slope)


def elu(x: Value, alpha: Value, exponent: Value) -> Value:
    """x where that is positive, and alpha * (exp(exponent) - 1) elsewhere."""
    return ops.select(x > 0, x, alpha * ops.elementwise("expm1", exponent))


def gelu(x: Value, approximate: bool) -> Value:
    return ops.Activation("gelu_tanh" if approximate else "gelu")(x)


def softplus(x: Value) -> Value:
    return x.maximum(0) + ops.elementwise("log1p", ops.exp(-abs(x)))


def mish(x: Value) -> Value:
    return x * ops.tanh(softplus(x))


def hard_sigmoid(x: Value) -> Value:
    return (x + 3).maximum(0).minimum(6) / 6


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x)

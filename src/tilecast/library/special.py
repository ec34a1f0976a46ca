"""Special functions. They compute in float64, where cancellation costs a float32 result nothing."""

import math
from collections.abc import Sequence

from numpy.polynomial import Polynomial

from tilecast.ir import ops
from tilecast.ir.dtypes import F64
from tilecast.ir.graph import Value

MOST_DERIVATIVES = 20  # of `polygamma`, beyond which its series needs a longer shift

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_SHIFT = 12  # from here on, Stirling's series with those numbers is as good as exact
_BESSEL_FAR = 20  # from here on, the asymptotic series of the Bessel functions is
_BESSEL_TERMS_NEAR, _BESSEL_TERMS_FAR = 36, 20


def cbrt(x: Value) -> Value:
    root = ops.elementwise("power", abs(ops.cast(x, F64)), 1 / 3)
    return ops.cast(ops.select(x < 0, -root, root), x.dtype)


def log_gamma(x: Value) -> Value:
    """log |Gamma(x)|. Below zero it is reflected."""
    wide = ops.cast(x, F64)
    positive = ops.select(wide < 0, 1 - wide, wide)
    is_near = positive < _SHIFT
    far = ops.select(is_near, positive + _SHIFT, positive)
    skipped = math.prod((positive + step for step in range(1, _SHIFT)), start=positive)
    terms = [number / (k * (k - 1)) for k, number in _BERNOULLI.items()]
    stirling = (far - 0.5) * (ops.log(far) - 1) + (math.log(2 * math.pi) - 1) / 2
    result = stirling + _series(1 / (far * far), terms) / far
    result -= ops.select(is_near, ops.log(skipped), 0)
    result = ops.select(positive.equals(1) | positive.equals(2), 0, result)
    sine = abs(ops.elementwise("sin", _half_turns(wide)))
    result = ops.select(wide < 0, ops.log(math.pi / sine) - result, result)
    return ops.cast(ops.select(abs(wide).equals(math.inf), math.inf, result), x.dtype)


def polygamma(x: Value, order: int) -> Value:
    """The derivative of that order of the digamma function, which is itself of order 0."""
    wide, sign = ops.cast(x, F64), (-1) ** order
    positive = ops.select(wide < 0, 1 - wide, wide)
    far = positive + _SHIFT
    terms = [number * math.perm(k + order - 1, order) / k for k, number in _BERNOULLI.items()]
    tail = math.factorial(order) / (2 * far) + _series(1 / (far * far), terms) / (far * far)
    first = math.factorial(order - 1) if order else -ops.log(far)
    total = (first + tail) * _inverse_power(far, order)
    for step in reversed(range(_SHIFT)):
        total += float(math.factorial(order)) * _inverse_power(positive + step, order + 1)
    cotangent = 1 / ops.elementwise("tan", _half_turns(wide))
    reflected = -total - _series(cotangent, _cotangent_derivative(order)) * math.pi ** (order + 1)
    if order == 0:  # its poles have no one sign
        reflected = ops.select(_half_turns(wide).equals(0), math.nan, reflected)
    return ops.cast(ops.select(wide < 0, reflected, -sign * total), x.dtype)


def inverse_erf(x: Value) -> Value:
    """Halley's method, from Winitzki's estimate, which is within 0.2%."""
    size, shape = abs(ops.cast(x, F64)), 0.147
    logarithm = ops.elementwise("log1p", -size * size)
    middle = 2 / (math.pi * shape) + logarithm / 2
    root = ops.sqrt(-logarithm / shape / (ops.sqrt(middle * middle - logarithm / shape) + middle))
    for _ in range(3):
        # Near 1, only the complement has digits left.
        error = ops.select(
            size < 0.5, ops.erf(root) - size, 1 - size - ops.elementwise("erfc", root)
        )
        root -= error / (2 / math.sqrt(math.pi) * ops.exp(-root * root) + root * error)
    root = ops.select(size.equals(1), math.inf, root)
    return ops.cast(ops.select(x < 0, -root, root), x.dtype)


def bessel_i(x: Value, order: int) -> Value:
    """The modified Bessel function of the first kind, of order 0 or 1."""
    size = abs(ops.cast(x, F64))
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_BESSEL_TERMS_NEAR)]
    near = _series(size * size / 4, terms) * (size / 2 if order else 1)
    terms = [1.0]
    for k in range(1, _BESSEL_TERMS_FAR):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    bounded = size.minimum(1000)  # past overflow, and short of inf / inf
    half = ops.exp(bounded / 2)
    far = half * ops.rsqrt(2 * math.pi * bounded) * _series(1 / bounded, terms) * half
    result = ops.select(size < _BESSEL_FAR, near, far)
    return ops.cast(ops.select(x < 0, -result, result) if order else result, x.dtype)


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial whose constant term comes first."""
    total = ops.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _inverse_power(x: Value, exponent: int) -> Value:
    return math.prod([1 / x] * exponent, start=ops.constant(1, x.dtype))


def _half_turns(x: Value) -> Value:
    """pi * x, less the nearest multiple of pi, which is taken off exactly."""
    return math.pi * (x - ops.elementwise("round", x))


def _cotangent_derivative(order: int) -> list[float]:
    """As a polynomial in the cotangent, whose own derivative is -(1 + cot^2)."""
    derivative = Polynomial([0.0, 1.0])
    for _ in range(order):
        derivative = derivative.deriv() * Polynomial([-1.0, 0.0, -1.0])
    return [float(number.real) for number in derivative.coef]

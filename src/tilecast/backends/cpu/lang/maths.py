"""The IR's elementwise functions on vectors, defined for every input.

The float32 polynomials are minimax fits on the stated ranges, good to three units in the last
place. What is rare in models, and all of float64, goes to the C library one lane at a time.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tilecast.backends.cpu.lang import halves
from tilecast.backends.cpu.lang.code import Variable
from tilecast.backends.cpu.lang.vec import Vec, call, fma, intrinsic, select, unify
from tilecast.ir import dtypes
from tilecast.ir.dtypes import BF16, F16, F32, F64, I32, INTEGERS, U16, DType
from tilecast.ir.ops.pointwise import FUNCTIONS

_LN2_HIGH = 355 / 512  # so short that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
ROUNDER = 1.5 * 2**23  # adding this rounds to an integer, and leaves that in the low bits

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2
_EXP = (0.499999935, 0.166665206, 0.0416683871, 0.00836871664, 0.00138146682)
# erf(x) / x in x^2, for |x| <= 0.85
_ERF = (1.12837916, -0.376125767, 0.112827701, -0.0268045703, 0.00505427061, -0.000633261157)
# log(1 - erf(x)) for 0.85 <= x <= 4
_LOG_ERFC = (
    -0.000322814478,
    -1.12704647,
    -0.63843832,
    -0.102636374,
    0.0214993327,
    -0.00283211187,
    0.000171221263,
)
# log2 of the normal distribution's tail beyond x, for 0 <= x <= 5.75. The error that is least is
# that of the tail itself, times x from 1 on: 8e-8.
_LOG_TAIL = (
    *(-1, -1.15111289, -0.459124326, -0.0527892447),
    *(0.00752553671, -0.000510036367, -2.69941707e-05, 5.42647169e-06),
)
# 2^r for |r| <= 1/2
_EXP2 = (1, 0.693146978, 0.24022242, 0.0555073376, 0.00967151798, 0.00132647423)
# (tanh(x) / x - 1) / x^2 in x^2, for |x| <= 0.6
_TANH = (-0.333332993, 0.133319582, -0.053786683, 0.0208053825, -0.00590586586)
# 2 * (atanh(s) / s - 1) / s^2 in s^2, for |s| <= 0.172
_ATANH = (0.666667765, 0.39977527, 0.298721554)
# (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2 in r^2, for |r| <= pi / 4: Taylor's series
_SIN = (-1 / 6, 1 / 120, -1 / 5040, 1 / 362880)
_COS = (-1 / 2, 1 / 24, -1 / 720, 1 / 40320, -1 / 3628800)
_QUARTER_TURN_HIGH = round(math.pi * 2**30) / 2**31  # its product with a count of them is exact
_QUARTER_TURN_LOW = math.cos(_QUARTER_TURN_HIGH)  # the sine of the rest, which is that to 1e-30
_WIDEST_ANGLE = 2.0**20


def apply(function: str, *operands: Vec) -> Vec:
    dtype = operands[0].dtype
    if dtype == F32 and function in _FLOAT32:
        return _FLOAT32[function](*operands)
    if dtype in INTEGERS and function in _GUARDED:
        return _GUARDED[function](*operands)
    if function in _OTHERS:
        return _OTHERS[function](*operands)
    if FUNCTIONS[function].is_in_c:
        return _from_c_library(function, *operands)
    return Vec.combine(function, *operands)


def cast(x: Vec, dtype: DType) -> Vec:
    if dtype in (F16, BF16):
        return halves.decode(halves.encode(x.to(F32), dtype), dtype)
    if x.dtype.kind != "f" or dtype not in INTEGERS:
        return x.to(dtype)
    low, high = dtypes.extremes(dtype)
    if dtype.itemsize < 4:  # both ends are exact as floats, so it can be clamped as one
        x = select(x.equals(x), x, 0) if low else x
        x = select(x > low, x, low)
        return select(x < high, x, high).to(I32).to(dtype)
    inside = select((x > low) & (x < high), x, 0).to(dtype)
    return select(x >= high, high, select(x <= low, low, inside))


def bitcast(x: Vec, source: DType, dtype: DType) -> Vec:
    bits = halves.encode(x, source) if source in (F16, BF16) else x
    return halves.decode(bits.bits_as(U16), dtype) if dtype in (F16, BF16) else bits.bits_as(dtype)


def exp(x: Vec) -> Vec:
    mantissa, exponent = _exp_parts(x.maximum(-104).minimum(89))
    half = exponent >> 1  # two factors, since 2^exponent alone may be out of range
    return mantissa * _power_of_two(half) * _power_of_two(exponent - half)


def exp_of_negative(x: Vec) -> Vec:
    """For x <= 0. Gives zero in place of a subnormal result, which some CPUs multiply slowly."""
    return select(x < -87, 0, _exp_in_range(x))


def log(x: Vec) -> Vec:
    doublings, rest = _log_parts(x)
    return _in_domain_of_log(x, fma(doublings, _LN2_HIGH, fma(doublings, _LN2_LOW, rest)))


def log_in_base(base: int, x: Vec) -> Vec:
    """Exact at the powers of the base, whose logarithms are often rounded down or up."""
    doublings, rest = (it.to(F64) for it in _log_parts(x))
    return _in_domain_of_log(
        x, fma(doublings, math.log(2, base), rest * (1 / math.log(base))).to(F32)
    )


def erf(x: Vec) -> Vec:
    size = abs(x)
    far = 1 - _exp_in_range(_polynomial(size.minimum(4), _LOG_ERFC))  # exactly 1 from 4 on
    return select(size < 0.85, x * _polynomial(x * x, _ERF), intrinsic("copysign", far, x))


def gelu(x: Vec) -> Vec:
    """From the normal tail, which takes half the work of `erf` and is as close."""
    size = abs(x)
    exponent = _polynomial(size, _LOG_TAIL)
    shifted = exponent + ROUNDER
    mantissa = _polynomial(exponent - (shifted - ROUNDER), _EXP2)
    tail = (mantissa.bits_as(I32) + (shifted.bits_as(I32) << 23)).bits_as(F32)
    tail = select(size < 5.75, tail, 0)
    return x * select(x < 0, tail, 1 - tail)


def tanh(x: Vec) -> Vec:
    size = abs(x)
    far = 1 - 2 / (_exp_in_range(2 * size.minimum(10)) + 1)  # exactly 1 from 10 on
    near = fma(size * x * x, _polynomial(x * x, _TANH), size)
    return intrinsic("copysign", select(size < 0.6, near, far), x)


def sine(function: str, x: Vec) -> Vec:
    """Either "sin" or "cos". Quarter turns are taken off in float64."""
    is_wide = abs(x) > _WIDEST_ANGLE
    angle = select(is_wide, 0, x)
    shifted = fma(angle, 2 / math.pi, ROUNDER)
    turns, quadrant = (shifted - ROUNDER).to(F64), shifted.bits_as(I32) + int(function == "cos")
    r = fma(turns, -_QUARTER_TURN_LOW, fma(turns, -_QUARTER_TURN_HIGH, angle.to(F64))).to(F32)
    odd, even = fma(r * r * r, _polynomial(r * r, _SIN), r), _polynomial(r * r, (1, *_COS))
    size = select((quadrant & 1).equals(0), select(x.equals(0), x, odd), even)
    near = (size.bits_as(I32) ^ ((quadrant & 2) << 30)).bits_as(F32)

    result = Variable(near)
    with x.builder.when(is_wide.any().raw, likely=False):
        result.value = select(is_wide, _from_c_library(function, x), near)
    return result.value


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def _exp_parts(x: Vec) -> tuple[Vec, Vec]:
    """(m, n) such that exp(x) = m * 2^n."""
    shifted = fma(x, 1 / math.log(2), ROUNDER)
    n = shifted - ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return _polynomial(r, (1, 1, *_EXP)), shifted.bits_as(I32) - 0x4B400000


def _exp_in_range(x: Vec) -> Vec:
    """For |x| <= 87, and NaN."""
    mantissa, exponent = _exp_parts(x)
    return mantissa * _power_of_two(exponent)


def _log_parts(x: Vec) -> tuple[Vec, Vec]:
    """(n, r) such that log(x) = n * log(2) + r."""
    tiny = x < 2.0**-126
    bits = select(tiny, x * 2.0**24, x).bits_as(I32)
    exponent = (bits - 0x3F3504F3) >> 23  # leaves a mantissa from sqrt(1/2) to sqrt(2)
    excess = (bits - (exponent << 23)).bits_as(F32) - 1
    s = excess / (excess + 2)
    log_mantissa = fma(-s, fma(-s * s, _polynomial(s * s, _ATANH), excess), excess)
    return select(tiny, exponent - 24, exponent).to(F32), log_mantissa


def _in_domain_of_log(x: Vec, result: Vec) -> Vec:
    result = select(x < math.inf, result, x)
    return select(x.equals(0), -math.inf, select(x < 0, math.nan, result))


def _power_of_two(exponent: Vec) -> Vec:
    return ((exponent + 127) << 23).bits_as(F32)


def _from_c_library(name: str, *operands: Vec) -> Vec:
    vectors = unify(*operands)
    result = vectors[0]
    name += "f" if result.dtype == F32 else ""
    for lane in range(result.lanes):
        arguments = [vector.lane(lane) for vector in vectors]
        result = result.with_lane(lane, call(name, arguments[0], *arguments))
    return result


def _safe_divisor(b: Vec) -> Vec:
    """The CPU traps on a zero divisor, and on the least integer divided by -1."""
    traps = b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)
    return select(traps, 1, b)


def _divide(a: Vec, b: Vec) -> Vec:
    quotient = a / _safe_divisor(b)
    if b.dtype.kind == "i":
        quotient = select(b.equals(-1), -a, quotient)
    return select(b.equals(0), -1, quotient)


def _remainder(a: Vec, b: Vec) -> Vec:
    return select(b.equals(0), a, Vec.combine("remainder", a, _safe_divisor(b)))


def _shift(function: str, a: Vec, b: Vec) -> Vec:
    """Shifting by the width or more, or by a negative amount, shifts every bit out."""
    top = 8 * a.dtype.itemsize - 1
    emptied = a >> top if function == "shift_right" and a.dtype.kind == "i" else 0
    return select((b < 0) | (b > top), emptied, Vec.combine(function, a, b & top))


_FLOAT32: dict[str, Callable[..., Vec]] = {
    "exp": exp,
    "log": log,
    "log2": partial(log_in_base, 2),
    "log10": partial(log_in_base, 10),
    "erf": erf,
    "gelu": gelu,
    "tanh": tanh,
    "sin": partial(sine, "sin"),
    "cos": partial(sine, "cos"),
}
_GUARDED: dict[str, Callable[..., Vec]] = {
    "divide": _divide,
    "remainder": _remainder,
    "shift_left": partial(_shift, "shift_left"),
    "shift_right": partial(_shift, "shift_right"),
}
_OTHERS: dict[str, Callable[..., Vec]] = {
    "copy": lambda x: x,
    "rsqrt": lambda x: 1 / intrinsic("sqrt", x),
    "round": partial(intrinsic, "rint"),
    "power": partial(_from_c_library, "pow"),
    **{name: partial(intrinsic, name) for name in ("sqrt", "floor", "ceil", "trunc")},
}

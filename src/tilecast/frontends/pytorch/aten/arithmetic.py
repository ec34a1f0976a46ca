"""Elementwise ops."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tilecast.frontends.powers import raised
from tilecast.frontends.pytorch.aten.operands import common_type, converted, promoted
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS
from tilecast.ir.graph import TensorType, Value


def _function(name: str) -> Callable[..., Value]:
    return partial(ops.elementwise, name)


def _rounding(name: str) -> Callable[[Value], Value]:
    return lambda x: ops.elementwise(name, x) if x.dtype in FLOATS else x


def _multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype == BOOL else a * b


def _divisor(b: Value) -> Value:
    return b if b.dtype in FLOATS else ops.CheckDivisor()(b)


def _fmod(a: Value, b: Value) -> Value:
    return ops.elementwise("remainder", a, _divisor(b))


def _rounded_up(rest: Value, b: Value) -> Value:
    """Where truncating a quotient has not rounded it down."""
    return rest.differs(0) & (rest < 0).differs(b < 0)


def _remainder(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    return ops.select(_rounded_up(rest, b), rest + b, rest)


def _floor_divide(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    quotient = (a - rest) / b - ops.cast(_rounded_up(rest, b), a.dtype)
    if a.dtype not in FLOATS:
        return quotient
    return ops.select(b.equals(0), a / b, ops.elementwise("round", quotient))


def _sign(x: Value) -> Value:
    return x if x.dtype == BOOL else ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)


def _unless_nan(x: Value, other: Value) -> Value:
    return ops.select(x.differs(x), other, x)


def _hypotenuse(a: Value, b: Value) -> Value:
    """Scaled by the longer side, so that no square overflows."""
    longer, shorter = abs(a).maximum(abs(b)), abs(a).minimum(abs(b))
    ratio = ops.select(longer.equals(shorter), 1, shorter / longer)
    return longer * ops.sqrt(1 + ratio * ratio)


def _hard_sigmoid(x: Value) -> Value:
    return (x + 3).maximum(0).minimum(6) / 6


def _softplus(x: Value) -> Value:
    return x.maximum(0) + ops.elementwise("log1p", ops.exp(-abs(x)))


_SAME_NAME = "abs atan2 cos erf exp expm1 log log1p maximum minimum rsqrt sin sqrt tanh"
_SAME_NAME += " acos acosh asin asinh atan atanh cosh erfc log2 log10 sinh tan"
# Each takes its operands in the result's type.
_FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: _function(name) for name in _SAME_NAME.split()},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
    "round.default": _rounding("round"),
    "neg": _function("negate"),
    "max.other": _function("maximum"),
    "min.other": _function("minimum"),
    "clamp_min": _function("maximum"),
    "clamp_max": _function("minimum"),
    "bitwise_not": _function("not"),
    **{f"bitwise_{name}": _function(name) for name in ("and", "or", "xor")},
    **{f"__{name}__": _function(name) for name in ("and", "or", "xor")},
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], _function("shift_left")),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], _function("shift_right")),
    "mul": _multiply,
    "fmod": _fmod,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "sign": _sign,
    "fmax": lambda a, b: _unless_nan(a, b).maximum(_unless_nan(b, a)),
    "fmin": lambda a, b: _unless_nan(a, b).minimum(_unless_nan(b, a)),
    "hypot": _hypotenuse,
    "sigmoid": ops.Activation("sigmoid"),
    "silu": ops.Activation("silu"),
    "relu": lambda x: x.maximum(0),
    "relu6": lambda x: x.maximum(0).minimum(6),
    "hardtanh": lambda x, low, high: x.maximum(low).minimum(high),
    "elu": lambda x, alpha, scale, input_scale: (
        scale * ops.select(x > 0, x, alpha * ops.elementwise("expm1", x * input_scale))
    ),
    "leaky_relu": lambda x, slope: ops.select(x > 0, x, x * slope),
    "celu": lambda x, alpha: ops.select(x > 0, x, alpha * ops.elementwise("expm1", x / alpha)),
    "threshold": lambda x, limit, fill: ops.select(x <= limit, fill, x),
    "hardsigmoid": _hard_sigmoid,
    "hardswish": lambda x: x * _hard_sigmoid(x),
    "softplus": lambda x, beta, limit: ops.select(x * beta > limit, x, _softplus(x * beta) / beta),
    "mish": lambda x: x * ops.tanh(_softplus(x)),
    "log_sigmoid": lambda x: -_softplus(-x),
    "exp2": lambda x: ops.elementwise("power", 2, x),
}
_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": Value.equals,
    "ne": Value.differs,
    "lt": Value.__lt__,
    "le": Value.__le__,
    "gt": Value.__gt__,
    "ge": Value.__ge__,
}


def _apply(formula: Callable[..., Value], out: TensorType, *operands: Any) -> Value:
    return formula(*promoted(out, *operands))


def _compare(test: Callable[[Value, Value], Value], out: TensorType, a: Any, b: Any) -> Value:
    dtype = common_type(a, b)
    return test(converted(a, dtype, out.shape), converted(b, dtype, out.shape))


def _logical(function: str, out: TensorType, *operands: Value) -> Value:
    """In place, the result keeps the type of the first operand."""
    return ops.elementwise(function, *(converted(it, BOOL, out.shape) for it in operands))


for _name, _formula in _FORMULAS.items():
    translates(_name)(partial(_apply, _formula))
for _name, _test in _COMPARISONS.items():
    translates(_name)(partial(_compare, _test))
for _name in ("not", "and", "or", "xor"):
    translates(f"logical_{_name}")(partial(_logical, _name))


@translates("add")
def add(out: TensorType, a: Any, b: Any, alpha: Any = 1) -> Value:
    x, y, factor = promoted(out, a, b, alpha)
    return x | (y & factor) if out.dtype == BOOL else x + y * factor


@translates("sub")
def subtract(out: TensorType, a: Any, b: Any, alpha: Any = 1) -> Value:
    x, y, factor = promoted(out, a, b, alpha)
    return x - y * factor


@translates("rsub")
def subtract_from(out: TensorType, a: Any, b: Any, alpha: Any = 1) -> Value:
    return subtract(out, b, a, alpha)


@translates("div", "true_divide")
def divide(out: TensorType, a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    x, y = promoted(out, a, b)
    if rounding_mode == "floor":
        return _floor_divide(x, y)
    quotient = x / _divisor(y)
    return _rounding("trunc")(quotient) if rounding_mode else quotient


@translates("pow")
def power(out: TensorType, base: Any, exponent: Any) -> Value:
    x, y = promoted(out, base, exponent)
    known = exponent if isinstance(exponent, int | float) else None
    if known == 0:
        return ops.broadcast(ops.constant(1, out.dtype), out.shape)
    if known in (0.5, -0.5):
        return ops.sqrt(x) if exponent > 0 else ops.rsqrt(x)
    return raised(x, y, known)


@translates("clamp", "clip")
def clamp(out: TensorType, x: Value, low: Any, high: Any) -> Value:
    (x,) = promoted(out, x)
    x = x if low is None else x.maximum(*promoted(out, low))
    return x if high is None else x.minimum(*promoted(out, high))


@translates("round.decimals")
def round_to_decimals(out: TensorType, x: Value, decimals: int) -> Value:
    x, unit = promoted(out, x, 10.0 ** abs(decimals))
    rounded = _rounding("round")
    return rounded(x * unit) / unit if decimals >= 0 else rounded(x / unit) * unit


@translates("gelu")
def gelu(out: TensorType, x: Value, approximate: str) -> Value:
    return ops.Activation("gelu_tanh" if approximate == "tanh" else "gelu")(x)


@translates("where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther")
def where(out: TensorType, condition: Value, a: Any, b: Any) -> Value:
    choices = (converted(it, out.dtype, out.shape) for it in (a, b))
    return ops.select(converted(condition, BOOL, out.shape), *choices)


@translates("masked_fill")
def masked_fill(out: TensorType, x: Value, mask: Value, fill: Any) -> Value:
    return where(out, mask, fill, x)


@translates("isnan")
def is_nan(out: TensorType, x: Value) -> Value:
    return x.differs(x)


@translates("isinf")
def is_infinite(out: TensorType, x: Value) -> Value:
    return abs(x).equals(math.inf) if x.dtype in FLOATS else x.differs(x)


@translates("isfinite")
def is_finite(out: TensorType, x: Value) -> Value:
    return abs(x) < math.inf if x.dtype in FLOATS else x.equals(x)

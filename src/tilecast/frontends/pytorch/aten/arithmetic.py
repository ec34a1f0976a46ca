"""Elementwise ops."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tilecast.frontends.pytorch.aten.operands import common_type, converted, promoted
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL
from tilecast.ir.graph import TensorType, Value
from tilecast.library import elementwise
from tilecast.library.elementwise import softplus
from tilecast.library.powers import raised


def _function(name: str) -> Callable[..., Value]:
    return partial(ops.elementwise, name)


def _rounding(name: str) -> Callable[[Value], Value]:
    return partial(elementwise.rounded, name)


def _sign(x: Value) -> Value:
    """Unlike the library's, it gives 0 for NaN."""
    return x if x.dtype == BOOL else ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)


def _unless_nan(x: Value, other: Value) -> Value:
    return ops.select(x.differs(x), other, x)


_SAME_NAME = "abs atan2 cos erf exp expm1 log log1p maximum minimum rsqrt sin sqrt tanh"
_SAME_NAME += " acos acosh asin asinh atan atanh cosh erfc log2 log10 sinh tan"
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
    "mul": elementwise.multiply,
    "fmod": elementwise.fmod,
    "remainder": elementwise.remainder,
    "floor_divide": elementwise.floor_divide,
    "reciprocal": elementwise.reciprocal,
    "square": elementwise.square,
    "sign": _sign,
    "fmax": lambda a, b: _unless_nan(a, b).maximum(_unless_nan(b, a)),
    "fmin": lambda a, b: _unless_nan(a, b).minimum(_unless_nan(b, a)),
    "hypot": elementwise.hypot,
    "sigmoid": elementwise.sigmoid,
    "silu": elementwise.silu,
    "relu": elementwise.relu,
    "relu6": lambda x: x.maximum(0).minimum(6),
    "hardtanh": elementwise.clip,
    "elu": lambda x, alpha, scale, rate: scale * elementwise.elu(x, alpha, x * rate),
    "celu": lambda x, alpha: elementwise.elu(x, alpha, x / alpha),
    "leaky_relu": elementwise.leaky_relu,
    "threshold": lambda x, limit, fill: ops.select(x <= limit, fill, x),
    "hardsigmoid": elementwise.hard_sigmoid,
    "hardswish": elementwise.hard_swish,
    "softplus": lambda x, beta, limit: ops.select(x * beta > limit, x, softplus(x * beta) / beta),
    "mish": elementwise.mish,
    "log_sigmoid": lambda x: -softplus(-x),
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


def formula(name: str, function: Callable[..., Value]) -> None:
    """Translate an op by a function that takes all of its arguments in the result's type."""
    translates(name)(lambda out, *operands: function(*promoted(out, *operands)))


def _compare(test: Callable[[Value, Value], Value], out: TensorType, a: Any, b: Any) -> Value:
    dtype = common_type(a, b)
    return test(converted(a, dtype, out.shape), converted(b, dtype, out.shape))


def _logical(function: str, out: TensorType, *operands: Value) -> Value:
    """In place, the result keeps the type of the first operand."""
    return ops.elementwise(function, *(converted(operand, BOOL, out.shape) for operand in operands))


for _name, _formula in _FORMULAS.items():
    formula(_name, _formula)
for _name, _test in _COMPARISONS.items():
    translates(_name)(partial(_compare, _test))
for _name in ("not", "and", "or", "xor"):
    translates(f"logical_{_name}")(partial(_logical, _name))


@translates("add")
def add(out: TensorType, a: Any, b: Any, alpha: Any = 1) -> Value:
    x, y, factor = promoted(out, a, b, alpha)
    return elementwise.add(x, elementwise.multiply(y, factor))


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
        return elementwise.floor_divide(x, y)
    quotient = x / elementwise.checked_divisor(y)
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
    return elementwise.gelu(x, approximate == "tanh")


@translates("where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther")
def where(out: TensorType, condition: Value, a: Any, b: Any) -> Value:
    choices = (converted(it, out.dtype, out.shape) for it in (a, b))
    return ops.select(converted(condition, BOOL, out.shape), *choices)


@translates("masked_fill")
def masked_fill(out: TensorType, x: Value, mask: Value, fill: Any) -> Value:
    return where(out, mask, fill, x)


translates("isnan")(lambda out, x: elementwise.is_nan(x))
translates("isinf")(lambda out, x: elementwise.is_infinite(x))
translates("isfinite")(lambda out, x: elementwise.is_finite(x))

"""Ops on single elements."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from tilecast.frontends.onnx.constants import filled
from tilecast.frontends.onnx.tensors import dtype_of
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, F64, FLOATS, I64, U8
from tilecast.ir.graph import Value
from tilecast.ir.ops.views import viewed
from tilecast.library import elementwise
from tilecast.library.powers import raised


def formula(name: str, function: Callable[..., Value]) -> None:
    """Translate an op that has no attributes, and whose operands broadcast."""
    translates(name)(lambda op, *operands: function(*op.shapes.aligned(*operands)))


def _of_all(function: str) -> Callable[..., Value]:
    return lambda *operands: reduce(partial(ops.elementwise, function), operands)


_SAME_NAMES = "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Not Sin Sinh"
_FUNCTIONS = {name: name.lower() for name in f"{_SAME_NAMES} Sqrt Tan Tanh And Or Xor".split()} | {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Neg": "negate",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "BitwiseNot": "not",
}
for _name, _function in _FUNCTIONS.items():
    formula(_name, partial(ops.elementwise, _function))
for _name in "Floor", "Ceil", "Round":
    formula(_name, partial(elementwise.rounded, _name.lower()))
formula("Greater", operator.gt)
formula("GreaterOrEqual", operator.ge)
formula("Div", lambda a, b: a / elementwise.checked_divisor(b))
formula("Reciprocal", elementwise.reciprocal)
formula("Sign", elementwise.sign)
formula("IsNaN", elementwise.is_nan)
formula("Where", ops.select)
formula("Max", _of_all("maximum"))
formula("Min", _of_all("minimum"))
formula("Sum", _of_all("add"))
formula("Mean", lambda *operands: _of_all("add")(*operands) / len(operands))

_POWERS: dict[float, Callable[[Value], Value]] = {
    0.5: ops.sqrt,
    -0.5: ops.rsqrt,
    -1: elementwise.reciprocal,
}


@translates("Pow")
def power(op: OnnxOp, x: Value, exponent: Value) -> Value:
    x, exponent = op.shapes.aligned(x, exponent)
    shape, source = ops.broadcast_shapes(x.shape, exponent.shape), viewed(exponent).op
    known = source.value if isinstance(source, ops.Constant) else None
    if x.dtype in FLOATS and known in _POWERS:
        return ops.broadcast(_POWERS[known](x), shape)
    if x.dtype in FLOATS:
        base = ops.widen(x)
    else:
        base = ops.cast(x, F64 if exponent.dtype in FLOATS else I64)
    result = raised(base, ops.cast(exponent, base.dtype), known)
    return ops.broadcast(ops.cast(result, x.dtype), shape)


@translates("Mod")
def modulo(op: OnnxOp, a: Value, b: Value) -> Value:
    return (elementwise.fmod if op["fmod"] else elementwise.remainder)(*op.shapes.aligned(a, b))


@translates("BitShift")
def shift(op: OnnxOp, x: Value, count: Value) -> Value:
    x, count = op.shapes.aligned(x, count)
    bits = 8 * x.dtype.itemsize
    is_inside = (count >= 0) & (count < bits)
    if op.choice("direction", "LEFT", "RIGHT") == "LEFT":
        return ops.select(is_inside, x << count, 0)
    return ops.select(is_inside, x >> count, -ops.cast(x < 0, x.dtype))


@translates("IsInf")
def is_infinite(op: OnnxOp, x: Value) -> Value:
    wanted = [sign for sign, side in [(1, "positive"), (-1, "negative")] if op[f"detect_{side}"]]
    tests = (x.equals(sign * math.inf) for sign in wanted)
    return reduce(operator.or_, tests, filled(False, BOOL, x.shape))


@translates("Clip")
def clip(op: OnnxOp, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    for function, bound in ("maximum", low or op.get("min")), ("minimum", high or op.get("max")):
        if bound is not None:
            x = ops.elementwise(function, x, ops.reshape(ops.as_value(bound, x.dtype), ()))
    return x


@translates("Cast")
def cast(op: OnnxOp, x: Value) -> Value:
    return ops.cast(x, dtype_of(op["to"]))


@translates("CastLike")
def cast_like(op: OnnxOp, x: Value, like: Value) -> Value:
    return ops.cast(x, like.dtype)


@translates("BitCast")
def bit_cast(op: OnnxOp, x: Value) -> Value:
    x, dtype = ops.cast(x, U8) if x.dtype == BOOL else x, dtype_of(op["to"])
    return ops.cast(ops.Bitcast(x.dtype, U8 if dtype == BOOL else dtype)(x), dtype)

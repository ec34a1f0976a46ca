"""Ops on single elements. Operands broadcast as in NumPy, and are never promoted."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tilecast.ir import dtypes
from tilecast.ir.dtypes import ALL, BITS, BOOL, F64, FLOATS, INTEGERS, NUMBERS, Array, DType, Number
from tilecast.ir.graph import Pointwise, TensorType, Value, require
from tilecast.ir.ops.sources import Iota, constant
from tilecast.ir.sizes import Expr, Shape, Size

ValueLike: TypeAlias = Value | Number | Expr


@dataclass(frozen=True)
class ScalarFunction:
    reference: Callable[..., Any]
    arity: int
    takes: frozenset[DType]
    compares: bool = False
    commutes: bool = False
    is_in_c: bool = False


def from_c(reference: Callable[..., Any], arity: int = 1) -> ScalarFunction:
    """A function of floats that back ends call by its name, in the C library or in libdevice."""

    def rounded_once(*operands: Array) -> Array:
        """As C nearly always is. NumPy's own float32 forms are often a bit off."""
        return reference(*(operand.astype(F64) for operand in operands)).astype(operands[0].dtype)

    return ScalarFunction(rounded_once, arity, FLOATS, is_in_c=True)


def _divide(a: Array, b: Array) -> Array:
    """Integers truncate, and division by zero sets every bit."""
    if a.dtype in FLOATS:
        return a / b
    quotient = (a - _remainder(a, b)) // np.where(b == 0, 1, b)
    return np.where(b == 0, ~a.dtype.type(0), quotient)


def _remainder(a: Array, b: Array) -> Array:
    """Has the sign of `a`. An integer divided by zero leaves itself."""
    return np.fmod(a, b) if a.dtype in FLOATS else np.where(b == 0, a, np.fmod(a, b))


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


FUNCTIONS = {
    "copy": ScalarFunction(np.copy, 1, ALL),
    "negate": ScalarFunction(np.negative, 1, NUMBERS),
    "abs": ScalarFunction(np.abs, 1, NUMBERS),
    "not": ScalarFunction(np.invert, 1, BITS),
    "floor": ScalarFunction(np.floor, 1, FLOATS),
    "ceil": ScalarFunction(np.ceil, 1, FLOATS),
    "trunc": ScalarFunction(np.trunc, 1, FLOATS),
    "round": ScalarFunction(np.rint, 1, FLOATS),
    "sqrt": ScalarFunction(np.sqrt, 1, FLOATS),
    "rsqrt": ScalarFunction(lambda x: 1 / np.sqrt(x), 1, FLOATS),
    "exp": from_c(np.exp),
    "expm1": from_c(np.expm1),
    "log": from_c(np.log),
    "log2": from_c(np.log2),
    "log10": from_c(np.log10),
    "log1p": from_c(np.log1p),
    "erf": from_c(partial(_each, math.erf)),
    "erfc": from_c(partial(_each, math.erfc)),
    "tanh": from_c(np.tanh),
    "sin": from_c(np.sin),
    "cos": from_c(np.cos),
    "tan": from_c(np.tan),
    "sinh": from_c(np.sinh),
    "cosh": from_c(np.cosh),
    "asin": from_c(np.arcsin),
    "acos": from_c(np.arccos),
    "atan": from_c(np.arctan),
    "asinh": from_c(np.arcsinh),
    "acosh": from_c(np.arccosh),
    "atanh": from_c(np.arctanh),
    "add": ScalarFunction(np.add, 2, NUMBERS, commutes=True),
    "subtract": ScalarFunction(np.subtract, 2, NUMBERS),
    "multiply": ScalarFunction(np.multiply, 2, NUMBERS, commutes=True),
    "divide": ScalarFunction(_divide, 2, NUMBERS),
    "remainder": ScalarFunction(_remainder, 2, NUMBERS),
    "power": ScalarFunction(np.power, 2, FLOATS),
    "atan2": from_c(np.arctan2, 2),
    "minimum": ScalarFunction(np.minimum, 2, ALL, commutes=True),
    "maximum": ScalarFunction(np.maximum, 2, ALL, commutes=True),
    "and": ScalarFunction(np.bitwise_and, 2, BITS, commutes=True),
    "or": ScalarFunction(np.bitwise_or, 2, BITS, commutes=True),
    "xor": ScalarFunction(np.bitwise_xor, 2, BITS, commutes=True),
    "shift_left": ScalarFunction(np.left_shift, 2, INTEGERS),
    "shift_right": ScalarFunction(np.right_shift, 2, INTEGERS),
    "equal": ScalarFunction(np.equal, 2, ALL, compares=True, commutes=True),
    "not_equal": ScalarFunction(np.not_equal, 2, ALL, compares=True, commutes=True),
    "less": ScalarFunction(np.less, 2, ALL, compares=True),
    "less_equal": ScalarFunction(np.less_equal, 2, ALL, compares=True),
}


@dataclass(frozen=True)
class Elementwise(Pointwise):
    """One row of `FUNCTIONS`."""

    function: str

    @property
    def name(self) -> str:
        return self.function

    def infer(self, *operands: TensorType) -> TensorType:
        rule, dtype = FUNCTIONS[self.function], operands[0].dtype
        fits = len(operands) == rule.arity and all(it.dtype == dtype for it in operands)
        if not fits or dtype not in rule.takes:
            require(False, f"{self.function} does not take {', '.join(map(str, operands))}")
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        return TensorType(BOOL if rule.compares else dtype, shape)

    def reference(self, *operands: Array) -> Array:
        return FUNCTIONS[self.function].reference(*operands)


@dataclass(frozen=True)
class Select(Pointwise):
    """The second operand where the first is true, and otherwise the third."""

    def infer(self, *operands: TensorType) -> TensorType:
        condition, a, b = operands
        require(condition.dtype == BOOL, f"a condition must be bool, not {condition.dtype}")
        require(a.dtype == b.dtype, f"cannot select between {a.dtype} and {b.dtype}")
        return TensorType(a.dtype, broadcast_shapes(condition.shape, a.shape, b.shape))

    def reference(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)


@dataclass(frozen=True)
class Cast(Pointwise):
    """Round exactly to `dtype`. Floats truncate and saturate to integers, and NaN gives 0."""

    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.dtype, operands[0].shape)

    def reference(self, x: Array) -> Array:
        if x.dtype not in FLOATS or self.dtype not in INTEGERS:
            return x.astype(self.dtype, copy=False)
        low, high = np.array(dtypes.extremes(self.dtype), self.dtype)
        wide = x.astype(np.float64)
        inside = np.where((wide > low) & (wide < high), wide, 0).astype(self.dtype)
        return np.where(wide >= high, high, np.where(wide <= low, low, inside))


@dataclass(frozen=True)
class Bitcast(Pointwise):
    """The bits of a `source`, read as a `dtype` of the same width."""

    source: DType
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        fits = {x.dtype, self.dtype} <= NUMBERS and x.dtype.itemsize == self.dtype.itemsize
        require(fits and x.dtype == self.source, f"cannot read the bits of {x} as {self.dtype}")
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array) -> Array:
        return x.astype(self.source).view(self.dtype)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                require(False, f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def as_value(operand: ValueLike, dtype: DType) -> Value:
    """A number or a size as a scalar of `dtype`. A value is left as it is."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Expr):
        return cast(Iota((), operand)(), dtype)
    return constant(operand, dtype)


def elementwise(function: str, *operands: ValueLike) -> Value:
    return Elementwise(function)(*_as_values(*operands))


def select(condition: Value, if_true: ValueLike, if_false: ValueLike) -> Value:
    return Select()(condition, *_as_values(if_true, if_false))


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else Cast(dtype)(x)


def widen(x: Value) -> Value:
    """16-bit floats as float32, for the inside of a composite."""
    return cast(x, dtypes.working_type(x.dtype))


def _as_values(*operands: ValueLike) -> list[Value]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
    return [as_value(operand, dtype) for operand in operands]


erf = partial(elementwise, "erf")
exp = partial(elementwise, "exp")
log = partial(elementwise, "log")
rsqrt = partial(elementwise, "rsqrt")
sqrt = partial(elementwise, "sqrt")
tanh = partial(elementwise, "tanh")

"""Ops on single elements."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from tilecast.frontends.builder.cells import Cell
from tilecast.frontends.builder.formats import checked_dtype
from tilecast.frontends.builder.vocabulary.definition import Term, floats, operation, truth, unify
from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS, I8
from tilecast.ir.graph import Value
from tilecast.library import elementwise

Converter: TypeAlias = Callable[..., list[Value]]  # brings the operands to the op's type

_FORMULAS: dict[str, Callable[..., Value]] = {
    "reciprocal": elementwise.reciprocal,
    "square": elementwise.square,
    "sign": elementwise.sign,
    "relu": elementwise.relu,
    "sigmoid": elementwise.sigmoid,
    "silu": elementwise.silu,
    "softplus": elementwise.softplus,
    "isnan": elementwise.is_nan,
    "isinf": elementwise.is_infinite,
    "isfinite": elementwise.is_finite,
    "negative": lambda x: -x,
    "left_shift": lambda a, b: a << b,
    "right_shift": lambda a, b: a >> b,
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
}
_numbers = partial(unify, least=I8)


def _truths(*terms: Term) -> list[Value]:
    return [*map(truth, terms)]


def _formula(name: str) -> Callable[..., Value]:
    """Where there is none above, the IR has the function itself."""
    function = name.removeprefix("bitwise_").removeprefix("logical_")
    return _FORMULAS.get(name) or partial(ops.elementwise, function)


def _unary(name: str, convert: Converter) -> Callable[..., Value]:
    def definition(x: Value) -> Value:
        return _formula(name)(*convert(x))

    definition.__doc__ = f"{name} of each element."
    return definition


def _rounding(name: str, convert: Converter) -> Callable[..., Value]:
    def definition(x: Value) -> Value:
        return _formula(name)(*convert(x)) if x.dtype in FLOATS else x

    definition.__doc__ = f"{name} of each element. Integers stay as they are."
    return definition


def _binary(name: str, convert: Converter) -> Callable[..., Value]:
    def definition(a: Term, b: Term) -> Value:
        return _formula(name)(*convert(a, b))

    definition.__doc__ = f"{name} of each pair of elements. Either side may be a number."
    return definition


_TABLE: list[tuple[Callable[..., Any], Converter, str]] = [
    (_unary, floats, "exp expm1 log log1p sqrt rsqrt reciprocal erf erfc"),
    (_unary, floats, "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"),
    (_unary, floats, "sigmoid silu softplus isnan isinf isfinite"),
    (_unary, _numbers, "negative abs square sign relu"),
    (_unary, unify, "bitwise_not"),
    (_unary, _truths, "logical_not"),
    (_rounding, floats, "floor ceil round trunc"),
    (_binary, floats, "divide atan2"),
    (_binary, _numbers, "add subtract multiply left_shift right_shift"),
    (_binary, unify, "minimum maximum equal not_equal less less_equal greater greater_equal"),
    (_binary, unify, "bitwise_and bitwise_or bitwise_xor"),
    (_binary, _truths, "logical_and logical_or logical_xor"),
]
for _define, _convert, _names in _TABLE:
    for _name in _names.split():
        operation(_define(_name, _convert), _name)


@operation
def power(a: Term, b: Term) -> Value:
    """a to the power of b, as floats."""
    base, exponent = floats(a, b)
    return base * base if b == 2 else ops.elementwise("power", base, exponent)


@operation
def floor_divide(a: Term, b: Term) -> Value:
    """Python's `a // b`."""
    return elementwise.floor_divide(*_numbers(a, b))


@operation
def remainder(a: Term, b: Term) -> Value:
    """Python's `a % b`, which has the sign of b."""
    return elementwise.remainder(*_numbers(a, b))


@operation
def gelu(x: Value, approximate: bool = False) -> Value:
    """The Gaussian error linear unit, or with `approximate` its tanh form."""
    return elementwise.gelu(floats(x)[0], approximate)


@operation
def leaky_relu(x: Value, slope: float = 0.01) -> Value:
    """x, or `slope` times x where that is negative."""
    return elementwise.leaky_relu(floats(x)[0], slope)


@operation
def clip(x: Value, low: Term | None = None, high: Term | None = None) -> Value:
    """x, kept between the bounds that are given."""
    for function, bound in (("maximum", low), ("minimum", high)):
        x = x if bound is None else ops.elementwise(function, *unify(x, bound))
    return x


@operation
def where(condition: Value, a: Term, b: Term) -> Value:
    """a where the condition is not zero, and b elsewhere."""
    return ops.select(truth(condition), *unify(a, b))


@operation
def cast(x: Value, dtype: Any) -> Cell:
    """x rounded to `dtype`. Floats truncate and saturate to integers, and NaN gives 0."""
    return Cell.rounded(x, checked_dtype(dtype))

"""Ops on single elements."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from tilecast.frontends.builder.cells import Cell
from tilecast.frontends.builder.formats import BLOCK_BITS, checked_dtype
from tilecast.frontends.builder.vocabulary.definition import Term, floats, operation, truth, unify
from tilecast.ir import ops
from tilecast.ir.dtypes import BY_NAME, FLOATS, I8, INTEGERS
from tilecast.ir.graph import Value, require
from tilecast.library import elementwise, special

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
    "cbrt": special.cbrt,
    "lgamma": special.log_gamma,
    "erfinv": special.inverse_erf,
    "i0": partial(special.bessel_i, order=0),
    "i1": partial(special.bessel_i, order=1),
    "hypot": elementwise.hypot,
    "fmod": elementwise.fmod,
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
    (_unary, floats, "cbrt lgamma erfinv i0 i1"),
    (_unary, floats, "sigmoid silu softplus isnan isinf isfinite"),
    (_unary, _numbers, "negative abs square sign relu"),
    (_unary, unify, "bitwise_not"),
    (_unary, _truths, "logical_not"),
    (_rounding, floats, "floor ceil round trunc"),
    (_binary, floats, "divide atan2 hypot"),
    (_binary, _numbers, "add subtract multiply fmod left_shift right_shift"),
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
def gcd(a: Term, b: Term) -> Value:
    """The greatest common divisor of integers."""
    a, b = _numbers(a, b)
    require(a.dtype in INTEGERS, "the operands must be integers")
    return elementwise.gcd(a, b)


@operation
def nextafter(a: Cell, b: Cell) -> Cell:
    """The next number of a's type after a, in the direction of b, which has the same type."""
    is_plain = a.dtype == b.dtype and a.stored.dtype in FLOATS
    require(is_plain, "the operands must be floats of one type, which is no block format")
    return Cell.rounded(elementwise.next_after(a.stored, b.stored), a.dtype)


@operation
def polygamma(x: Value, order: int = 0) -> Value:
    """The digamma function, or its derivative of that order."""
    most = special.MOST_DERIVATIVES
    require(0 <= order <= most, f"the order is {order}, and must be from 0 to {most}")
    return special.polygamma(floats(x)[0], order)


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


@operation
def bitcast(x: Cell, dtype: Any) -> Cell:
    """The bits of each element, read as a `dtype` of the same width."""
    name = checked_dtype(dtype)
    require(BLOCK_BITS.keys().isdisjoint([x.dtype, name]), "a block format has no bits of its own")
    source, target = x.stored.dtype, BY_NAME[name]
    require(source.itemsize == target.itemsize, f"{name} has another width")
    is_plain = source == target or {source, target} <= INTEGERS
    return Cell.rounded(x.stored if is_plain else ops.Bitcast(source, target)(x.stored), name)

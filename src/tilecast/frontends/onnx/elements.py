"""Arithmetic on the elements of a small tensor that follows from sizes. True is 1."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilecast.ir.graph import Value
from tilecast.ir.sizes import Expr, Size, at_most, ceildiv, maximum, minimum

_FINEST_FRACTION = 256  # a float with more digits after its point would make products round


@dataclass(frozen=True)
class Unknown:
    """An element that only a call can give, by the tensor where it first appears."""

    source: Value
    position: int


@dataclass(frozen=True)
class Ratio:
    """A float that follows from sizes. Its denominator is positive."""

    numerator: Size
    denominator: int = 1

    @property
    def is_exact(self) -> bool:
        """Otherwise it was rounded, which leaves only its floor and its ceiling sure."""
        return self.denominator.bit_count() == 1


Element: TypeAlias = Size | float | Ratio | Unknown


def on_integers(function: str, *operands: Element) -> Size | None:
    if function == "select" and isinstance(operands[0], int):
        operands, function = (operands[1 if operands[0] else 2],), "copy"
    if function in _ON_SIZES and all(isinstance(operand, int | Expr) for operand in operands):
        return _ON_SIZES[function](*operands)
    return None


def on_floats(function: str, *operands: Element) -> Ratio | None:
    ratios = [ratio for ratio in map(as_ratio, operands) if ratio]
    if len(ratios) < len(operands):
        return None
    a, b = ratios[0], ratios[-1]
    if function in _ROUNDINGS:
        return Ratio(_ROUNDINGS[function](a.numerator, a.denominator))
    if not (a.is_exact and b.is_exact):
        return None
    if function == "multiply":
        return Ratio(a.numerator * b.numerator, a.denominator * b.denominator)
    if function == "divide" and isinstance(b.numerator, int) and b.numerator > 0:
        return Ratio(a.numerator * b.denominator, a.denominator * b.numerator)
    if function in ("add", "subtract", "negate", "minimum", "maximum"):
        common = max(a.denominator, b.denominator)
        numerators = (ratio.numerator * (common // ratio.denominator) for ratio in ratios)
        return Ratio(_ON_SIZES[function](*numerators), common)
    return None


def as_ratio(element: Element) -> Ratio | None:
    if isinstance(element, float):
        is_plain = math.isfinite(element) and (element * _FINEST_FRACTION).is_integer()
        return Ratio(*element.as_integer_ratio()) if is_plain else None
    if isinstance(element, int | Expr):
        return Ratio(element)
    return element if isinstance(element, Ratio) else None


def _is_at_most(a: Size, b: Size) -> Size:
    return minimum(maximum(b - a + 1, 0), 1)


def _is_equal(a: Size, b: Size) -> Size:
    return minimum(_is_at_most(a, b), _is_at_most(b, a))


def _truncated(a: Size, b: Size) -> Size:
    return a // b if at_most(0, a) else maximum(a, 0) // b - maximum(-a, 0) // b


def _by_positive(function: Callable[[Size, Size], Size]) -> Callable[..., Size | None]:
    return lambda a, b: function(a, b) if at_most(1, b) else None


_ROUNDINGS: dict[str, Callable[[Size, Size], Size]] = {
    "floor": operator.floordiv,
    "ceil": ceildiv,
    "trunc": _truncated,
}
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "copy": lambda a: a,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "abs": lambda a: maximum(a, -a),
    "minimum": minimum,
    "maximum": maximum,
    "less": lambda a, b: _is_at_most(a + 1, b),
    "less_equal": _is_at_most,
    "equal": _is_equal,
    "not_equal": lambda a, b: 1 - _is_equal(a, b),
    "select": lambda condition, a, b: b + condition * (a - b),
    "divide": _by_positive(_truncated),
    "remainder": _by_positive(lambda a, b: a - b * _truncated(a, b)),
    "check_divisor": lambda a: a if at_most(1, a) else None,
}
ON_BOOLS = {"and": "minimum", "or": "maximum", "xor": "not_equal"}

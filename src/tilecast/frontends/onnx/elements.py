"""Arithmetic on the elements of a small tensor that follows from sizes. True is 1."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from tilecast.frontends.size_functions import ON_SIZES, truncated
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Expr, Size, ceildiv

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
    if function in ON_SIZES and all(isinstance(operand, int | Expr) for operand in operands):
        return ON_SIZES[function](*operands)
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
        return Ratio(ON_SIZES[function](*numerators), common)
    return None


def as_ratio(element: Element) -> Ratio | None:
    if isinstance(element, float):
        is_plain = math.isfinite(element) and (element * _FINEST_FRACTION).is_integer()
        return Ratio(*element.as_integer_ratio()) if is_plain else None
    if isinstance(element, int | Expr):
        return Ratio(element)
    return element if isinstance(element, Ratio) else None


_ROUNDINGS: dict[str, Callable[[Size, Size], Size]] = {
    "floor": operator.floordiv,
    "ceil": ceildiv,
    "trunc": truncated,
}
ON_BOOLS = {"and": "minimum", "or": "maximum", "xor": "not_equal"}

"""Elementwise functions on sizes, for sources that compute their shapes as tensors. True is 1."""

import operator
from collections.abc import Callable
from typing import Any

from tilecast.ir.sizes import Size, at_most, magnitude, maximum, minimum


def truncated(a: Size, b: Size) -> Size:
    """a / b, rounded towards zero. b is positive."""
    return a // b if at_most(0, a) else maximum(a, 0) // b - maximum(-a, 0) // b


def _is_at_most(a: Size, b: Size) -> Size:
    return minimum(maximum(b - a + 1, 0), 1)


def _is_equal(a: Size, b: Size) -> Size:
    return minimum(_is_at_most(a, b), _is_at_most(b, a))


def _by_positive(function: Callable[[Size, Size], Size]) -> Callable[..., Size | None]:
    return lambda a, b: function(a, b) if at_most(1, b) else None


# By the IR's name. Each gives a size, or None for a divisor that may not be positive.
ON_SIZES: dict[str, Callable[..., Any]] = {
    "copy": lambda a: a,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "abs": magnitude,
    "minimum": minimum,
    "maximum": maximum,
    "less": lambda a, b: _is_at_most(a + 1, b),
    "less_equal": _is_at_most,
    "equal": _is_equal,
    "not_equal": lambda a, b: 1 - _is_equal(a, b),
    "select": lambda condition, a, b: b + condition * (a - b),
    "divide": _by_positive(truncated),
    "remainder": _by_positive(lambda a, b: a - b * truncated(a, b)),
    "check_divisor": lambda a: a if at_most(1, a) else None,
}

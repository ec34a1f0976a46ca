"""Conditions on sizes, in words that a user can read."""

from collections.abc import Mapping

import numpy as np
import sympy
from sympy.printing.str import StrPrinter

from tilecast.ir.dtypes import Array
from tilecast.ir.ops.sources import on_grid
from tilecast.ir.sizes import Size, symbols_in

_LISTED = 1 << 14  # sizes are tried one by one up to this, or to four times the example's
_FAR = np.add.outer([1 << 20, 1 << 24], np.arange(64)).ravel()  # and these stand for the rest
_MOST_RANGES = 3


def in_words(
    condition: sympy.Basic, margin: Size, names: Mapping[sympy.Symbol, str], example: int
) -> str:
    """What the model needs. `example` is the largest size in the example."""
    named = sorted(names[it] for it in condition.free_symbols if it in names)
    if len(symbols_in(margin)) == 1 and named and (sizes := _allowed(margin, example)):
        return f"{named[0]} to be {sizes}"
    return _Python().doprint(condition.xreplace({it: sympy.Symbol(names[it]) for it in names}))


def _allowed(margin: Size, example: int) -> str | None:
    """The values of its one symbol at which the margin holds, if they follow a simple pattern."""
    (symbol,) = symbols_in(margin)

    def holds(sizes: Array) -> Array:
        with np.errstate(all="ignore"):
            return on_grid(margin, {symbol: sizes}) >= 0

    tried = np.arange(1, max(_LISTED, min(4 * example, 1 << 20)))
    allowed, far = tried[holds(tried)], holds(_FAR)
    if not allowed.size:
        return None
    ranges = np.split(allowed, np.flatnonzero(np.diff(allowed) > 1) + 1)
    is_endless = allowed[-1] == tried[-1]
    if len(ranges) <= _MOST_RANGES and (far == is_endless).all():
        words = [f"{it[0]} to {it[-1]}" if it.size > 1 else f"{it[0]}" for it in ranges]
        return ", or ".join([*words[:-1], f"{ranges[-1][0]} or more"] if is_endless else words)
    step = allowed[1] - allowed[0] if allowed.size > 1 else 1
    if (np.diff(allowed) == step).all() and (far == (_FAR % step == allowed[0] % step)).all():
        if allowed[0] == step:
            return f"a multiple of {step}"
        return f"one of {', '.join(map(str, allowed[:3]))} and so on"
    return None


class _Python(StrPrinter):  # type: ignore[misc]
    """Prints as the model's own code would be written."""

    def _print_Relational(self, it: sympy.Rel) -> str:
        return f"{self._print(it.lhs)} {it.rel_op} {self._print(it.rhs)}"

    def _print_And(self, it: sympy.And) -> str:
        return " and ".join(self.parenthesize(part, 30) for part in it.args)

    def _print_Or(self, it: sympy.Or) -> str:
        return " or ".join(map(self._print, it.args))

    def _print_Not(self, it: sympy.Not) -> str:
        return f"not ({self._print(it.args[0])})"

    def _print(self, it: sympy.Basic, **options: object) -> str:
        kind = type(it).__name__
        if operator := _OPERATORS.get(kind):
            left, right = (self.parenthesize(part, 50) for part in it.args)
            return f"({left} {operator} {right})"
        if function := _FUNCTIONS.get(kind):
            return f"{function}({', '.join(map(self._print, it.args))})"
        return super()._print(it, **options)


_OPERATORS = {"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "IntTrueDiv": "/"}
_FUNCTIONS = {"Min": "min", "Max": "max", "TruncToInt": "int", "ToFloat": "float"}

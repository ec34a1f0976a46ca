"""Rules whose left side is written like model code."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilecast.ir.arithmetic import Arithmetic
from tilecast.ir.graph import Op, Value
from tilecast.ir.ops import Constant, Elementwise, Reduce
from tilecast.ir.ops.pointwise import FUNCTIONS
from tilecast.passes.rewrite import Rule

Bindings: TypeAlias = dict[str, Value]


@dataclass(frozen=True, eq=False)
class Pattern(Arithmetic):
    """A named wildcard, or a value that passes a test and whose operands match in turn."""

    name: str = ""
    test: Callable[[Value], bool] = lambda value: True
    operands: tuple[Pattern, ...] = ()

    @classmethod
    def combine(cls, function: str, *operands: Any) -> Pattern:
        parts = tuple(it if isinstance(it, Pattern) else _number(it) for it in operands)
        return Pattern(test=lambda value: value.op == Elementwise(function), operands=parts)

    def matches(self, value: Value, bound: Bindings) -> Iterator[Bindings]:
        if self.name:
            if bound.get(self.name, value) is value:
                yield bound | {self.name: value}
        elif self.test(value):
            yield from _match_all(self.operands, value.operands, bound)
            if isinstance(value.op, Elementwise) and FUNCTIONS[value.op.function].commutes:
                yield from _match_all(self.operands, value.operands[::-1], bound)


def along_row(function: str, x: Pattern) -> Pattern:
    """A reduction over the last axis."""
    return Pattern(test=lambda it: it.op == Reduce(function, (it.rank - 1,)), operands=(x,))


def scalar_of(value: Value) -> Any:
    """The number that `value` is, or None if it is not a constant."""
    return value.op.value if isinstance(value.op, Constant) else None


def matching(*sketches: Callable[..., Pattern]) -> Callable[[Callable[..., Value | None]], Rule]:
    """Make a rule of a function that takes the wildcards of the sketches, by name."""
    patterns = [it(*map(Pattern, inspect.signature(it).parameters)) for it in sketches]

    def decorate(function: Callable[..., Value | None]) -> Rule:
        def replace(value: Value) -> Value | None:
            for pattern in patterns:
                for bound in pattern.matches(value, {}):
                    better = function(**bound)
                    if better is not None and better.type == value.type:
                        return better
            return None

        return Rule(function.__name__, (Op,), replace)

    return decorate


def _number(number: float) -> Pattern:
    return Pattern(test=lambda value: scalar_of(value) == number)


def _match_all(
    patterns: Sequence[Pattern], values: Sequence[Value], bound: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for extended in patterns[0].matches(values[0], bound):
        yield from _match_all(patterns[1:], values[1:], extended)

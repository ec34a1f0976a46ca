"""Rules whose left side is written like model code."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilecast.ir.arithmetic import Arithmetic
from tilecast.ir.graph import Graph, Node, Op, Pointwise, Value
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops import Broadcast, Concat, Constant, Elementwise, Reduce, View, constant
from tilecast.ir.ops.pointwise import FUNCTIONS
from tilecast.passes.rewrite import Answer, Decline, Rule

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
        op = Elementwise(function)
        return Pattern(test=lambda value: value.op == op, operands=parts)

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


def result_for(node: Node, numbers: Iterable[Any]) -> Any:
    """The number that a pointwise node gives where its operands hold these."""
    pairs = zip(numbers, node.operands, strict=True)
    result = node.op(*(constant(number, operand.dtype) for number, operand in pairs))
    return interpret(Graph((), (result,)))[0].item()


def upstream(value: Value, steps: int) -> Iterator[Value]:
    """The value, and those that it is made from element for element, nearest first.

    It tells a near miss from a stranger. An operand that is broadcast is not followed.
    """
    layer, seen = [value], {value}
    for _ in range(steps + 1):
        yield from layer
        sources = dict.fromkeys(source for result in layer for source in _sources(result))
        layer = [source for source in sources if source not in seen]
        seen.update(layer)


def matching(*sketches: Callable[..., Pattern]) -> Callable[[Callable[..., Answer]], Rule]:
    """Make a rule of a function that takes the wildcards of the sketches, by name."""
    patterns = [it(*map(Pattern, inspect.signature(it).parameters)) for it in sketches]

    def decorate(function: Callable[..., Answer]) -> Rule:
        def replace(value: Value) -> Answer:
            decline = None
            for pattern in patterns:
                for bound in pattern.matches(value, {}):
                    answer = function(**bound)
                    if isinstance(answer, Decline):
                        decline = decline or answer  # another way of matching may yet fit
                    elif answer is not None and answer.type == value.type:
                        return answer
            return decline

        return Rule(function.__name__, (Op,), replace)

    return decorate


def _sources(value: Value) -> Sequence[Value]:
    if isinstance(value.op, Pointwise):
        return [operand for operand in value.operands if operand.shape == value.shape]
    moves = isinstance(value.op, View | Concat) and not isinstance(value.op, Broadcast)
    return value.operands if moves else ()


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

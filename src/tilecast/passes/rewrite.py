"""The rewrite engine: rebuilds a graph from its leaves up, applying rules until none fits."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

from tilecast.inspection.compilation import count_rules, run_pass
from tilecast.ir.graph import Graph, Node, Op, Value, originating_from
from tilecast.ir.ops import Input
from tilecast.ir.ops.views import viewed


@dataclass(frozen=True)
class Decline:
    """A near miss: the value looks like a `subject`, but cannot be made one. For `explain()`."""

    subject: str
    reason: str


# What to use in place of a value, why a rule that nearly fits does not, or None if it is far off.
Answer: TypeAlias = Value | Decline | None


@dataclass(frozen=True)
class Rule:
    """Gives a value of the same type to use in place of another, or declines."""

    name: str
    ops: tuple[type[Op], ...]
    replace: Callable[[Value], Answer]


def rule(*ops: type[Op]) -> Callable[[Callable[..., Answer]], Rule]:
    """Make a rule of a function that takes the value, its op, and then its operands."""

    def decorate(function: Callable[..., Any]) -> Rule:
        return Rule(function.__name__, ops, lambda it: function(it, it.op, *it.operands))

    return decorate


def rules_in(*modules: ModuleType) -> tuple[Rule, ...]:
    """Every rule of the modules, in the order written. The first that accepts a value wins."""
    return tuple(it for module in modules for it in vars(module).values() if isinstance(it, Rule))


def rewrite(graph: Graph, rules: Iterable[Rule], name: str | None = None) -> Graph:
    """Apply the rules, merge equal nodes and drop unused ones. New nodes inherit the old's origin.

    With a `name`, the rewrite is a pass of its own in dumps and in the log.
    """
    if name is not None:
        return run_pass(name, lambda: rewrite(graph, rules))
    rewriter = _Rewriter(tuple(rules))
    for node in graph.nodes:
        rewriter.settle(node)
    count_rules(rewriter.fired)
    settled = rewriter.settled
    # A check may have moved in front of a view. One that is proven needless is an effect no more.
    moved = ((old, viewed(settled[old])) for old in graph.effects)
    effects = (new for old, new in moved if type(new.op) is type(old.op))
    return Graph(graph.inputs, tuple(settled[output] for output in graph.outputs), tuple(effects))


class _Rewriter:
    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self.rules = rules
        self.fired: Counter[str] = Counter()
        self.settled: dict[Value, Value] = {}
        self.known: dict[tuple[Op, tuple[Value, ...]], tuple[Value, ...]] = {}

    def settle(self, node: Node) -> None:
        for operand in node.operands:
            if operand not in self.settled:
                self.settle(operand.node)
        operands = tuple(self.settled[operand] for operand in node.operands)
        key = node.op, operands
        if key not in self.known:
            rebuilt = node if isinstance(node.op, Input) else node.with_operands(operands)
            self.known[key] = tuple(map(self._improve, rebuilt.results))
        self.settled.update(zip(node.results, self.known[key], strict=True))

    def _improve(self, value: Value) -> Value:
        self.settled[value] = value
        for candidate in self.rules:
            if not isinstance(value.op, candidate.ops):
                continue
            with originating_from(value.node.origin):
                better = candidate.replace(value)
            if isinstance(better, Value):
                assert better.type == value.type, f"{candidate.name} changed a type"
                self.fired[candidate.name] += 1
                if better not in self.settled:
                    self.settle(better.node)
                return self.settled[better]
        return value

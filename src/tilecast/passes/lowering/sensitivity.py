"""Finds the values in which the least noise could change a result by far more than itself.

A sum of products is exact on zeros and small whole numbers, and models rely on that: inpainting
tests `conv(mask, ones) == 0`. An algorithm that leaves rounding noise there must avoid them.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS
from tilecast.ir.graph import Graph, Node, Pointwise, Value, readers_in
from tilecast.ir.ops.pointwise import FUNCTIONS
from tilecast.passes.pattern import result_for, scalar_of

_ROUNDINGS = {"floor", "ceil", "trunc", "round", "remainder", "bitcast"}
# The operand at whose zero a function has a pole, or its domain ends.
_SINGULAR = {"divide": 1} | dict.fromkeys(["log", "log2", "log10", "sqrt", "rsqrt", "power"], 0)
_KEEP_ZEROS = {"add", "subtract", "multiply", "divide", "negate", "abs", "minimum", "maximum"}
_KEEP_ZEROS |= {"select", "cast", "concat", "gather", "reduce_max", "reduce_min"}
_LONGEST_ACTIVATION = 8  # in steps from its operand to its result


def sensitive_values(graph: Graph, outputs_too: bool = False) -> set[Value]:
    """The floats that reach a comparison or a rounding, or go straight to a divisor or the like."""
    readers = readers_in(graph)
    reach_jump: set[Value] = set(graph.outputs if outputs_too else ())
    reach_pole: set[Value] = set()
    for node in reversed(graph.nodes):
        if not reach_jump.isdisjoint(node.results) or _has_jump(node, readers[node.results[0]]):
            reach_jump.update(operand for operand in node.operands if operand.dtype in FLOATS)
        keeps_zeros = isinstance(node.op, ops.View) or node.op.name in _KEEP_ZEROS
        if keeps_zeros and node.result in reach_pole:
            reach_pole.update(node.operands)
        if node.op.name in _SINGULAR:
            reach_pole.add(node.operands[_SINGULAR[node.op.name]])
    return {it for it in reach_jump | reach_pole if it.dtype in FLOATS}


def has_sensitive_input(region: Graph) -> bool:
    return not sensitive_values(region).isdisjoint(region.inputs)


def _has_jump(node: Node, readers: Sequence[Node | None]) -> bool:
    match op := node.op:
        case ops.Cast():
            return op.dtype not in FLOATS
        case ops.Elementwise() if FUNCTIONS[op.function].compares:
            return not all(it and _joins_pieces(it, node.result) for it in readers)
    return op.name in _ROUNDINGS or any(map(has_sensitive_input, op.regions))


def _joins_pieces(choice: Node, test: Value) -> bool:
    """Whether it selects between two functions that meet where `test` turns, as in a leaky ReLU."""
    x, limit = sorted(test.operands, key=lambda it: scalar_of(it) is not None)
    if not isinstance(choice.op, ops.Select) or scalar_of(limit) is None:
        return False

    @cache
    def at_limit(value: Value, steps: int) -> float | None:
        if value is x or not value.operands:
            return scalar_of(limit if value is x else value)
        if not steps or not isinstance(value.op, Pointwise) or isinstance(value.op, ops.Check):
            return None
        known: list[Any] = [at_limit(operand, steps - 1) for operand in value.operands]
        if isinstance(value.op, ops.Select) and value.operands[0] is test:
            return known[1] if known[1] == known[2] else None
        if None in known:
            return 0 if value.op.name == "multiply" and 0 in known else None
        return result_for(value.node, known)

    return choice.operands[0] is test and at_limit(choice.result, _LONGEST_ACTIVATION) is not None

"""Finds the values that are one known constant at every position that the mask hides."""

from collections import defaultdict
from typing import Any, TypeAlias

from tilecast.ir import ops
from tilecast.ir.dtypes import Number
from tilecast.ir.graph import Graph, Node, Pointwise, Value
from tilecast.passes.pattern import result_for, scalar_of
from tilecast.passes.places import Places, follow
from tilecast.passes.recognition.attention import ABSORBS_SCORES

# A value may hold the mask in several ways, as along both queries and keys.
Hidden: TypeAlias = dict[Value, dict[Places, Number]]


def constants_where_hidden(graph: Graph, mask: Value, places: Places) -> Hidden:
    known: Hidden = defaultdict(dict, {mask: {places: mask.dtype.type(0).item()}})
    for node in graph.nodes:
        if not isinstance(node.op, Pointwise | ops.View) or isinstance(node.op, ops.Check):
            continue
        axes = node.axes()
        facts = [
            {follow(at, layout, axes.result): number for at, number in known[operand].items()}
            for operand, layout in zip(node.operands, axes.operands, strict=True)
        ]
        for at in filter(None, {at for fact in facts for at in fact}):
            numbers = [
                fact.get(at, scalar_of(it)) for fact, it in zip(facts, node.operands, strict=True)
            ]
            if (number := _outcome(node, numbers)) is not None:
                known[node.result][at] = number
    return known


def _outcome(node: Node, numbers: list[Any]) -> Any:
    """The node's result, if the operands that are known decide it. Others are None, and finite."""
    if isinstance(node.op, ops.View):
        return numbers[0]
    if None not in numbers:
        return result_for(node, numbers)
    if isinstance(node.op, ops.Select):
        return None if numbers[0] is None else numbers[1 if numbers[0] else 2]
    (number,) = (it for it in numbers if it is not None)
    is_zero = node.op.name in ("multiply", "and") and number == 0
    is_true = node.op.name == "or" and number is True
    is_huge = node.op.name == "add" and number < ABSORBS_SCORES
    return number if is_zero or is_true or is_huge else None

"""A graph's structure as a key. Two graphs with equal keys compute alike, in any process.

It holds all that code or a prepared weight may follow from: each op's class and every field, the
edges, and the bounds of symbols. Only the places in the user's model are left out.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import xxhash

from tilecast.ir.graph import Graph, Op
from tilecast.ir.ops import Weight
from tilecast.ir.sizes import Symbol, symbols_in

_KEPT_AS = "_skeleton"


def structure_of(graph: Graph, name_of: Callable[[str], str] = str) -> str:
    """`name_of` gives what a weight's label stands for, as when several labels name one tensor."""
    skeleton, labels = skeleton_of(graph)
    return _digest((skeleton, [*map(name_of, labels)])) if labels else skeleton


def skeleton_of(graph: Graph) -> tuple[str, list[str]]:
    """The structure less the labels of its weights, and those. The graph keeps it."""
    if _KEPT_AS not in vars(graph):
        labels: list[str] = []
        skeleton = _digest((_nodes_of(graph, labels), _bounds_of(graph.symbols)))
        vars(graph)[_KEPT_AS] = skeleton, labels
    return vars(graph)[_KEPT_AS]


def _digest(description: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(description).encode(errors="surrogatepass"))


def _nodes_of(graph: Graph, labels: list[str]) -> list[Any]:
    """Values are numbered as the graph's ends reach them, so the order of building is not seen."""

    def described(part: Any) -> Any:
        if isinstance(part, Weight):
            labels.append(part.label)
            return "weight", described(part.dtype), part.shape
        if isinstance(part, Op):
            fields = map(described, part.attributes().values())
            return type(part).__module__, type(part).__qualname__, *fields
        if isinstance(part, Graph):
            return _nodes_of(part, labels)
        if isinstance(part, tuple):
            return tuple(map(described, part))
        return part.char if isinstance(part, np.dtype) and part.isbuiltin == 1 else part

    ends = graph.inputs, graph.outputs, graph.effects
    nodes = [*dict.fromkeys(value.node for side in ends for value in side)]
    numbers = {node: number for number, node in enumerate(nodes)}
    for node in nodes:  # which grows
        for operand in node.operands:
            if numbers.setdefault(operand.node, len(nodes)) == len(nodes):
                nodes.append(operand.node)
    edges = [
        [(numbers[value.node], value.node.results.index(value)) for value in values]
        for values in (*ends, *(node.operands for node in nodes))
    ]
    return [edges, *(described(node.op) for node in nodes)]


def _bounds_of(symbols: Iterable[Symbol]) -> list[Any]:
    """A bound prints without those of its own symbols, on which code may rely too."""
    return [(it, _bounds_of(symbols_in(it.high or 0))) for it in sorted(symbols, key=repr)]

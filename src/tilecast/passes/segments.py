"""Cuts a graph where it finds sizes in its data, so that each part knows all of its sizes."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from tilecast.errors import UnsupportedError
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, ancestors
from tilecast.ir.ops.host import HostOp
from tilecast.ir.ops.sources import label_of
from tilecast.ir.sizes import Symbol
from tilecast.passes.static import static_values

_KEPT = ops.Assert | HostOp  # effects that happen inside a segment


@dataclass(frozen=True)
class Segment:
    """`takes` and `gives` are the whole graph's values for this one's inputs and outputs."""

    graph: Graph
    takes: tuple[Value, ...]
    gives: tuple[Value, ...]
    finds: Mapping[Symbol, Value]


def has_segments(graph: Graph) -> bool:
    return any(isinstance(effect.op, ops.FindSize | ops.RequireSize) for effect in graph.effects)


def segments_of(graph: Graph) -> list[Segment]:
    """Each does only what its sizes need. The last gives the outputs."""
    if any(isinstance(value.op, ops.State) for value in graph.inputs):
        problem = "sizes cannot come from data in a function that keeps state, such as a KV cache"
        raise UnsupportedError(problem, fix="keep the shapes, or generate with use_cache=False")
    parts = [*_parts_of(graph)]
    segments, wanted = [], set[Value]()
    for nodes, targets, finds in reversed(parts):
        own = {result for node in nodes for result in node.results}
        later = [it for node in nodes for it in node.results if it in wanted]
        gives = tuple(targets) if not finds else tuple(dict.fromkeys([*targets, *later]))
        read = (*(operand for node in nodes for operand in node.operands), *gives)
        takes = tuple(dict.fromkeys(value for value in read if value not in own))
        segments.append(Segment(_copied(nodes, takes, gives), takes, gives, finds))
        wanted.update(takes)
    return segments[::-1]


def _parts_of(
    graph: Graph,
) -> Iterator[tuple[Sequence[Node], Sequence[Value], dict[Symbol, Value]]]:
    """The nodes of each segment, the values that it is there for, and the sizes that those are."""
    # What follows from weights alone is not handed on, so that each reader can prepack it.
    again = static_values(graph) | {it.result for it in graph.nodes if isinstance(it.op, ops.Iota)}
    done = set(graph.inputs)
    pending = {
        size: node.operands[0]
        for node in graph.nodes
        if isinstance(node.op, ops.FindSize)
        for size in node.op.defines
    }
    while pending:
        ready = {size: it for size, it in pending.items() if _avoids(it, pending.keys(), done)}
        nodes = ancestors(ready.values(), until=done.__contains__)
        yield nodes, [*ready.values()], ready
        done.update(result for node in nodes for result in node.results if result not in again)
        pending = {size: it for size, it in pending.items() if size not in ready}
    roots = (*graph.outputs, *(it for it in graph.effects if isinstance(it.op, _KEPT)))
    yield ancestors(roots, until=done.__contains__), graph.outputs, {}


def _avoids(value: Value, sizes: Set[Symbol], done: Set[Value]) -> bool:
    nodes = ancestors([value], until=done.__contains__)
    return all(node.symbols.isdisjoint(sizes) for node in nodes)


def _copied(nodes: Sequence[Node], takes: Sequence[Value], gives: Sequence[Value]) -> Graph:
    def label(number: int, value: Value) -> str:
        """Failed checks name the inputs that led to them."""
        return label_of(value) if isinstance(value.op, ops.Input) else f"value {number}"

    inputs = tuple(ops.Input(label(at, it), it.dtype, it.shape)() for at, it in enumerate(takes))
    copies = dict(zip(takes, inputs, strict=True))
    for node in nodes:
        operands = [copies[operand] for operand in node.operands]
        is_size = isinstance(node.op, ops.FindSize)
        results = operands if is_size else node.with_operands(operands).results
        copies.update(zip(node.results, results, strict=True))
    effects = (copies[node.results[0]] for node in nodes if isinstance(node.op, _KEPT))
    return Graph(inputs, tuple(copies[value] for value in gives), tuple(effects))

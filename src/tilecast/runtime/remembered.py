"""Keeps what reading and passes make of a file's graphs, so that a second start skips both.

A graph has a pedigree if it was read from a file, or made from one that was. No other is kept.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tilecast.inspection.compilation import current_dump
from tilecast.ir.graph import Graph, Node, Origin, TensorType, Value
from tilecast.ir.structure import skeleton_of
from tilecast.runtime.cache import CacheEntry

T = TypeVar("T")

_pedigrees: WeakKeyDictionary[Graph, str] = WeakKeyDictionary()


def remembered(
    key: tuple[object, ...], make: Callable[[], T], graphs_in: Callable[[T], Iterable[Graph]]
) -> T:
    """What `make` gives, which must follow from `key` alone. Its graphs get pedigrees."""
    entry = CacheEntry.of("graphs", key)
    if (data := entry.read()) is not None:
        _, made = pickle.loads(data)  # the cache is as trusted as the kernels in it
    else:
        made = make()
        entry.write(_pickled(made, graphs_in(made)))
    for number, graph in enumerate(graphs_in(made)):
        _pedigrees[graph] = f"{entry.key} {number}"
    return made


def made_from(
    graph: Graph,
    choices: tuple[object, ...],
    make: Callable[[], T],
    graphs_in: Callable[[T], Iterable[Graph]],
) -> T:
    """What `make` gives, which must follow from the graph and the `repr` of `choices`."""
    if (pedigree := _pedigrees.get(graph)) is None or current_dump():
        return make()
    return remembered((pedigree, *choices), make, graphs_in)


def _pickled(made: object, graphs: Iterable[Graph]) -> bytes:
    """Nodes go first, oldest first. So none nests in another, and they are born again in order."""
    every = [*_with_regions(graphs)]
    for graph in every:
        skeleton_of(graph)  # to be kept with it
    nodes = sorted({node for graph in every for node in graph.nodes}, key=lambda it: it.birth)
    stream = io.BytesIO()
    _Pickler(stream).dump((nodes, made))
    return stream.getvalue()


def _with_regions(graphs: Iterable[Graph]) -> Iterator[Graph]:
    for graph in graphs:
        yield graph
        yield from _with_regions(region for node in graph.nodes for region in node.op.regions)


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._first: dict[TensorType | Origin, Any] = {}  # layers repeat, and equals are kept once

    def reducer_override(self, part: Any) -> Any:
        if isinstance(part, Node):
            types = tuple(self._first.setdefault(it.type, it.type) for it in part.results)
            origin = self._first.setdefault(part.origin, part.origin)
            return Node, (part.op, part.operands, types, origin)
        if isinstance(part, Value):
            return _result_of, (part.node, part.node.results.index(part))
        return NotImplemented


def _result_of(node: Node, position: int) -> Value:
    return node.results[position]

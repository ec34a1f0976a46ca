"""Proves that a graph treats each sample of its batch for itself, so that it can run on slices."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Node, Value, originating_from
from tilecast.ir.sizes import Shape, Size, Symbol, as_symbol, exact_quotient, from_atom, unused_name
from tilecast.passes.places import Place, follow_one
from tilecast.passes.sharding.slices import axes_of, slice_of

_Wanted = dict[Value, dict[Place | None, Sequence[Place | None]]]


@dataclass(frozen=True)
class Samples:
    """`graph` takes any `count` of the batch's samples. An axis is None where there is no batch."""

    graph: Graph
    count: Symbol
    batch: Size
    input_axes: tuple[int | None, ...]
    output_axes: tuple[int | None, ...]

    def sliced(self, arguments: Sequence[Array], span: range) -> list[Array]:
        """Views of some samples. Those past the graph's inputs are pages, which all share."""
        axes = (*self.input_axes, *[None] * len(arguments))
        return [
            x if axis is None else x[(*[slice(None)] * axis, slice(span.start, span.stop))]
            for x, axis in zip(arguments, axes, strict=False)
        ]


def find_samples(graph: Graph) -> Samples | None:
    """The batch is the first axis of the inputs. It may have a fixed size.

    Simplify the graph first, and remove padding only afterwards.
    """
    batch = next((value.shape[0] for value in graph.inputs if value.rank), 1)
    unknown = as_symbol(batch)
    if graph.effects or (unknown is None and (not isinstance(batch, int) or batch < 2)):
        return None
    places = [_batch_in(output.shape, batch) for output in graph.outputs]
    if not any(places) or (wanted := _trace_back(graph, places, batch)) is None:
        return None
    sources = [next(iter(wanted[value])) for value in graph.inputs]
    count = Symbol(unused_name("samples", graph.symbols), 1)
    sliced = _resized(graph, wanted, places, from_atom(count))
    if unknown in sliced.symbols or not any(sources):  # the size of the batch matters as a number
        return None
    if unknown and unknown.low <= 1:
        sliced, count = graph, unknown
    inputs, outputs = (tuple(it.axis if it else None for it in side) for side in (sources, places))
    return Samples(sliced, count, batch, inputs, outputs)


def _batch_in(shape: Shape, batch: Size) -> Place | None:
    if batch in shape:
        return Place(shape.index(batch), batch)
    stride = exact_quotient(shape[0], batch) if shape else None
    return Place(0, batch, stride) if stride else None


def _trace_back(graph: Graph, places: Sequence[Place | None], batch: Size) -> _Wanted | None:
    """Where the batch lies in each value, and then in its operands. None stands for all of it."""
    wanted: _Wanted = defaultdict(dict)
    for output, place in zip(graph.outputs, places, strict=True):
        wanted[output][place] = ()
    for node in reversed(graph.nodes):
        for result in node.results:
            if isinstance(node.op, ops.Input) and not wanted[result]:
                wanted[result][Place(0, batch) if result.shape[:1] == (batch,) else None] = ()
            for place in wanted[result]:
                if (before := _operand_places(node, place)) is None:
                    return None
                wanted[result][place] = before
                for operand, its_place in zip(node.operands, before, strict=True):
                    wanted[operand][its_place] = ()
    return wanted if all(len(wanted[value]) == 1 for value in graph.inputs) else None


def _operand_places(node: Node, place: Place | None) -> Sequence[Place | None] | None:
    if isinstance(node.op, ops.Pages):
        return None if place else ()  # a sequence writes only to pages of its own
    if isinstance(node.op, ops.State) and (place is None or place.axis):
        return None  # every slice must change a block of its own
    if place is None:
        return [None] * len(node.operands)
    if isinstance(node.op, ops.Input):
        return () if node.result.shape[place.axis] == place.size else None
    axes = axes_of(node)
    if len(node.results) > 1 or follow_one(place, axes.result, axes.result) is None:
        return None
    return [follow_one(place, axes.result, layout) for layout in axes.operands]


def _resized(graph: Graph, wanted: _Wanted, places: Sequence[Place | None], count: Size) -> Graph:
    rebuilt: dict[tuple[Value, Place | None], Value] = {}
    for node in graph.nodes:
        ways = {place: before for it in node.results for place, before in wanted[it].items()}
        for place, before in ways.items():
            operands = [rebuilt[it] for it in zip(node.operands, before, strict=True)]
            with originating_from(node.origin):
                if place:
                    shape = node.result.shape
                    size = shape[place.axis] // place.size * count
                    results = [slice_of(node, ops.with_axis(shape, place.axis, size), operands)]
                else:
                    results = [*node.op.apply(*operands)]
            rebuilt.update(
                ((old, place), new) for old, new in zip(node.results, results, strict=True)
            )
    inputs = (rebuilt[value, place] for value in graph.inputs for place in wanted[value])
    return Graph(
        tuple(inputs), tuple(rebuilt[it] for it in zip(graph.outputs, places, strict=True))
    )

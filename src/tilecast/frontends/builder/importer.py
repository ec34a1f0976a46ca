"""From a `tc.Graph` to a model for the compiler."""

from collections.abc import Mapping, Sequence

from tilecast.errors import UnsupportedError
from tilecast.frontends.builder.cells import Cell, graph_of
from tilecast.frontends.builder.formats import BLOCK_BITS, Kind
from tilecast.frontends.builder.steps import Definition
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.runtime.arguments import Parameters
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import Signature


def import_graph(
    definition: Definition, kinds: Sequence[Kind], weights: Mapping[str, Array]
) -> ImportedModel:
    """The graph for inputs of these kinds. NumPy has no block formats, which leave as float32."""
    inputs = [*map(Cell.input, definition.inputs, kinds)]
    for name, kind in zip(definition.inputs, kinds, strict=True):
        if kind.dtype in BLOCK_BITS:
            fix = "call the graph on eager tensors, or `cast` inside it"
            raise UnsupportedError(f"input {name!r} is {kind.dtype}, which no array holds", fix=fix)
    slots = []
    for label in map(definition.labels.__getitem__, definition.weight_nodes):
        dtype, shape = weights[label].dtype, weights[label].shape
        slots.append(Cell(Kind(dtype.name, shape), ops.Weight(label, dtype, shape)()))

    results = definition.build([*inputs, *slots])
    outputs = [result.read() if result.dtype in BLOCK_BITS else result.stored for result in results]
    if any(cell.is_written for cell in inputs):  # the passes may find a result to be that state
        pairs, given = zip(results, outputs, strict=True), set(inputs)
        outputs = [it if cell in given else ops.elementwise("copy", it) for cell, it in pairs]
    graph = graph_of(inputs, outputs)
    tensors = dict(zip(definition.inputs, (value.type for value in graph.inputs), strict=True))
    signature = Signature(Parameters(tuple(tensors)), tensors, {}, ())
    return ImportedModel(graph, weights, signature, definition.assemble)

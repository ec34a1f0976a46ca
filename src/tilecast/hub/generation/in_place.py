"""Turns a step that joins past and new keys into one that appends them to a history."""

from collections.abc import Sequence
from dataclasses import replace

from tilecast.errors import UnsupportedError
from tilecast.hub.generation.step import ENCODED, PAST, WITHOUT_CACHE
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, ancestors, rebuild, with_sizes
from tilecast.ir.ops.views import viewed
from tilecast.ir.sizes import Size, ceildiv, symbol, symbols_in
from tilecast.runtime.model import ImportedModel
from tilecast.runtime.signature import Signature

# The encoder's states at the first step, and none of them later: their keys are made only once.
UNSEEN = "unseen_states"
_GROWTH = 256  # positions. Growing copies the cache once, and every token reads it once


def keep_in_place(step: ImportedModel) -> ImportedModel:
    inputs = dict(zip(step.signature.tensors, step.graph.inputs, strict=True))
    past = inputs.pop(PAST)
    _, cross = step.assemble(step.graph.outputs)
    unseen_rows: dict[Value, Value] = {}
    if cross:
        (source,) = symbols_in(inputs[ENCODED].shape[1])
        states = inputs[ENCODED]
        fresh = with_sizes(Graph((states,), tuple(cross)), {source: symbol("unseen")})
        inputs[UNSEEN], unseen_rows = fresh.inputs[0], dict(zip(cross, fresh.outputs, strict=True))
    histories: list[Value] = []

    def appended(rows: Value, length: Size) -> Value:
        batch, heads, _, size = rows.shape
        shape = batch, ceildiv(length, _GROWTH) * _GROWTH, heads, size
        histories.append(ops.History(f"cache[{len(histories)}]", rows.dtype, shape)())
        return ops.swap_axes(ops.Append(length)(histories[-1], ops.swap_axes(rows, 1, 2)), 1, 2)

    def append(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if node.op == ops.Concat(2) and len(operands) == 2 and viewed(operands[0]) is past:
            return [appended(operands[1], node.result.shape[2])]
        if node.results[0] in unseen_rows:
            return [appended(unseen_rows[node.result], node.result.shape[2])]
        return None

    outputs = rebuild(step.graph, append).outputs[: -len(cross) or None]
    if past.node in ancestors(outputs):
        raise UnsupportedError(
            "the model does more with its cache than add to it", fix=WITHOUT_CACHE
        )
    types = {name: it.type for name, it in inputs.items()}
    parameters = replace(step.signature.parameters, positional=())
    signature = Signature(parameters, types, step.signature.fixed, step.signature.guards)
    graph = Graph((*inputs.values(), *histories), outputs)
    assemble, spare = step.assemble, len(cross)
    return ImportedModel(
        graph, step.weights, signature, lambda it: assemble([*it, *[None] * spare])[0]
    )

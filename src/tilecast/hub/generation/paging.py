"""Turns a step that joins past and new keys into one that keeps them in a KV cache."""

from collections.abc import Sequence
from dataclasses import replace

from tilecast.errors import UnsupportedError
from tilecast.hub.generation.step import ENCODED, PAST, WITHOUT_CACHE
from tilecast.ir import ops
from tilecast.ir.declared_state import TOKENS, KVState
from tilecast.ir.graph import Graph, Node, Value, ancestors, rebuild, with_sizes
from tilecast.ir.ops.views import viewed
from tilecast.ir.sizes import Size, symbol, symbols_in
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import Signature

# The encoder's states at the first step, and none of them later: their keys are made only once.
UNSEEN = "unseen_states"


def with_kv_cache(step: ImportedModel) -> ImportedModel:
    inputs = dict(zip(step.signature.tensors, step.graph.inputs, strict=True))
    past = inputs.pop(PAST)
    _, cross = step.assemble(step.graph.outputs)
    unseen_rows: dict[Value, Value] = {}
    if cross:
        (source,) = symbols_in(inputs[ENCODED].shape[1])
        states = inputs[ENCODED]
        fresh = with_sizes(Graph((states,), tuple(cross)), {source: symbol("unseen")})
        inputs[UNSEEN], unseen_rows = fresh.inputs[0], dict(zip(cross, fresh.outputs, strict=True))
    tables: dict[tuple[Size, ...], KVState] = {}

    def appended(label: str, rows: Value, length: Size) -> Value:
        """Layers that hold the same columns share a block table."""
        batch, _, added, _ = rows.shape
        if (sizes := (batch, length, added)) not in tables:
            if any(state.label == label for state in tables.values()):
                raise UnsupportedError(
                    "the model's layers cache different tokens", fix=WITHOUT_CACHE
                )
            tables[sizes] = KVState(label, *sizes)
        return ops.swap_axes(tables[sizes].appended(ops.swap_axes(rows, 1, 2)), 1, 2)

    def append(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if node.op == ops.Concat(2) and len(operands) == 2 and viewed(operands[0]) is past:
            return [appended(TOKENS, operands[1], node.result.shape[2])]
        if node.results[0] in unseen_rows:
            return [appended("encoder", unseen_rows[node.result], node.result.shape[2])]
        return None

    graph = rebuild(step.graph, append)
    outputs = graph.outputs[: -len(cross) or None]
    if past.node in ancestors(outputs + graph.effects):
        problem = "the model does more with its cache than add to it"
        raise UnsupportedError(problem, fix=WITHOUT_CACHE)
    types = {name: value.type for name, value in inputs.items()}
    parameters = replace(step.signature.parameters, positional=())
    signature = Signature(parameters, types, step.signature.fixed, step.signature.guards)
    declared = [value for state in tables.values() for value in state.inputs]
    pools = [pool for state in tables.values() for pool in state.pools]
    graph = Graph((*inputs.values(), *declared, *pools), outputs, graph.effects)
    assemble, spare = step.assemble, len(cross)
    return ImportedModel(
        graph, step.weights, signature, lambda results: assemble([*results, *[None] * spare])[0]
    )

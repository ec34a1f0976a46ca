"""Turns a step that takes its past as inputs into one that keeps it in a KV cache."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tilecast.errors import UnsupportedError
from tilecast.hub.generation.examples import PAST, WINDOWED_PAST
from tilecast.hub.generation.fixed_state import FixedStates
from tilecast.hub.generation.latent import joins_past, with_expansions_cached
from tilecast.hub.generation.step import SYMBOLS
from tilecast.hub.generation.traced_cache import WITHOUT_CACHE
from tilecast.ir import ops
from tilecast.ir.declared_state import TOKENS, KVState
from tilecast.ir.graph import Graph, Node, Value, ancestors, rebuild, with_sizes
from tilecast.ir.sizes import Size, symbol, symbols_in
from tilecast.pipelines.generation.decoder import ENCODED, UNSEEN
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import Signature


def with_kv_cache(step: ImportedModel) -> ImportedModel:
    inputs = dict(zip(step.signature.tensors, step.graph.inputs, strict=True))
    sizes = SYMBOLS.batch, SYMBOLS.past + SYMBOLS.new, SYMBOLS.new
    tables, pasts = {TOKENS: KVState(TOKENS, *sizes)}, {TOKENS: inputs.pop(PAST)}
    for name in [name for name in inputs if name.startswith(WINDOWED_PAST)]:
        window = int(name.removeprefix(WINDOWED_PAST))
        label = f"{TOKENS}_in_window_{window}"
        tables[label], pasts[label] = KVState(label, *sizes, window), inputs.pop(name)
    joining = reduce(with_expansions_cached, pasts.values(), step.graph)
    _, cross, next_states = step.assemble(joining.outputs)
    unseen_rows: dict[Value, Value] = {}
    if cross:
        (source,) = symbols_in(inputs[ENCODED].shape[1])
        states = inputs[ENCODED]
        fresh = with_sizes(Graph((states,), tuple(cross)), {source: symbol("unseen")})
        inputs[UNSEEN], unseen_rows = fresh.inputs[0], dict(zip(cross, fresh.outputs, strict=True))
    fixed = FixedStates({inputs.pop(name): it for name, it in next_states.items()}, tables[TOKENS])

    def appended(label: str, rows: Value, length: Size) -> Value:
        """Layers that hold the same columns share a block table."""
        batch, _, added, _ = rows.shape
        table = tables.setdefault(label, KVState(label, batch, length, added))
        if table.sizes != (batch, length, added):
            raise UnsupportedError("the model's layers cache different tokens", fix=WITHOUT_CACHE)
        return ops.swap_axes(table.appended(ops.swap_axes(rows, 1, 2)), 1, 2)

    def keep(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        for label, past in pasts.items():
            if joins_past(node, operands, past):
                return [appended(label, operands[1], node.result.shape[2])]
        if node.results[0] in unseen_rows:
            return [appended("encoder", unseen_rows[node.result], node.result.shape[2])]
        return fixed.changed(node, operands)

    graph = rebuild(joining, keep)
    spare = len(cross) + len(next_states)
    outputs = graph.outputs[: -spare or None]
    effects = *graph.effects, *fixed.writes(graph.outputs[len(outputs) + len(cross) :])
    if not {past.node for past in pasts.values()}.isdisjoint(ancestors(outputs + effects)):
        problem = "the model does more with its cache than add to it"
        raise UnsupportedError(problem, fix=WITHOUT_CACHE)
    if not any(tables[label].pools for label in pasts) and not next_states:
        raise UnsupportedError("the model keeps its past outside the cache", fix=WITHOUT_CACHE)

    types = {name: value.type for name, value in inputs.items()}
    parameters = replace(step.signature.parameters, positional=())
    signature = Signature(parameters, types, step.signature.fixed, step.signature.guards)
    every = [*tables.values(), *[fixed.declared] * bool(next_states)]
    declared = [value for state in every for value in state.inputs]
    pools = [pool for state in every for pool in state.pools]
    graph = Graph((*inputs.values(), *declared, *pools), outputs, effects)
    assemble = step.assemble
    return ImportedModel(
        graph, step.weights, signature, lambda results: assemble([*results, *[None] * spare])[0]
    )

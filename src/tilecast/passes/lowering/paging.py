"""Spells out the KV caches for which a back end has no layout of its own."""

from dataclasses import replace

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Value, ancestors
from tilecast.passes.rewrite import rewrite, rule


@compiler_pass
def spell_out_paging(graph: Graph) -> Graph:
    """The result's last inputs are the pools that it uses, whoever laid those out."""
    if any(isinstance(node.op, ops.PagedAppend) for node in graph.nodes):
        graph = rewrite(graph, [_append_by_put])
    given = [value for value in graph.inputs if not isinstance(value.op, ops.Pages)]
    pools = [node.result for node in ancestors(graph.roots) if isinstance(node.op, ops.Pages)]
    return replace(graph, inputs=(*given, *pools))


@rule(ops.PagedAppend)
def _append_by_put(value: Value, op: ops.PagedAppend, *operands: Value) -> Value:
    return op.decompose(*operands)

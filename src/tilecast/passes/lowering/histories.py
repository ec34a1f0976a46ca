"""Spells out the appends for which a back end has no layout of its own."""

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Value, ancestors
from tilecast.passes.rewrite import rewrite, rule


@compiler_pass
def write_histories(graph: Graph) -> Graph:
    """The result's last inputs are the histories that it writes, whoever made those."""
    if any(isinstance(node.op, ops.Append) for node in graph.nodes):
        graph = rewrite(graph, [_append_by_put])
    given = [it for it in graph.inputs if not isinstance(it.op, ops.History)]
    used = [node.result for node in ancestors(graph.roots) if isinstance(node.op, ops.History)]
    return Graph((*given, *used), graph.outputs, graph.effects)


@rule(ops.Append)
def _append_by_put(value: Value, op: ops.Append, history: Value, rows: Value) -> Value:
    return op.decompose(history, rows)

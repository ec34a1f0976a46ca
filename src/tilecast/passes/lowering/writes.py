"""Lets each `Put` change its table in place, by copying wherever that could be noticed."""

from collections.abc import Sequence

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, rebuild
from tilecast.ir.storage import storage_of, unshaped, written_operand
from tilecast.passes.lowering.steps import copy_of


@compiler_pass
def protect_tables(graph: Graph) -> Graph:
    """For a fused graph. What wants a table as it was before an earlier write reads a snapshot.

    That holds for one order of the steps, so they all become effects.
    """
    if all(written_operand(node) is None for node in graph.nodes):
        return graph
    last_reader = {unshaped(operand): node for node in graph.nodes for operand in node.operands}
    returned = set(map(unshaped, graph.outputs))
    snapshots: dict[Value, Value] = {}
    steps: list[Value] = []

    def listed(result: Value) -> Value:
        if isinstance(result.op, ops.Fused):
            steps.append(result)
        return result

    def unchanged(old: Value, new: Value) -> Value:
        snapshot = snapshots.get(unshaped(old))
        return new if snapshot is None else ops.reshape(snapshot, new.shape)

    def protect(node: Node, rebuilt: Sequence[Value]) -> Sequence[Value]:
        written = {}
        if (at := written_operand(node)) is not None:
            old, table = unshaped(node.operands[at]), rebuilt[at]
            owner = storage_of(table).op
            is_read_only = isinstance(owner, ops.Slot) and not isinstance(owner, ops.State)
            if old in snapshots or is_read_only:
                table = listed(copy_of(unchanged(old, table)))
            elif old in returned or last_reader[old] is not node or _reads_twice(node, old):
                snapshots[old] = listed(copy_of(table))
            written = {at: table}
        operands = dict(enumerate(map(unchanged, node.operands, rebuilt))) | written
        results = node.with_operands([*operands.values()]).results
        listed(results[0])
        return results

    result = rebuild(graph, protect)
    outputs = tuple(map(unchanged, graph.outputs, result.outputs))
    return Graph(result.inputs, outputs, tuple(steps))


def _reads_twice(step: Node, table: Value) -> bool:
    return sum(unshaped(operand) is table for operand in step.operands) > 1

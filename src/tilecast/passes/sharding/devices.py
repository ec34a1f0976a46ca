"""From a partitioned graph to the graph that one process runs: all of its columns, or one."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, rebuild
from tilecast.ir.ops.collectives import AllReduce, Collective
from tilecast.passes.sharding.partition import Partition

# Gives a collective's result from one column's operand, which is missing if it has no share.
Join: TypeAlias = Callable[[Node, Sequence[Value]], Value]


@compiler_pass
def all_columns(graph: Graph) -> Graph:
    """With every operand at hand, a collective is a plain sum or a concatenation."""

    def join(node: Node, operands: Sequence[Value]) -> list[Value] | None:
        if not isinstance(node.op, Collective):
            return None
        if not isinstance(node.op, AllReduce):
            return [node.op.decompose(*operands)]
        # Each product is made again just before its sum, so that it adds to a running total.
        total, *terms = operands
        for term in terms:
            total += term.node.with_operands(term.operands).result
        return [total]

    return rebuild(graph, join)


def one_column(partition: Partition, column: int, join: Join) -> Graph:
    """The work of other columns is left with no reader, and so drops out."""

    def own_part(node: Node, operands: Sequence[Value]) -> list[Value] | None:
        if not isinstance(node.op, Collective):
            return None
        own = (it for it, at in zip(operands, node.op.columns, strict=True) if at == column)
        return [join(node, [*own])]

    # All columns must join in each collective, fail on the same input, and find the same sizes.
    graph = partition.graph
    shared = {*graph.effects, *(it for it in partition.replicated if isinstance(it.op, ops.Check))}
    results = (result for node in graph.nodes for result in node.results)
    effects = (it for it in results if it in shared or isinstance(it.op, Collective))
    inputs = (value for value in graph.inputs if partition.column_of.get(value, column) == column)
    return rebuild(Graph(tuple(inputs), graph.outputs, tuple(effects)), own_part)

"""Keeps embedding tables in the 16-bit type that their checkpoint stores, and widens the rows."""

from collections.abc import Callable, Sequence

from tilecast.ir import ops
from tilecast.ir.dtypes import DType
from tilecast.ir.graph import Graph, Node, Value, rebuild


def narrow_tables(graph: Graph, narrow_type: Callable[[str, str], DType | None]) -> Graph:
    """`narrow_type` takes a weight's name and a module's, and gives None to leave the table be."""

    def type_for(node: Node) -> DType | None:
        if isinstance(node.op, ops.Gather) and isinstance(table := node.operands[0].op, ops.Weight):
            return narrow_type(table.label, node.origin.module)
        return None

    def narrowed(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if (dtype := type_for(node)) is None:
            return None
        table, *indices = operands
        return [ops.cast(ops.Gather()(ops.cast(table, dtype), *indices), table.dtype)]

    return rebuild(graph, narrowed) if any(map(type_for, graph.nodes)) else graph

"""Keeps embedding tables in the 16-bit type that their checkpoint stores, and widens the rows."""

from collections.abc import Callable, Mapping, Sequence

from tilecast.ir import ops
from tilecast.ir.dtypes import DType
from tilecast.ir.graph import Graph, Node, Value, rebuild


def narrow_tables(
    graph: Graph, types: Mapping[str, DType], may_round: Callable[[str], bool]
) -> Graph:
    """`types` are by weight. An update may bring finer values, so the module `may_round` them."""

    def type_for(node: Node) -> DType | None:
        if isinstance(node.op, ops.Gather) and isinstance(table := node.operands[0].op, ops.Weight):
            return types.get(table.label) if may_round(node.origin.module) else None
        return None

    def narrowed(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if (dtype := type_for(node)) is None:
            return None
        table, *indices = operands
        return [ops.cast(ops.Gather()(ops.cast(table, dtype), *indices), table.dtype)]

    return rebuild(graph, narrowed) if types and any(map(type_for, graph.nodes)) else graph

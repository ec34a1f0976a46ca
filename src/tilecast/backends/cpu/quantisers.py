"""Moves quantisation into the kernel that produces the rows, while they are still in cache."""

from collections import Counter
from collections.abc import Sequence

from tilecast.backends.cpu.block_float import BLOCK, Quantise
from tilecast.backends.cpu.ops import PackedMatMul
from tilecast.backends.cpu.winograd import Transform
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, rebuild
from tilecast.ir.sizes import exact_quotient
from tilecast.ir.storage import body_of, unshaped
from tilecast.passes.fusion import anchor_of


def absorb_quantisers(graph: Graph) -> Graph:
    """A producer then has the quantised rows as its last result, after the floats if still read."""
    steps = [node for node in graph.nodes if isinstance(node.op, ops.Fused)]
    readers = Counter(
        map(unshaped, (*graph.outputs, *(it for step in steps for it in step.operands)))
    )
    quantisers = {unshaped(it.operands[0]).node: it for it in steps if _can_be_absorbed(it)}

    absorbed: dict[Node, Value] = {}

    def absorb(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if node in absorbed:
            return [absorbed[node]]
        if node not in quantisers:
            return None
        body, quantiser = body_of(node), quantisers[node]
        floats = body.outputs if readers[node.result] > 1 else ()
        rows = Quantise()(ops.reshape(body.outputs[0], quantiser.operands[0].shape))
        results = ops.Fused(Graph(body.inputs, (*floats, rows))).apply(*operands)
        absorbed[quantiser] = results[-1]
        return results[:1] if floats else node.results  # which nothing will read

    return rebuild(graph, absorb)


def _can_be_absorbed(step: Node) -> bool:
    result = body_of(step).outputs[0]
    if not isinstance(result.op, Quantise) or not isinstance(result.operands[0].op, ops.Input):
        return False
    producer = unshaped(step.operands[0]).node
    anchor = anchor_of(body_of(producer)) if isinstance(producer.op, ops.Fused) else None
    if anchor is None or anchor.results[0].shape[-1:] != step.operands[0].shape[-1:]:
        return False
    if isinstance(anchor.op, PackedMatMul):  # a task must finish whole blocks
        return exact_quotient(BLOCK, anchor.operands[1].shape[-1]) is not None
    return isinstance(anchor.op, ops.RowOp | Transform)

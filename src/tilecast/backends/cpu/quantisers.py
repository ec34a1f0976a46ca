"""Moves quantisation into the kernel that produces the rows, while they are still in cache."""

from collections import Counter

from tilecast.backends.cpu.block_float import BLOCK, Quantise
from tilecast.backends.cpu.ops import PackedMatMul
from tilecast.backends.cpu.winograd import Transform
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value, originating_from
from tilecast.ir.sizes import exact_quotient
from tilecast.passes.fusion import anchor_of
from tilecast.runtime.memory_plan import storage_of


def absorb_quantisers(graph: Graph) -> Graph:
    """A producer then has the quantised rows as its last result, after the floats if still read."""
    steps = [node for node in graph.nodes if isinstance(node.op, ops.Fused)]
    readers = Counter(
        map(storage_of, (*graph.outputs, *(it for step in steps for it in step.operands)))
    )
    quantisers = {storage_of(it.operands[0]).node: it for it in steps if _can_be_absorbed(it)}

    rebuilt: dict[Value, Value] = {parameter: parameter for parameter in graph.inputs}
    for node in graph.nodes:
        if node.result in rebuilt or (
            isinstance(node.op, ops.Reshape) and node.operands[0] not in rebuilt
        ):
            continue
        operands = [rebuilt[operand] for operand in node.operands]
        if node not in quantisers:
            rebuilt[node.result] = node.with_operands(operands).result
            continue
        body, quantiser = _body(node), quantisers[node]
        floats = body.outputs if readers[node.result] > 1 else ()
        rows = Quantise()(ops.reshape(body.outputs[0], quantiser.operands[0].shape))
        with originating_from(node.origin):
            results = ops.Fused(Graph(body.inputs, (*floats, rows))).apply(*operands)
        rebuilt.update(zip((quantiser.result, node.result), results[::-1], strict=False))
    return Graph(graph.inputs, tuple(rebuilt[output] for output in graph.outputs))


def _can_be_absorbed(step: Node) -> bool:
    (result,) = _body(step).outputs
    if not isinstance(result.op, Quantise) or not isinstance(result.operands[0].op, ops.Input):
        return False
    producer = storage_of(step.operands[0]).node
    anchor = anchor_of(_body(producer)) if isinstance(producer.op, ops.Fused) else None
    if anchor is None or anchor.result.shape[-1:] != step.operands[0].shape[-1:]:
        return False
    if isinstance(anchor.op, PackedMatMul):  # a task must finish whole blocks
        return exact_quotient(BLOCK, anchor.operands[1].shape[-1]) is not None
    return isinstance(anchor.op, ops.RowOp | Transform)


def _body(step: Node) -> Graph:
    assert isinstance(step.op, ops.Fused)
    return step.op.body

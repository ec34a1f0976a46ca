"""Moves quantisation into the kernel that produces the rows, while they are still in cache."""

from tilecast.backends.cpu.formats.quantiser import Quantiser
from tilecast.backends.cpu.lowering.packed_matmul import PackedMatMul
from tilecast.backends.cpu.lowering.winograd import Transform
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node
from tilecast.ir.sizes import exact_quotient
from tilecast.ir.storage import body_of
from tilecast.passes.lowering.absorption import absorb
from tilecast.passes.lowering.fusion import anchor_of


def absorb_quantisers(graph: Graph) -> Graph:
    """A producer then has the quantised rows as its last result, after the floats if still read."""
    return absorb(graph, _can_absorb)


def _can_absorb(producer: Node, step: Node) -> bool:
    result, anchor = body_of(step).outputs[0], anchor_of(body_of(producer))
    if not isinstance(result.op, Quantiser) or not isinstance(result.operands[0].op, ops.Input):
        return False
    if anchor is None or anchor.results[0].shape[-1:] != step.operands[0].shape[-1:]:
        return False
    if isinstance(anchor.op, PackedMatMul):  # a task must finish whole blocks
        return exact_quotient(result.op.block, anchor.operands[1].shape[-1]) is not None
    return isinstance(anchor.op, ops.RowOp | Transform)

"""Products at 16bit and 8bit. Those that read the same rows share one quantised copy of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tilecast.backends.cpu.lowering.block_float import block_matmul
from tilecast.backends.cpu.lowering.byte_blocks import byte_matmul
from tilecast.backends.cpu.lowering.equilibration import DepthScales
from tilecast.backends.cpu.lowering.sparsity import skipping_zeros
from tilecast.backends.cpu.targets import Target
from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Op, TensorType, Value, rebuild
from tilecast.passes.pipeline import TIDY
from tilecast.passes.rewrite import rewrite
from tilecast.passes.static import static_values

_PRODUCTS = {"16bit": block_matmul, "8bit": byte_matmul}


@dataclass(frozen=True)
class RoundedMatMul(Op):
    """Stands for a product until all that share its left operand are known."""

    precision: str
    width: int  # of a panel

    def infer(self, *operands: TensorType) -> TensorType:
        return ops.MatMul().infer(*operands)


@compiler_pass
def quantise_products(graph: Graph, target: Target) -> Graph:
    products = [node for node in graph.nodes if isinstance(node.op, RoundedMatMul)]
    if not products:
        return graph
    static = static_values(graph)
    weights: dict[Value, list[Value]] = defaultdict(list)
    for a, b in (node.operands for node in products):
        weights[a] += [b] if b in static else []

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if not isinstance(op := node.op, RoundedMatMul):
            return None
        (rows, matrix), a = node.operands, operands[0]
        multiply = _PRODUCTS[op.precision]
        if matrix not in static:
            return [multiply(a, operands[1], op.width)]
        result = multiply(a, matrix, op.width, _scales(a, weights[rows]))
        return [skipping_zeros(result, a, matrix, target)]

    return rewrite(rebuild(graph, change), TIDY)


def _scales(a: Value, matrices: Sequence[Value]) -> Value:
    """Each matrix of a batch has its own, along the axes that all operands have."""
    stacks = [ops.with_rank(it, a.rank) for it in matrices]
    sizes = zip(*(it.shape[:-2] for it in (a, *stacks)), strict=True)
    return DepthScales(tuple(1 if 1 in it else it[0] for it in sizes))(*stacks)

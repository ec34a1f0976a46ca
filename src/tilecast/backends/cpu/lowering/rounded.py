"""Products on quantised rows. Those that read the same rows share one quantised copy of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.quantiser import Quantiser
from tilecast.backends.cpu.lowering.equilibration import DepthScales
from tilecast.backends.cpu.lowering.packed_matmul import packed_matmul
from tilecast.backends.cpu.lowering.sparsity import skipping_zeros
from tilecast.backends.cpu.targets import Target
from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Op, TensorType, Value, rebuild
from tilecast.ir.sizes import evaluate
from tilecast.passes.pipeline import TIDY
from tilecast.passes.rewrite import rewrite
from tilecast.passes.static import static_values


@dataclass(frozen=True)
class RoundedMatMul(Op):
    """Stands for a product until all that share its left operand are known."""

    format: Format  # one with a quantiser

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
        if not isinstance(node.op, RoundedMatMul):
            return None
        (rows, matrix), a, format = node.operands, operands[0], node.op.format
        assert format.quantiser
        if matrix not in static:
            return [packed_matmul(format.quantiser(a), operands[1], format, target)]
        scaled = _equilibrated(a, matrix, _scales(a, weights[rows]), format.quantiser)
        return [skipping_zeros(packed_matmul(*scaled, format, target), a, matrix, target)]

    return rewrite(rebuild(graph, change), TIDY)


def _scales(a: Value, matrices: Sequence[Value]) -> Value:
    """Each matrix of a batch has its own, along the axes that all operands have."""
    stacks = [ops.with_rank(matrix, a.rank) for matrix in matrices]
    axes = zip(*(operand.shape[:-2] for operand in (a, *stacks)), strict=True)
    return DepthScales(tuple(1 if 1 in sizes else sizes[0] for sizes in axes))(*stacks)


def _equilibrated(a: Value, b: Value, scales: Value, quantiser: Quantiser) -> tuple[Value, Value]:
    """The quantised rows of a * scales, and the matrix that gives a @ b with them."""
    depth = evaluate(b.shape[-2], {})
    down = ops.reshape(scales, (*scales.shape[scales.rank - b.rank : -2], depth, 1))
    return quantiser(a, ops.pad(scales, -1, 0, quantiser.padded(depth) - depth)), b / down

"""Products on quantised rows. Those that read the same rows share one quantised copy of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.levels import Levels
from tilecast.backends.cpu.lowering.equilibration import DepthScales
from tilecast.backends.cpu.lowering.packed_matmul import packed_matmul, prepacked
from tilecast.backends.cpu.lowering.sparsity import skipping_zeros
from tilecast.backends.cpu.targets import Target
from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Op, TensorType, Value, rebuild
from tilecast.ir.sizes import Shape, evaluate
from tilecast.passes.pipeline import TIDY
from tilecast.passes.rewrite import rewrite
from tilecast.passes.static import static_values


@dataclass(frozen=True)
class RoundedMatMul(Op):
    """Stands for a product until all that share its left operand are known."""

    format: Format  # one with a quantiser

    def infer(self, *operands: TensorType) -> TensorType:
        return ops.MatMul().infer(*operands)


@dataclass(frozen=True)
class RoundedLookup(Op):
    """Stands for some columns of a matrix, which are to be read from its panels."""

    format: Levels

    def infer(self, *operands: TensorType) -> TensorType:
        matrix, numbers = operands
        return TensorType(matrix.dtype, (*numbers.shape, matrix.shape[0]))


@compiler_pass
def quantise_products(graph: Graph, target: Target) -> Graph:
    if not any(isinstance(node.op, RoundedMatMul | RoundedLookup) for node in graph.nodes):
        return graph
    static = static_values(graph)
    weights: dict[Value, dict[Value, Format]] = defaultdict(dict)
    for node in graph.nodes:
        if isinstance(node.op, RoundedMatMul) and node.operands[1] in static:
            weights[node.operands[0]][node.operands[1]] = node.op.format

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if isinstance(node.op, RoundedLookup):
            return [_looked_up(node.operands[0], operands[1], node.op.format, target)]
        if not isinstance(node.op, RoundedMatMul):
            return None
        (rows, matrix), a, format = node.operands, operands[0], node.op.format
        quantiser = format.quantiser
        assert quantiser
        if matrix not in static:
            return [packed_matmul(quantiser(a), operands[1], format, target)]
        scales, depth = _scales(a.shape[:-2], weights[rows]), evaluate(matrix.shape[-2], {})
        quantised = quantiser(a, ops.pad(scales, -1, 0, quantiser.padded(depth) - depth))
        product = packed_matmul(quantised, _divided(matrix, scales), format, target)
        return [skipping_zeros(product, a, matrix, target)]

    return rewrite(rebuild(graph, change), TIDY)


def _scales(batch: Shape, formats: Mapping[Value, Format]) -> Value:
    """For matrices that meet the same rows. Each of a batch has its own, if the rows do."""
    rank = max(matrix.rank for matrix in formats)
    stacks = [ops.with_rank(matrix, rank) for matrix in formats]
    own = batch[len(batch) + 2 - rank :]
    axes = zip(own, *(stack.shape[:-2] for stack in stacks), strict=True)
    runs = (it.grid.run for it in formats.values() if isinstance(it, Levels) and not it.may_round)
    shared = tuple(1 if 1 in sizes else sizes[0] for sizes in axes)
    return DepthScales(shared, max(runs, default=1))(*stacks)


def _divided(matrix: Value, scales: Value) -> Value:
    """The matrix that gives the same product with rows that were multiplied by the scales."""
    batch = scales.shape[scales.rank - matrix.rank : -2]
    return matrix / ops.reshape(scales, (*batch, matrix.shape[-2], 1))


def _looked_up(matrix: Value, numbers: Value, format: Levels, target: Target) -> Value:
    """By the recipe of a product with that matrix alone, so that the two share their panels."""
    scales, (depth, count) = _scales((), {matrix: format}), matrix.shape
    panels = prepacked(_divided(matrix, scales), format, target)
    columns = format.columns(panels, numbers.maximum(0).minimum(count - 1), evaluate(depth, {}))
    return columns * ops.reshape(scales, (depth,))

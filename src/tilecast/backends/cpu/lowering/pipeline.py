"""From optimised IR to fused regions that the CPU's kernel generators take."""

from tilecast.backends.cpu.lowering.block_float import Quantise
from tilecast.backends.cpu.lowering.histories import is_appended, packed_keys, packed_values
from tilecast.backends.cpu.lowering.packing import PackedAttention, PackedMatMul, pack
from tilecast.backends.cpu.lowering.quantisers import absorb_quantisers
from tilecast.backends.cpu.lowering.rounded import RoundedMatMul, quantise_products
from tilecast.backends.cpu.lowering.sparsity import skipping_zeros
from tilecast.backends.cpu.lowering.winograd import Transform, with_winograd
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, working_type
from tilecast.ir.graph import Graph, Op, Value
from tilecast.ir.ops.windows import pad_image
from tilecast.ir.sizes import Size, at_most, product
from tilecast.passes.lowering.fusion import Access, fuse
from tilecast.passes.lowering.histories import write_histories
from tilecast.passes.lowering.horizon import stop_at_horizons
from tilecast.passes.lowering.jumps import flatten_control
from tilecast.passes.lowering.recipes import extract_recipes
from tilecast.passes.pipeline import TIDY
from tilecast.passes.rewrite import Rule, rewrite, rule
from tilecast.passes.static import is_static
from tilecast.runtime.options import Options

_THINNEST_FOR_BLOCKS = 64
_FEWEST_ROWS_FOR_A_VARYING_MATRIX = 512


def lower(graph: Graph, target: Target, options: Options) -> tuple[Graph, dict[str, Graph]]:
    """The graph as kernels, and the recipes of the weights that they read."""
    return _lower(with_winograd(graph) if options.winograd else graph, target, options)


def _lower(graph: Graph, target: Target, options: Options) -> tuple[Graph, dict[str, Graph]]:
    graph = stop_at_horizons(graph)
    graph = rewrite(graph, (*TIDY, *_packing_rules(target, options)))
    graph = write_histories(quantise_products(graph, target))
    graph, recipes = extract_recipes(graph)
    fused = absorb_quantisers(fuse(graph, _access))
    return flatten_control(fused, recipes, lambda it: _lower(it, target, options))


@rule(ops.Convolution)
def _convolve_by_products(value: Value, op: ops.Convolution, x: Value, filters: Value) -> Value:
    if all(size == 1 for size in (*filters.shape[:-2], *op.strides)) and op.groups == 1:
        matrix = ops.reshape(filters, filters.shape[-2:])  # each pixel is a row as it stands
        return ops.matmul(pad_image(x, op.padding), matrix)
    return op.decompose(x, filters)


def _packing_rules(target: Target, options: Options) -> tuple[Rule, ...]:
    def packed(matrix: Value) -> Value:
        return pack(ops.widen(matrix), _panel_width(matrix.shape[-1], target))

    @rule(ops.MatMul)
    def pack_matmul(value: Value, op: ops.MatMul, a: Value, b: Value) -> Value:
        if working_type(value.dtype) != F32:
            return op.decompose(a, b)
        if all(size == 1 for size in b.shape[:-2]):
            b = ops.reshape(b, b.shape[-2:])
        else:
            b = ops.with_rank(b, value.rank)
        a = ops.with_rank(ops.widen(a), value.rank)
        precision = options.precision_of(value.node.origin.module)
        is_repaid = is_static(b) or (precision == "16bit" and _has_many_rows(a, b))
        if precision != "float32" and target.pair_product and is_repaid and _gains_from_blocks(b):
            rounded = RoundedMatMul(precision, _panel_width(b.shape[-1], target))
            return ops.cast(rounded(a, ops.widen(b)), value.dtype)
        result = PackedMatMul(b.shape[-1])(a, packed(b))
        if is_static(b):
            result = skipping_zeros(result, a, ops.widen(b), target)
        return ops.cast(result, value.dtype)

    @rule(ops.Attention)
    def pack_attention(value: Value, op: ops.Attention, *operands: Value) -> Value:
        if working_type(value.dtype) != F32:
            return op.decompose(*operands)
        query, key, values, bias, keep = operands
        if is_appended(key) and is_appended(values):
            value_width = _panel_width(values.shape[3], target)
            matrices = packed_keys(key, target.columns), packed_values(values, value_width)
        else:
            matrices = packed(ops.transpose(key, (0, 2, 3, 1))), packed(ops.swap_axes(values, 1, 2))
        attention = PackedAttention(op, key.shape[1], values.shape[3])
        return ops.cast(attention(ops.widen(query), *matrices, ops.widen(bias), keep), value.dtype)

    return _convolve_by_products, pack_matmul, pack_attention


def _gains_from_blocks(b: Value) -> bool:
    """Weights are quantised once, but rows at every call, which a thin product cannot repay."""
    return all(at_most(_THINNEST_FOR_BLOCKS, size) for size in b.shape[-2:])


def _has_many_rows(a: Value, b: Value) -> bool:
    """Enough to repay quantising one matrix of fixed sizes at every call, as for an input."""
    is_fixed = b.rank == 2 and all(isinstance(size, int) for size in b.shape)
    return is_fixed and at_most(_FEWEST_ROWS_FOR_A_VARYING_MATRIX, product(a.shape[:-1]))


def _panel_width(columns: Size, target: Target) -> int:
    """The widest panel that wastes little on padding."""
    if not isinstance(columns, int):
        return target.columns
    widths = range(target.columns, 0, -target.lanes)
    # A panel costs its width, and about one more vector for reading the left operand again.
    return min(widths, key=lambda width: -(-columns // width) * (width + target.lanes))


def _access(op: Op, position: int) -> Access:
    if isinstance(op, PackedMatMul | Transform) or (isinstance(op, Quantise) and position):
        return Access.MEMORY
    if isinstance(op, PackedAttention):
        return (Access.ONCE, Access.MEMORY, Access.MEMORY, Access.OFTEN, Access.OFTEN)[position]
    return Access.ONCE

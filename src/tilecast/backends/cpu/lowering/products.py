"""Turns matrix products and convolutions into products on prepacked panels."""

from tilecast.backends.cpu.lowering.packing import PackedMatMul, pack, panel_width
from tilecast.backends.cpu.lowering.rounded import RoundedMatMul
from tilecast.backends.cpu.lowering.sparsity import skipping_zeros
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, working_type
from tilecast.ir.graph import Value
from tilecast.ir.ops.windows import pad_image
from tilecast.ir.sizes import at_most, product
from tilecast.passes.rewrite import Rule, rule
from tilecast.passes.static import is_static
from tilecast.runtime.options import Options

_THINNEST_FOR_BLOCKS = 64
_FEWEST_ROWS_FOR_A_VARYING_MATRIX = 512


@rule(ops.Convolution)
def _convolve_by_products(value: Value, op: ops.Convolution, x: Value, filters: Value) -> Value:
    if all(size == 1 for size in (*filters.shape[:-2], *op.strides)) and op.groups == 1:
        matrix = ops.reshape(filters, filters.shape[-2:])  # each pixel is a row as it stands
        return ops.matmul(pad_image(x, op.padding), matrix)
    return op.decompose(x, filters)


def product_rules(target: Target, options: Options) -> tuple[Rule, ...]:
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
            rounded = RoundedMatMul(precision, panel_width(b.shape[-1], target))
            return ops.cast(rounded(a, ops.widen(b)), value.dtype)
        result = PackedMatMul(b.shape[-1])(a, pack(ops.widen(b), panel_width(b.shape[-1], target)))
        if is_static(b):
            result = skipping_zeros(result, a, ops.widen(b), target)
        return ops.cast(result, value.dtype)

    return _convolve_by_products, pack_matmul


def _gains_from_blocks(b: Value) -> bool:
    """Weights are quantised once, but rows at every call, which a thin product cannot repay."""
    return all(at_most(_THINNEST_FOR_BLOCKS, size) for size in b.shape[-2:])


def _has_many_rows(a: Value, b: Value) -> bool:
    """Enough to repay quantising one matrix of fixed sizes at every call, as for an input."""
    is_fixed = b.rank == 2 and all(isinstance(size, int) for size in b.shape)
    return is_fixed and at_most(_FEWEST_ROWS_FOR_A_VARYING_MATRIX, product(a.shape[:-1]))

"""Turns matrix products and convolutions into products on prepacked panels."""

from tilecast.backends.cpu.formats.table import choose_format
from tilecast.backends.cpu.lowering.grids import Grids, stored_format
from tilecast.backends.cpu.lowering.integers import integer_product
from tilecast.backends.cpu.lowering.packed_matmul import packed_matmul
from tilecast.backends.cpu.lowering.rounded import RoundedMatMul
from tilecast.backends.cpu.lowering.sparsity import skipping_zeros
from tilecast.backends.cpu.lowering.winograd import WinogradImage
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Value
from tilecast.ir.ops.views import viewed
from tilecast.ir.ops.windows import pad_image
from tilecast.passes.rewrite import Rule, rule
from tilecast.passes.static import is_static
from tilecast.runtime.options import Options

# Its transforms magnify rounding, and save more multiplications than bytes would.
_TOO_COARSE_FOR_WINOGRAD = "int8", "4bit"


@rule(ops.Convolution)
def _convolve_by_products(value: Value, op: ops.Convolution, x: Value, filters: Value) -> Value:
    if all(size == 1 for size in (*filters.shape[:-2], *op.strides)) and op.groups == 1:
        matrix = ops.reshape(filters, filters.shape[-2:])  # each pixel is a row as it stands
        return ops.matmul(pad_image(x, op.padding), matrix)
    return op.decompose(x, filters)


def product_rules(target: Target, options: Options, grids: Grids) -> tuple[Rule, ...]:
    @rule(ops.MatMul)
    def pack_matmul(value: Value, op: ops.MatMul, a: Value, b: Value) -> Value:
        if all(size == 1 for size in b.shape[:-2]):
            b = ops.reshape(b, b.shape[-2:])
        else:
            b = ops.with_rank(b, value.rank)
        a, b = ops.with_rank(ops.widen(a), value.rank), ops.widen(b)
        if a.dtype != F32:
            return integer_product(a, b, target) or op.decompose(*value.operands)
        precision = options.precision_of(value.node.origin.module)
        if precision in _TOO_COARSE_FOR_WINOGRAD and isinstance(viewed(a).op, WinogradImage):
            precision = "16bit"
        stored = stored_format(target, precision, a, b, grids)
        format = stored or choose_format(target, precision, a, b)
        if format.quantiser:
            return ops.cast(RoundedMatMul(format)(a, b), value.dtype)
        result = packed_matmul(a, b, format, target)
        if is_static(b):
            result = skipping_zeros(result, a, b, target)
        return ops.cast(result, value.dtype)

    return _convolve_by_products, pack_matmul

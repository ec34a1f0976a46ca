"""The quantised ops of ONNX Runtime's own domain."""

import operator
from collections.abc import Callable

from tilecast.frontends.onnx.translations import recurrence
from tilecast.frontends.onnx.translations.fused_attention import self_attention
from tilecast.frontends.onnx.translations.norms import affine
from tilecast.frontends.onnx.translations.products import matmul
from tilecast.frontends.onnx.translations.quantised import (
    along,
    dequantised,
    integer_matmul,
    quantise_by_range,
    quantised,
    requantised,
)
from tilecast.frontends.onnx.translations.registry import OnnxOp, padded, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, FLOATS, I64, U8
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Size, ceildiv
from tilecast.library.movement import repeat, take, wrapped_indices


@translates("com.microsoft.MatMulIntegerToFloat")
def scaled_matmul(
    op: OnnxOp, a: Value, b: Value, a_scale: Value, b_scale: Value, *others: Value | None
) -> Value:
    a_zero, b_zero, bias = padded(others, 3)
    sums = ops.cast(integer_matmul(op, a, b, a_zero, b_zero), F32)
    factor = ops.cast(along(a, -1, a_scale), F32) * ops.cast(along(b, -1, b_scale), F32)
    return ops.cast(affine(op, sums, factor, bias), a_scale.dtype)


@translates("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    op: OnnxOp,
    x: Value,
    b: Value,
    scale: Value,
    zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    a, a_scale, a_zero = quantise_by_range(op, x)
    return scaled_matmul(op, a, b, a_scale, scale, a_zero, zero, bias)


@translates("com.microsoft.QAttention")
def attention(op: OnnxOp, a: Value, b: Value, bias: Value, *others: Value) -> list[Value]:
    a_scale, b_scale, mask, a_zero, b_zero, past = padded(others, 6)
    assert a_scale and b_scale
    projected = scaled_matmul(op, a, b, a_scale, b_scale, a_zero, b_zero, bias)
    return self_attention(op, projected, mask, past, None)


@translates("com.microsoft.DynamicQuantizeLSTM")
def lstm(op: OnnxOp, x: Value, w: Value, r: Value, *others: Value) -> list[Value]:
    def by(*tensors: Value) -> recurrence.Product:
        return lambda rows, direction, *_: dynamic_matmul(
            op, rows, *(recurrence.row_of(own, direction) for own in tensors)
        )

    products = by(w, *others[5:7]), by(r, *others[7:9])
    return recurrence.layer(op, "LSTM", x, r.shape[1], *products, others[:5])


@translates("com.microsoft.QGemm")
def gemm(op: OnnxOp, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, *others = operands
    bias, scale, zero = padded(others, 3)
    a, b = (
        ops.swap_axes(x, 0, 1) if op.get(f"trans{side}", 0) else x
        for x, side in [(a, "A"), (b, "B")]
    )
    sums = affine(op, integer_matmul(op, a, b, a_zero, b_zero), None, bias)
    factor = op.get("alpha", 1.0) * ops.reshape(a_scale, ()) * along(b, -1, b_scale)
    if scale and zero:
        return requantised(sums, factor / ops.reshape(scale, ()), zero)
    return ops.cast(sums, F32) * factor


def _on_two(name: str, function: Callable[[Value, Value], Value]) -> None:
    @translates(f"com.microsoft.QLinear{name}")
    def translation(op: OnnxOp, *operands: Value) -> Value:
        a, b = op.shapes.aligned(dequantised(*operands[:3]), dequantised(*operands[3:6]))
        scale, zero = (*operands[6:], None)[:2]
        assert scale
        return quantised(function(a, b), scale, zero, operands[0].dtype)


_on_two("Add", operator.add)
_on_two("Mul", operator.mul)


@translates("com.microsoft.QLinearGlobalAveragePool")
def average(
    op: OnnxOp, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value
) -> Value:
    space = range(1, x.rank - 1) if op.get("channels_last", 0) else range(2, x.rank)
    return quantised(ops.mean(dequantised(x, x_scale, x_zero), space), scale, zero)


def _unpacked(packed: Value, bits: int, count: Size) -> Value:
    """The first codes along the last axis. Each byte holds several, with the lowest bits first."""
    require(packed.dtype == U8, f"{packed.type} does not hold packed codes")
    spaced = ops.reshape(packed, (*packed.shape, 1))
    codes = ops.concat([(spaced >> low) & (2**bits - 1) for low in range(0, 8, bits)], -1)
    rows = ops.reshape(codes, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))
    return ops.narrow(rows, -1, 0, count)


@translates("com.microsoft.MatMulNBits")
def blockwise_matmul(
    op: OnnxOp, x: Value, packed: Value, scales: Value, *others: Value | None
) -> Value:
    """The weights are dequantised once. `accuracy_level` only permits a coarser product."""
    zeros, groups, bias = padded(others, 3)
    op.refuse(g_idx=groups)
    op.get("accuracy_level")
    bits, depth, columns, block = op.choice("bits", 4, 2, 8), op["K"], op["N"], op["block_size"]
    blocks = ceildiv(depth, block)
    codes = _unpacked(ops.reshape(packed, (columns, blocks, block * bits // 8)), bits, block)
    if zeros and zeros.dtype not in FLOATS:
        zeros = _unpacked(ops.reshape(zeros, (columns, ceildiv(blocks * bits, 8))), bits, blocks)
    zero = ops.reshape(ops.cast(zeros, F32), (columns, blocks, 1)) if zeros else 2 ** (bits - 1)
    weights = (ops.cast(codes, F32) - zero) * ops.reshape(
        ops.cast(scales, F32), (columns, blocks, 1)
    )
    matrix = ops.narrow(ops.reshape(weights, (columns, blocks * block)), 1, 0, depth)
    y = matmul(op, ops.cast(x, F32), ops.swap_axes(matrix, 0, 1))
    return ops.cast(affine(op, y, None, bias), x.dtype)


@translates("com.microsoft.GatherBlockQuantized")
def blockwise_gather(
    op: OnnxOp, table: Value, index: Value, scales: Value, zeros: Value | None = None
) -> Value:
    """Rows of a table that is quantised along its last axis. An index out of range gives zeros."""
    op.choice("gather_axis", 0)
    op.choice("quantize_axis", 1, -1)
    require(table.rank == 2, f"{op.name} takes a matrix, not {table.type}")
    bits, block, extent = op.choice("bits", 4, 2, 8), op.get("block_size", 128), table.shape[0]
    places = wrapped_indices(ops.cast(index, I64), extent)
    codes, scales, zeros = (
        take(table, 0, places),
        take(scales, 0, places),
        zeros and take(zeros, 0, places),
    )
    if table not in op.importer.nibbles:
        codes = _unpacked(codes, bits, table.shape[1] * (8 // bits))
        middle = ops.broadcast(ops.constant(2 ** (bits - 1), U8), scales.shape)
        zeros = _unpacked(zeros, bits, scales.shape[-1]) if zeros else middle

    def spread(numbers: Value) -> Value:
        return ops.narrow(repeat(numbers, index.rank, block), -1, 0, codes.shape[-1])

    rows = ops.cast(dequantised(codes, spread(scales), zeros and spread(zeros)), scales.dtype)
    return ops.select(ops.reshape((places >= 0) & (places < extent), (*index.shape, 1)), rows, 0)

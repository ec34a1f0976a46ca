"""Quantised tensors and their products, which are exact sums of integers."""

from tilecast.frontends.onnx.tensors import dtype_of
from tilecast.frontends.onnx.translations.convolution import convolved, with_bias
from tilecast.frontends.onnx.translations.products import matmul
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I32, INTEGERS, U8, DType, extremes
from tilecast.ir.graph import Value, require
from tilecast.library.movement import repeat


def quantised(x: Value, scale: Value, zero: Value | None, dtype: DType = U8) -> Value:
    """Rounds halves to even, and saturates. The type is that of `zero`, if there is one."""
    dtype = zero.dtype if zero else dtype
    require(dtype in INTEGERS, f"cannot quantise to {dtype}")
    steps = ops.cast(ops.elementwise("round", x / ops.cast(scale, x.dtype)), F32)
    low, high = extremes(dtype)
    return ops.cast(
        (steps + ops.cast(zero, F32) if zero else steps).maximum(low).minimum(high), dtype
    )


def centred(x: Value, zero: Value | None) -> Value:
    """The integers less their zero point."""
    require(x.dtype in INTEGERS, f"{x.type} is not quantised")
    return ops.cast(x, I32) - ops.cast(zero, I32) if zero else ops.cast(x, I32)


def dequantised(x: Value, scale: Value, zero: Value | None = None) -> Value:
    return ops.cast(centred(x, zero), F32) * ops.cast(scale, F32)


def along(x: Value, axis: int, numbers: Value) -> Value:
    """One number, or one for each place along the axis, so as to broadcast to x."""
    if numbers.type.elements == 1:
        return ops.reshape(numbers, ())
    if numbers.rank != 1:
        return numbers
    return ops.reshape(numbers, (x.shape[axis], *(1,) * (x.rank - axis % x.rank - 1)))


def _spread(op: OnnxOp, x: Value, numbers: Value) -> Value:
    """Scales or zero points: for the whole tensor, along an axis, or for blocks along it."""
    if numbers.type.elements == 1:
        return ops.reshape(numbers, ())
    axis = op.axis(x, op.get("axis", 1))
    if not (block := op.get("block_size", 0)):
        return along(x, axis, op.shapes.conformed(numbers, [x.shape[axis]]))
    return op.shapes.conformed(
        ops.narrow(repeat(numbers, axis, block), axis, 0, x.shape[axis]), x.shape
    )


@translates("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantise(op: OnnxOp, x: Value, scale: Value, zero: Value | None = None) -> Value:
    op.get("axis")
    precision = dtype_of(op["precision"]) if op.get("precision") else scale.dtype
    dtype = dtype_of(op["output_dtype"]) if op.get("output_dtype") else U8
    x = ops.cast(x, F32 if precision in INTEGERS else precision)
    return quantised(x, _spread(op, x, scale), zero and _spread(op, x, zero), dtype)


@translates("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantise(op: OnnxOp, x: Value, scale: Value, zero: Value | None = None) -> Value:
    op.get("axis")
    y = dequantised(x, _spread(op, x, scale), zero and _spread(op, x, zero))
    return ops.cast(y, dtype_of(op["output_dtype"]) if op.get("output_dtype") else scale.dtype)


@translates("DynamicQuantizeLinear")
def quantise_by_range(op: OnnxOp, x: Value) -> list[Value]:
    """Gives the integers, their scale and their zero point. All zeros get a scale of 1."""

    def extreme(function: str) -> Value:  # by rows first, so that threads share the work
        rows = ops.reduce(function, x, range(x.rank)[-1:])
        return ops.elementwise(
            function, ops.reshape(ops.reduce(function, rows, range(x.rank - 1)), ()), 0
        )

    low, high = extreme("minimum"), extreme("maximum")
    scale = ops.select(low.equals(high), 1, (high - low) / 255)
    zero = quantised(-low, scale, None)
    return [quantised(x, scale, zero), scale, zero]


@translates("MatMulInteger")
def integer_matmul(
    op: OnnxOp, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    a_zero, b_zero = a_zero and along(a, -2, a_zero), b_zero and along(b, -1, b_zero)
    return matmul(op, centred(a, a_zero), centred(b, b_zero))


def _integer_conv(
    op: OnnxOp, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None
) -> Value:
    x_zero, w_zero = x_zero and ops.reshape(x_zero, ()), w_zero and along(w, 0, w_zero)
    return convolved(op, centred(x, x_zero), centred(w, w_zero))


@translates("ConvInteger")
def integer_conv(
    op: OnnxOp, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Value:
    return with_bias(op, _integer_conv(op, x, w, x_zero, w_zero), None)


def requantised(sums: Value, factor: Value, zero: Value) -> Value:
    return quantised(ops.cast(sums, F32) * factor, ops.constant(1, F32), ops.reshape(zero, ()))


@translates("QLinearMatMul")
def quantised_matmul(op: OnnxOp, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    a_scale, b_scale, scale = (ops.cast(own, F32) for own in (a_scale, b_scale, scale))
    factor = along(a, -2, a_scale) * along(b, -1, b_scale) / ops.reshape(scale, ())
    return requantised(integer_matmul(op, a, b, a_zero, b_zero), factor, zero)


@translates("QLinearConv")
def quantised_conv(op: OnnxOp, *operands: Value) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    sums = with_bias(op, _integer_conv(op, x, w, x_zero, w_zero), bias[0] if bias else None)
    factor = ops.reshape(x_scale, ()) * along(sums, 1, w_scale) / ops.reshape(scale, ())
    return requantised(sums, factor, zero)

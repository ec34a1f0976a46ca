"""Between floats and integers. A scale or a zero point is a number, or a tensor along `axis`."""

from tilecast import ops
from tilecast.compat.formulas import along
from tilecast.compat.ttnn.operation import Value, op_with
from tilecast.compat.ttnn.types import DataType

__all__ = ["dequantize", "quantize", "requantize"]


@op_with(dtype=DataType.INT32)
def quantize(x: Value, scale: Value, zero_point: Value, axis: int | None = None) -> Value:
    return ops.round(x / _along(scale, x, axis) + _along(zero_point, x, axis))


@op_with(dtype=DataType.BFLOAT16)
def dequantize(x: Value, scale: Value, zero_point: Value, axis: int | None = None) -> Value:
    return _centred(x, zero_point, axis) * _along(scale, x, axis)


@op_with(dtype=DataType.INT32)
def requantize(
    x: Value,
    in_scale: Value,
    in_zero_point: Value,
    out_scale: Value,
    out_zero_point: Value,
    axis: int | None = None,
) -> Value:
    ratio = _along(in_scale, x, axis) / _along(out_scale, x, axis)
    return ops.round(_centred(x, in_zero_point, axis) * ratio + _along(out_zero_point, x, axis))


def _centred(codes: Value, zero_point: Value, axis: int | None) -> Value:
    return ops.cast(codes, "float32") - _along(zero_point, codes, axis)


def _along(parameter: Value, x: Value, axis: int | None) -> Value:
    if not hasattr(parameter, "shape"):
        return parameter
    return ops.reshape(parameter, []) if axis is None else along(parameter, x, axis)

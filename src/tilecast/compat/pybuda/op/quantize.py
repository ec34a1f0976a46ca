"""Between floats and scaled integers."""

from typing import Any

import torch

from tilecast import ops
from tilecast.compat.formulas import Value, along
from tilecast.compat.pybuda.op.definition import pybuda_op


@pybuda_op
def Quantize(operandA: Value, operandB: Value, zero_point: int, axis: int, out_dtype: Any) -> Value:
    steps = ops.divide(operandA, _along(operandB, operandA, axis), dtype="float32")
    return ops.cast(ops.round(steps) + zero_point, out_dtype)


@pybuda_op
def Dequantize(
    operandA: Value,
    operandB: Value,
    zero_point: int,
    axis: int = -1,
    out_dtype: Any = torch.float32,
) -> Value:
    steps = ops.cast(operandA, "float32") - zero_point
    return ops.multiply(steps, _along(operandB, operandA, axis), dtype=out_dtype)


@pybuda_op
def Requantize(
    operandA: Value,
    operand_inp_scale: Value,
    operand_out_scale: Value,
    input_zero_point: float,
    output_zero_point: float,
    out_dtype: Any,
    axis: int = -1,
    rounding: str = "None",
) -> Value:
    steps = ops.cast(operandA, "float32") - input_zero_point
    scaled = steps * _along(operand_inp_scale / operand_out_scale, operandA, axis)
    return ops.cast(ops.round(scaled + output_zero_point), out_dtype)


@pybuda_op
def BudaRequantize(
    operandA: Value,
    scale: Value,
    zero_point: float,
    out_dtype: Any,
    axis: int = -1,
    rounding: str = "None",
) -> Value:
    return ops.cast(ops.round(ops.cast(operandA, "float32") * scale + zero_point), out_dtype)


def _along(scale: Value, x: Value, dim: int) -> Value:
    """A vector has one scale for each slice along `dim`."""
    return along(scale, x, dim) if len(scale.shape) == 1 else scale

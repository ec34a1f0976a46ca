"""Ops on single elements."""

from collections.abc import Callable

import torch

from tilecast import ops
from tilecast.compat.formulas import Value, heaviside
from tilecast.compat.pybuda.op.definition import pybuda_op
from tilecast.compat.pybuda.tensor import Tensor
from tilecast.compat.refusals import refuse, refuse_options


def _unary(name: str, function: Callable[..., Value]) -> Callable[..., Tensor]:
    return pybuda_op(lambda operandA: function(operandA), name)


def _binary(name: str, function: Callable[..., Value]) -> Callable[..., Tensor]:
    return pybuda_op(lambda operandA, operandB: function(operandA, operandB), name)


def _as_numbers(predicate: Callable[..., Value]) -> Callable[..., Value]:
    """PyBuda gives 0 and 1 in the type of the first operand."""
    return lambda first, *others: predicate(first, *others, dtype=first.dtype)


Abs = _unary("Abs", ops.abs)
Buffer = _unary("Buffer", ops.copy)
Cosine = _unary("Cosine", ops.cos)
Exp = _unary("Exp", ops.exp)
Identity = _unary("Identity", ops.copy)
Log = _unary("Log", ops.log)
LogicalNot = _unary("LogicalNot", _as_numbers(ops.logical_not))
Reciprocal = _unary("Reciprocal", ops.reciprocal)
Sigmoid = _unary("Sigmoid", ops.sigmoid)
Sine = _unary("Sine", ops.sin)
Sqrt = _unary("Sqrt", ops.sqrt)
Tanh = _unary("Tanh", ops.tanh)
Tilize = _unary("Tilize", ops.copy)

Add = _binary("Add", ops.add)
Divide = _binary("Divide", ops.divide)
Equal = _binary("Equal", _as_numbers(ops.equal))
Greater = _binary("Greater", _as_numbers(ops.greater))
GreaterEqual = _binary("GreaterEqual", _as_numbers(ops.greater_equal))
Heaviside = _binary("Heaviside", heaviside)
Less = _binary("Less", _as_numbers(ops.less))
LessEqual = _binary("LessEqual", _as_numbers(ops.less_equal))
LogicalAnd = _binary("LogicalAnd", _as_numbers(ops.logical_and))
Max = _binary("Max", ops.maximum)
Min = _binary("Min", ops.minimum)
Multiply = _binary("Multiply", ops.multiply)
NotEqual = _binary("NotEqual", _as_numbers(ops.not_equal))
Power = _binary("Power", ops.power)
Subtract = _binary("Subtract", ops.subtract)


@pybuda_op
def Constant(*, constant: float) -> Value:
    return Tensor(torch.tensor([float(constant)]))


@pybuda_op
def Pow(operandA: Value, exponent: float) -> Value:
    return ops.power(operandA, exponent)


@pybuda_op
def Clip(operandA: Value, min: float, max: float) -> Value:
    return ops.clip(operandA, min, max)


@pybuda_op
def Relu(operandA: Value, threshold: float = 0.0, mode: str = "min") -> Value:
    """With "min", what is below the threshold becomes 0. With "max", the threshold is a cap."""
    if mode == "max":
        return ops.relu(ops.minimum(operandA, threshold))
    if mode != "min":
        refuse(f"pybuda.op.Relu with mode={mode!r}")
    return ops.where(operandA < threshold, 0, operandA) if threshold else ops.relu(operandA)


@pybuda_op
def LeakyRelu(operandA: Value, alpha: float) -> Value:
    return ops.leaky_relu(operandA, alpha)


@pybuda_op
def Gelu(operandA: Value, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        refuse(f"pybuda.op.Gelu with approximate={approximate!r}")
    return ops.gelu(operandA, approximate == "tanh")


@pybuda_op
def Where(condition: Value, x: Value, y: Value) -> Value:
    return ops.where(condition, x, y)


@pybuda_op
def Dropout(operandA: Value, p: float = 0.5, training: bool = True, seed: int = 0) -> Value:
    refuse_options("pybuda.op.Dropout", training=bool(training and p))
    return ops.copy(operandA)


@pybuda_op
def DRAMQueue(operandA: Value, *, num_entries: int) -> Value:
    return ops.copy(operandA)

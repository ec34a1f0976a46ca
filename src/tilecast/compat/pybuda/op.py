"""The ops that a `PyBudaModule` is written in, with PyBuda's names for their parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilecast import ops
from tilecast.compat.formulas import Value, axis_of, heaviside, narrowed, stacked, tiled, unsqueezed
from tilecast.compat.pybuda.tensor import Tensor
from tilecast.compat.pybuda.tracing import pybuda_op
from tilecast.compat.refusals import Misuse, refuse, refuse_options, refusing

__getattr__ = refusing("pybuda.op")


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

Add = _binary("Add", ops.add)
Divide = _binary("Divide", ops.divide)
Equal = _binary("Equal", _as_numbers(ops.equal))
Greater = _binary("Greater", _as_numbers(ops.greater))
GreaterEqual = _binary("GreaterEqual", _as_numbers(ops.greater_equal))
Heaviside = _binary("Heaviside", heaviside)
Less = _binary("Less", _as_numbers(ops.less))
LessEqual = _binary("LessEqual", _as_numbers(ops.less_equal))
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
def ReduceSum(operandA: Value, dim: int) -> Value:
    return ops.sum(operandA, dim, keepdims=True)


@pybuda_op
def ReduceAvg(operandA: Value, dim: int) -> Value:
    return ops.mean(operandA, dim, keepdims=True)


@pybuda_op
def ReduceMax(operandA: Value, dim: int, stride: int = -1) -> Value:
    is_strided = stride not in (-1, operandA.shape[axis_of(operandA, dim)])
    refuse_options("pybuda.op.ReduceMax", stride=is_strided)
    return ops.max(operandA, dim, keepdims=True)


@pybuda_op
def Argmax(operandA: Value, dim: int | None = None) -> Value:
    return ops.argmax(operandA, dim, keepdims=True, dtype=operandA.dtype)


@pybuda_op
def CumSum(operandA: Value, axis: int, exclusive: bool = False) -> Value:
    refuse_options("pybuda.op.CumSum", exclusive=exclusive)
    return ops.cumsum(operandA, axis)


@pybuda_op
def Softmax(operandA: Value, *, dim: int, stable: bool = True) -> Value:
    return ops.softmax(operandA, dim)


@pybuda_op
def LogSoftmax(operandA: Value, *, dim: int, stable: bool = True) -> Value:
    return ops.log_softmax(operandA, dim)


@pybuda_op
def Layernorm(
    operandA: Value, weights: Value, bias: Value, dim: int = -1, epsilon: float = 1e-5
) -> Value:
    """Over the one dimension, and not over those after it."""
    normalised = ops.layer_norm(ops.swapaxes(operandA, dim, -1), eps=epsilon)
    return ops.swapaxes(normalised, dim, -1) * weights + bias


@pybuda_op
def Matmul(operandA: Value, operandB: Value, bias: Value = None) -> Value:
    product = ops.matmul(operandA, operandB)
    return product if bias is None else product + bias


@pybuda_op
def Embedding(embedding_table: Value, indices: Value) -> Value:
    return ops.gather(embedding_table, indices)


@pybuda_op
def Reshape(operandA: Value, shape: Sequence[int]) -> Value:
    return ops.reshape(operandA, shape)


@pybuda_op
def Transpose(
    operandA: Value, dim0: int, dim1: int, z_dim_slice: int = -1, out_dtype: Any = None
) -> Value:
    """The last two say how the chip lays out and stores the result."""
    return ops.swapaxes(operandA, dim0, dim1)


@pybuda_op
def Unsqueeze(operandA: Value, dim: int) -> Value:
    return unsqueezed(operandA, dim)


@pybuda_op
def Squeeze(operandA: Value, dim: int) -> Value:
    axis, sizes = axis_of(operandA, dim), enumerate(operandA.shape)
    return ops.reshape(operandA, [size for at, size in sizes if (at, size) != (axis, 1)])


@pybuda_op
def Index(operandA: Value, dim: int, start: int, stop: int | None = None, stride: int = 1) -> Value:
    if stop is None:
        return narrowed(operandA, dim, start, 1)
    return operandA[(*[slice(None)] * axis_of(operandA, dim), slice(start, stop, stride))]


@pybuda_op
def Narrow(operandA: Value, dim: int, start: int, length: int, original_length: int) -> Value:
    return narrowed(operandA, dim, start, length)


@pybuda_op
def Broadcast(operandA: Value, dim: int, shape: int) -> Value:
    sizes = [*operandA.shape]
    sizes[axis_of(operandA, dim)] = shape
    return ops.broadcast_to(operandA, sizes)


@pybuda_op
def Repeat(operandA: Value, factors: Sequence[int]) -> Value:
    return tiled(operandA, factors)


@pybuda_op
def Concatenate(*operands: Value, axis: int) -> Value:
    return ops.concat(operands, axis)


@pybuda_op
def Stack(*operands: Value, axis: int) -> Value:
    return stacked(operands, axis)


@pybuda_op
def HSlice(operandA: Value, slices: int) -> Value:
    """[w, z, r, slices * c] to [w, z * slices, r, c]. The result has at least four dimensions."""
    *outer, z, r, c = _with_ones(operandA, 4)
    parts = ops.reshape(operandA, [*outer, z, r, slices, _share(c, slices)])
    return ops.reshape(ops.swapaxes(parts, -2, -3), [*outer, z * slices, r, c // slices])


@pybuda_op
def HStack(operandA: Value, slices: int = -1) -> Value:
    """The inverse of `HSlice`. By default all of z is joined."""
    *outer, z, r, c = _with_ones(operandA, 3)
    slices = z if slices == -1 else slices
    parts = ops.reshape(operandA, [*outer, _share(z, slices), slices, r, c])
    return ops.reshape(ops.swapaxes(parts, -2, -3), [*outer, z // slices, r, slices * c])


@pybuda_op
def VSlice(operandA: Value, slices: int) -> Value:
    """[w, z, slices * r, c] to [w, z * slices, r, c]."""
    *outer, z, r, c = _with_ones(operandA, 3)
    return ops.reshape(operandA, [*outer, z * slices, _share(r, slices), c])


@pybuda_op
def VStack(operandA: Value, slices: int = -1) -> Value:
    """The inverse of `VSlice`. By default all of z is joined."""
    *outer, z, r, c = _with_ones(operandA, 3)
    slices = z if slices == -1 else slices
    return ops.reshape(operandA, [*outer, _share(z, slices), slices * r, c])


def _with_ones(x: Value, least_rank: int) -> tuple[int, ...]:
    return (1,) * (least_rank - len(x.shape)) + x.shape


def _share(size: int, slices: int) -> int:
    if slices < 1 or size % slices:
        raise Misuse(f"{size} does not divide into {slices} slices")
    return size // slices

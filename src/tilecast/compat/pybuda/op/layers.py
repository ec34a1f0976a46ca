"""Products, lookups and norms."""

from tilecast import ops
from tilecast.compat.formulas import Value, along
from tilecast.compat.pybuda.op.definition import pybuda_op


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
def Batchnorm(
    operandA: Value,
    weights: Value,
    bias: Value,
    running_mean: Value,
    running_var: Value,
    epsilon: float = 1e-5,
) -> Value:
    gain, shift, mean, variance = (
        along(vector, operandA, 1) for vector in (weights, bias, running_mean, running_var)
    )
    return (operandA - mean) * ops.rsqrt(variance + epsilon) * gain + shift

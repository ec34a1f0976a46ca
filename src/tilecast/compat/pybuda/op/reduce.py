"""Ops along one dimension, which they keep."""

from tilecast import ops
from tilecast.compat.formulas import Value, axis_of
from tilecast.compat.pybuda.op.definition import pybuda_op
from tilecast.compat.pybuda.op.tm import share
from tilecast.compat.refusals import refuse_options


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
def GroupedReduceAvg(operandA: Value, dim: int, groups: int, keep_dims: bool = False) -> Value:
    """The mean of each group of neighbours. With `keep_dims`, it stands for each of them."""
    axis, shape = axis_of(operandA, dim), operandA.shape
    size = share(shape[axis], groups)
    grouped = ops.reshape(operandA, [*shape[:axis], groups, size, *shape[axis + 1 :]])
    means = ops.mean(grouped, axis + 1)
    return ops.repeat(means, size, axis) if keep_dims else means

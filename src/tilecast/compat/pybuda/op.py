"""The ops that a `PyBudaModule` is written in."""

from collections.abc import Callable
from typing import Any

from tilecast import ops
from tilecast.compat.pybuda.tracing import pybuda_op
from tilecast.compat.refusals import refuse, refuse_options, refusing

__getattr__ = refusing("pybuda.op")


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return pybuda_op(lambda x, dim: function(x, dim, keepdims=True))


Abs = pybuda_op(ops.abs)
Add = pybuda_op(ops.add)
Clip = pybuda_op(lambda x, min, max: ops.clip(x, min, max))
Concatenate = pybuda_op(lambda *parts, axis: ops.concat(parts, axis))
Cosine = pybuda_op(ops.cos)
Exp = pybuda_op(ops.exp)
Identity = pybuda_op(ops.copy)
LeakyRelu = pybuda_op(lambda x, alpha: ops.leaky_relu(x, alpha))
Log = pybuda_op(ops.log)
Max = pybuda_op(ops.maximum)
Min = pybuda_op(ops.minimum)
Multiply = pybuda_op(ops.multiply)
Reciprocal = pybuda_op(ops.reciprocal)
ReduceAvg = _reduction(ops.mean)
ReduceMax = _reduction(ops.max)
ReduceSum = _reduction(ops.sum)
Reshape = pybuda_op(ops.reshape)
Sigmoid = pybuda_op(ops.sigmoid)
Sine = pybuda_op(ops.sin)
Softmax = pybuda_op(lambda x, *, dim, stable=True: ops.softmax(x, dim))
Sqrt = pybuda_op(ops.sqrt)
Subtract = pybuda_op(ops.subtract)
Tanh = pybuda_op(ops.tanh)
Transpose = pybuda_op(lambda x, dim0, dim1: ops.swap_axes(x, dim0, dim1))


@pybuda_op
def Matmul(a: Any, b: Any, bias: Any = None) -> Any:
    return a @ b if bias is None else a @ b + bias


@pybuda_op
def Relu(x: Any, threshold: float = 0.0, mode: str = "min") -> Any:
    refuse_options("pybuda.op.Relu", threshold=threshold != 0, mode=mode != "min")
    return ops.relu(x)


@pybuda_op
def Gelu(x: Any, approximate: str = "none") -> Any:
    if approximate not in ("none", "tanh"):
        refuse(f"pybuda.op.Gelu with approximate={approximate!r}")
    return ops.gelu(x, approximate == "tanh")


@pybuda_op
def Layernorm(x: Any, weights: Any, bias: Any, dim: int = -1, epsilon: float = 1e-5) -> Any:
    refuse_options("pybuda.op.Layernorm", dim=dim not in (-1, len(x.shape) - 1))
    return ops.layer_norm(x, eps=epsilon) * weights + bias


@pybuda_op
def HSlice(x: Any, slices: int) -> Any:
    """[w, z, r, slices * c] to [w, z * slices, r, c]."""
    *outer, depth, rows, _ = (1, 1, *x.shape)[-max(len(x.shape), 3) :]
    parts = ops.swap_axes(ops.reshape(x, [*outer, depth, rows, slices, -1]), -2, -3)
    return ops.reshape(parts, [*outer, depth * slices, rows, -1])


@pybuda_op
def HStack(x: Any, slices: int = -1) -> Any:
    """The inverse of `HSlice`. By default all of z is joined."""
    *outer, depth, rows, columns = x.shape
    slices = depth if slices == -1 else slices
    parts = ops.swap_axes(ops.reshape(x, [*outer, -1, slices, rows, columns]), -2, -3)
    return ops.reshape(parts, [*outer, -1, rows, slices * columns])

"""Ops that rescale each row, the last axis, by its own statistics.

A gain or a bias is an ordinary product or sum afterwards, which fuses into the same kernel.
"""

from dataclasses import dataclass

import numpy as np

from tilecast.ir.axes import AxisMap, aligned_axes
from tilecast.ir.dtypes import FLOATS, Array
from tilecast.ir.graph import Composite, TensorType, Value, require
from tilecast.ir.ops.pointwise import cast, exp, rsqrt, widen
from tilecast.ir.ops.reductions import mean, reduce


@dataclass(frozen=True)
class RowOp(Composite):
    """Each back end makes one kernel of any `formula` whose reductions are along the row."""

    has_kernels = True

    def formula(self, x: Value) -> Value:
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.dtype in FLOATS and x.rank > 0, f"{self.name} takes rows of floats, not {x}")
        return x

    def decompose(self, *operands: Value) -> Value:
        (x,) = operands
        return cast(self.formula(widen(x)), x.dtype)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        return aligned_axes([result.shape], result.shape, whole=[result.rank - 1])


@dataclass(frozen=True)
class Softmax(RowOp):
    def formula(self, x: Value) -> Value:
        weights = exp(x - reduce("maximum", x, [-1]))
        return weights * (1 / reduce("add", weights, [-1]))

    def reference(self, x: Array) -> Array:
        weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        return weights / weights.sum(-1, keepdims=True)


@dataclass(frozen=True)
class LayerNorm(RowOp):
    eps: float

    def formula(self, x: Value) -> Value:
        centred = x - mean(x)  # two passes: one cancels badly when the mean is large
        return centred * rsqrt(mean(centred * centred) + self.eps)

    def reference(self, x: Array) -> Array:
        x = x.astype(np.float64)
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self.eps)


@dataclass(frozen=True)
class RmsNorm(RowOp):
    eps: float

    def formula(self, x: Value) -> Value:
        return x * rsqrt(mean(x * x) + self.eps)

    def reference(self, x: Array) -> Array:
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + self.eps)

"""Ops that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.ir import dtypes
from tilecast.ir.axes import AxisMap, aligned_axes
from tilecast.ir.dtypes import BOOL, FLOATS, I64, Array, DType, Number
from tilecast.ir.graph import Op, TensorType, Value, require
from tilecast.ir.ops.pointwise import FUNCTIONS
from tilecast.ir.sizes import Size, Symbol, as_symbol, product, symbols_in

NAMES = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}


def identity(function: str, dtype: DType) -> Number:
    """What combining no elements gives."""
    least, greatest = dtypes.extremes(dtype)
    return {"add": 0, "multiply": 1, "maximum": least, "minimum": greatest}[function]


@dataclass(frozen=True)
class Reduce(Op):
    """Combine with an elementwise function along the axes in `over`, which keep size 1."""

    function: str
    over: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"reduce_{NAMES[self.function]}"

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        _require_fit(self.function, x, self.over)
        shape = tuple(1 if axis in self.over else size for axis, size in enumerate(x.shape))
        return TensorType(x.dtype, shape)

    def reference(self, x: Array) -> Array:
        combine: Any = FUNCTIONS[self.function].reference
        start = identity(self.function, x.dtype)
        return combine.reduce(x, self.over, _exact_type(x), keepdims=True, initial=start)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        whole = () if self.function == "add" else self.over
        return aligned_axes([operands[0].shape], result.shape, whole)


@dataclass(frozen=True)
class Scan(Op):
    """The running reduction along one axis, each element included."""

    function: str
    axis: int

    @property
    def name(self) -> str:
        return f"running_{NAMES[self.function]}"

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        _require_fit(self.function, x, [self.axis])
        return x

    def reference(self, x: Array) -> Array:
        combine: Any = FUNCTIONS[self.function].reference
        return combine.accumulate(x, self.axis, _exact_type(x))

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        return aligned_axes([result.shape], result.shape, whole=[self.axis])


@dataclass(frozen=True)
class TruePositions(Op):
    """The positions at which a vector is true, in order, or just 0 if there are none.

    `count` is a symbol with an upper bound. This op gives it its value, from the data.
    """

    count: Size

    @property
    def defines(self) -> frozenset[Symbol]:
        return symbols_in(self.count)

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        count = as_symbol(self.count)
        is_bounded = count is not None and (count.low, (count.high,)) == (1, x.shape)
        require(x.dtype == BOOL and is_bounded, f"cannot count {x} in {self.count}")
        return TensorType(I64, (self.count,))

    def reference(self, x: Array) -> Array:
        return np.flatnonzero(x) if x.any() else np.zeros(1, I64)


def reduce(function: str, x: Value, axes: Iterable[int]) -> Value:
    over = tuple(sorted({axis % x.rank for axis in axes}))
    return Reduce(function, over)(x) if over else x


def mean(x: Value, axes: Iterable[int] = (-1,)) -> Value:
    over = {axis % x.rank for axis in axes}
    return reduce("add", x, over) / product(x.shape[axis] for axis in over)


def _require_fit(function: str, x: TensorType, axes: Iterable[int]) -> None:
    require(x.dtype in FUNCTIONS[function].takes, f"{NAMES[function]} does not take {x.dtype}")
    require(all(0 <= axis < x.rank for axis in axes), f"{x} does not have the axes {axes}")


def _exact_type(x: Array) -> DType:
    return dtypes.F64 if x.dtype in FLOATS else x.dtype

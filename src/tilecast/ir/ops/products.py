"""Matrix products."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tilecast.ir.axes import AxisMap, layout
from tilecast.ir.dtypes import I64, NUMBERS, Array
from tilecast.ir.graph import Composite, TensorType, Value, require
from tilecast.ir.ops.assembly import Gather
from tilecast.ir.ops.pointwise import broadcast_shapes, cast, widen
from tilecast.ir.ops.reductions import reduce
from tilecast.ir.ops.views import reshape
from tilecast.ir.sizes import Size


@dataclass(frozen=True)
class MatMul(Composite):
    """[..., rows, depth] times [..., depth, columns]. The leading axes broadcast."""

    has_kernels = True

    @property
    def name(self) -> str:
        return "matmul"

    def infer(self, *operands: TensorType) -> TensorType:
        a, b = operands
        fits = min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2]
        if not (fits and a.dtype == b.dtype and a.dtype in NUMBERS):
            require(False, f"cannot multiply the matrices {a} and {b}")
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return TensorType(a.dtype, (*batch, a.shape[-2], b.shape[-1]))

    def reference(self, a: Array, b: Array) -> Array:
        return a @ b

    def decompose(self, *operands: Value) -> Value:
        a, b = operands
        left = reshape(widen(a), (*a.shape, 1))
        right = reshape(widen(b), (*b.shape[:-2], 1, *b.shape[-2:]))
        sums = reduce("add", left * right, [-2])
        return cast(reshape(sums, self.infer(a.type, b.type).shape), a.dtype)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        a, b = operands
        batch = range(result.rank - 2)
        left = layout(a.shape, [*batch, "row", "depth"])
        right = layout(b.shape, [*batch, "depth", "column"])
        return AxisMap((left, right), layout(result.shape, [*batch, "row", "column"]))


matmul = MatMul()


@dataclass(frozen=True)
class IndexedMatMul(Composite):
    """Each of [rows, depth] times its own one of [count, depth, columns], such as an expert.

    The third operand gives each row's matrix by its number, which is clamped.
    """

    has_kernels = True

    @property
    def name(self) -> str:
        return "indexed_matmul"

    def infer(self, *operands: TensorType) -> TensorType:
        a, stack, chosen = operands
        fits = (a.rank, stack.rank) == (2, 3) and a.shape[1] == stack.shape[1]
        fits = fits and a.dtype == stack.dtype and a.dtype in NUMBERS
        require(fits, f"cannot multiply the rows of {a} by the matrices of {stack}")
        require(chosen == TensorType(I64, a.shape[:1]), f"{chosen} is not an index for each of {a}")
        return TensorType(a.dtype, (a.shape[0], stack.shape[2]))

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        return (operands[1].shape[0] - 1,)

    def reference(self, a: Array, stack: Array, chosen: Array) -> Array:
        chosen = np.clip(chosen, 0, len(stack) - 1)
        result = np.empty((len(a), stack.shape[2]), a.dtype)
        for number in np.unique(chosen):
            result[chosen == number] = a[chosen == number] @ stack[number]
        return result

    def decompose(self, *operands: Value) -> Value:
        a, stack, chosen = operands
        rows = reshape(a, (a.shape[0], 1, a.shape[1]))
        products = matmul.decompose(rows, Gather()(stack, chosen))  # fused, so nothing is copied
        return reshape(products, (a.shape[0], stack.shape[2]))

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        labels = ("row", "depth"), (None, "depth", "column"), ("row",)
        own = (layout(operand.shape, axes) for operand, axes in zip(operands, labels, strict=True))
        return AxisMap(tuple(own), layout(result.shape, ("row", "column")))

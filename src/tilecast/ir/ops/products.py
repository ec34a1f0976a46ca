"""Matrix products."""

from dataclasses import dataclass

from tilecast.ir.axes import AxisMap, layout
from tilecast.ir.dtypes import NUMBERS, Array
from tilecast.ir.graph import Composite, TensorType, Value, require
from tilecast.ir.ops.pointwise import broadcast_shapes, cast, widen
from tilecast.ir.ops.reductions import reduce
from tilecast.ir.ops.views import reshape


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

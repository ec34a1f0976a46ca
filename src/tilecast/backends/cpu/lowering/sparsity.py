"""Products that pass over the zeros in their left operand, as after a ReLU.

Adding zero times a finite weight changes no sum, so the result is that of the whole product. Each
task looks at a sample of its rows, and takes whichever way is faster for them.
"""

import math
from dataclasses import dataclass

from tilecast.backends.cpu.lowering.block_float import BLOCK, BlockMatMul
from tilecast.backends.cpu.lowering.packing import PackedMatMul
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, Array
from tilecast.ir.graph import TensorType, Value
from tilecast.passes.pattern import scalar_of

_FEWEST_VECTORS, _MOST_VECTORS = 4, 8  # with fewer, each product would wait for the last one's sum
_MOST_BLOCK_COLUMNS = 64  # a block of so many fills the level 1 cache
_FLOAT_DEPTHS = range(64, 16384 + 1, 16)  # whole vectors, and few enough for one running sum
_KEEP_ZEROS = "minimum", "multiply", "cast"


@dataclass(frozen=True)
class SparseMatMul(PackedMatMul):
    """Its third operand says whether all weights are finite."""

    @property
    def name(self) -> str:
        return "sparse_matmul"

    def infer(self, *operands: TensorType) -> TensorType:
        return super().infer(*operands[:2])

    def reference(self, a: Array, panels: Array, *_: Array) -> Array:
        return super().reference(a, panels)


@dataclass(frozen=True)
class SparseBlockMatMul(BlockMatMul):
    """Passes over pairs of zeros. A weight that is not finite shows in its block's scale."""

    @property
    def name(self) -> str:
        return "sparse_block_matmul"


def skipping_zeros(product: Value, a: Value, weights: Value, target: Target) -> Value:
    """The packed `product` of `a` and `weights`, made to look for zeros if that may pay."""
    op, (rows, panels), depth = product.op, product.operands, a.shape[-1]
    if not (target.skips_zeros and weights.rank == 2 and _is_rectified(a)):
        return product
    if not panels_at_once(panels, target):
        return product
    if type(op) is BlockMatMul and op.depth % BLOCK == 0:
        return SparseBlockMatMul(op.columns, op.depth)(rows, panels)
    if type(op) is PackedMatMul and depth in _FLOAT_DEPTHS:
        is_finite = abs(ops.reduce("add", weights, (0, 1))) < math.inf
        return SparseMatMul(op.columns)(rows, panels, is_finite)
    return product


def panels_at_once(panels: Value, target: Target) -> int | None:
    """How many of them each nonzero is multiplied by, or None if no number suits."""
    count, _, width = panels.shape
    assert isinstance(count, int) and isinstance(width, int)
    widest = _MOST_VECTORS * target.lanes if panels.dtype == F32 else _MOST_BLOCK_COLUMNS
    suitable = (it for it in range(widest // width, 0, -1) if count % it == 0)
    return next((it for it in suitable if it * width >= _FEWEST_VECTORS * target.lanes), None)


def _is_rectified(x: Value) -> bool:
    """Whether it comes from max(_, 0) through ops that keep zeros. This is only a hint."""
    pending, seen = [x], {x}
    while pending:
        node = pending.pop().node
        if node.op.name == "maximum" and 0 in map(scalar_of, node.operands):
            return True
        if isinstance(node.op, ops.View | ops.Concat) or node.op.name in _KEEP_ZEROS:
            pending += set(node.operands) - seen
            seen.update(node.operands)
    return False

"""Products that pass over the zeros in their left operand, as after a ReLU.

Adding zero times a finite weight changes no sum, so the result is that of the whole product. Each
task looks at a sample of its rows, and takes whichever way is faster for them.
"""

import math
from dataclasses import dataclass

from tilecast.backends.cpu.ops import PackedMatMul
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import TensorType, Value
from tilecast.passes.pattern import scalar_of

SPAN = 64  # the elements of a row that one word of flags stands for
# A nonzero is multiplied by so many vectors. Fewer would wait for each other's sums, and more
# would not leave a span of the panels in the level 1 cache.
VECTORS = range(4, 9)
_DEPTHS = range(SPAN, 16384 + 1, 16)  # whole vectors, and few enough for one running sum
_KEEP_ZEROS = "minimum", "multiply", "cast"


@dataclass(frozen=True)
class SparseMatMul(PackedMatMul):
    """Its third operand says whether all weights are finite. `group` panels go together."""

    group: int

    @property
    def name(self) -> str:
        return "sparse_matmul"

    def infer(self, *operands: TensorType) -> TensorType:
        return super().infer(*operands[:2])

    def reference(self, a: Array, panels: Array, *_: Array) -> Array:
        return super().reference(a, panels)


def sparse_matmul(a: Value, weights: Value, panels: Value, target: Target) -> Value | None:
    """None where the left operand promises no zeros, or the sizes do not suit."""
    if not (target.skips_zeros and weights.rank == 2 and _is_rectified(a)):
        return None
    count, depth, width = panels.shape
    assert isinstance(count, int) and isinstance(width, int)
    groups = [it for it in range(1, 9) if count % it == 0 and it * width // target.lanes in VECTORS]
    if not groups or depth not in _DEPTHS:
        return None
    is_finite = abs(ops.reduce("add", weights, (0, 1))) < math.inf
    return SparseMatMul(weights.shape[-1], groups[-1])(a, panels, is_finite)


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

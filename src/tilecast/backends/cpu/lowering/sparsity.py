"""Products that pass over the zeros in their left operand, as after a ReLU.

Adding zero times a finite weight changes no sum, so the result is that of the whole product. Each
task looks at a sample of its rows, and takes whichever way is faster for them.
"""

import math
from dataclasses import dataclass

from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.table import microkernels_of
from tilecast.backends.cpu.lowering.packed_matmul import PackedMatMul
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.passes.pattern import scalar_of

_FEWEST_VECTORS, _MOST_VECTORS = 4, 8  # with fewer, each product would wait for the last one's sum
_MOST_BLOCK_COLUMNS = 64  # a block of so many fills the level 1 cache
_FLOAT_DEPTHS = range(64, 16384 + 1, 16)  # whole vectors, and few enough for one running sum
_KEEP_ZEROS = "minimum", "multiply", "cast"


@dataclass(frozen=True)
class SparseMatMul(PackedMatMul):
    """A product that passes over the floats of a row that are zero, or over its words of zeros.

    With floats, a third operand says whether all weights are finite. In blocks, a weight that is
    not finite shows in its block's scale.
    """

    @property
    def name(self) -> str:
        return f"sparse_{super().name.removeprefix('packed_')}"


def skipping_zeros(product: Value, a: Value, weights: Value, target: Target) -> Value:
    """The packed `product` of `a` and `weights`, made to look for zeros if that may pay."""
    op, (rows, panels) = product.op, product.operands
    assert isinstance(op, PackedMatMul)
    if not (microkernels_of(target)[op.format].skips_zeros and weights.rank == 2):
        return product
    if not (_is_rectified(a) and panels_at_once(panels, op.format, target)):
        return product
    sparse = SparseMatMul(op.format, op.depth, op.columns)
    if quantiser := op.format.quantiser:
        return sparse(rows, panels) if op.depth % quantiser.block == 0 else product
    if op.depth not in _FLOAT_DEPTHS:
        return product
    is_finite = abs(ops.reduce("add", weights, (0, 1))) < math.inf
    return sparse(rows, panels, is_finite)


def panels_at_once(panels: Value, format: Format, target: Target) -> int | None:
    """How many panels each nonzero is multiplied by, or None if no number suits."""
    count, _, width = panels.shape
    assert isinstance(count, int) and isinstance(width, int)
    widest = _MOST_BLOCK_COLUMNS if format.quantiser else _MOST_VECTORS * target.lanes
    groups = (group for group in range(widest // width, 0, -1) if count % group == 0)
    narrowest = _FEWEST_VECTORS * target.lanes
    return next((group for group in groups if group * width >= narrowest), None)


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

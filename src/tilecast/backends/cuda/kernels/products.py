"""Products on tiles, and the kernel for those that spend more time on their result than on sums."""

from tilecast.backends.cuda.kernels import maths
from tilecast.backends.cuda.kernels.code import COLUMN_AXIS, ROW_AXIS, Block
from tilecast.backends.cuda.kernels.elements import Kernel
from tilecast.backends.cuda.kernels.frame import COLUMNS, ROWS, Lanes
from tilecast.backends.cuda.kernels.tiles import Tile, Tiling, always
from tilecast.ir.dtypes import F32, DType
from tilecast.ir.graph import Node, Value
from tilecast.ir.sizes import Shape, Size

LEAST_SIDE = 16  # of the operands of `tl.dot`
_DEPTH = 64  # a 128-byte line of each row
_TILE = Tile(128, 64, warps=8, stages=3)


def product_kernel(k: Kernel, anchor: Node) -> Tiling:
    """Neighbouring programs share their rows of the left operand, which then come from cache."""
    (a, b), shape = anchor.operands, anchor.result.shape
    (*row, column), lanes = k.tile(shape)
    rows, columns = (Lanes((it,)) for it in lanes.bounds)
    sums = k.variable(k.full(ROWS, COLUMNS, 0, F32))
    with k.loop(0, k.size(a.shape[-1]), _DEPTH) as start:
        step, steps = k.span(COLUMN_AXIS, start, a.shape[-1], _DEPTH)
        left = matrix(k, a, (*row, step), rows & steps, (ROWS, _DEPTH), a.dtype)
        step, steps = k.span(ROW_AXIS, start, a.shape[-1], _DEPTH)
        right = matrix(k, b, (column, step), steps & columns, (_DEPTH, COLUMNS), b.dtype)
        k.assign(sums, dot(k, left, right, sums))
    k.pinned[anchor.result] = sums
    k.finish(shape, (*row, column), lanes)
    return always(_TILE)


def matrix(
    k: Kernel, x: Value, index: Shape, lanes: Lanes, sides: tuple[Size, Size], dtype: DType
) -> Block:
    """An operand for `dot`, with zeros in the idle lanes."""
    return k.spread(maths.cast(k, k.fill(k.element(x, index, lanes), lanes, 0), dtype), *sides)


def dot(k: Kernel, a: Block, b: Block, addend: Block | None = None) -> Block:
    """Sums are float32. Triton would otherwise round float32 operands to TF32."""
    return k.let(F32, 'tl.dot({}, {}, {}, input_precision="ieee")', a, b, addend)

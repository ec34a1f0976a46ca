"""The innermost routine of every float32 product: a few rows times one panel, in registers."""

from itertools import product

from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Like, Vec, fma
from tilecast.backends.cpu.targets import Target
from tilecast.ir.dtypes import F32, U8


def tile_name(width: int) -> str:
    return f"tile{width}"


def multiply_tile(
    k: Code,
    width: int,
    *,
    rows: Like,
    depth: Like,
    a: Ptr,
    a_stride: Like,
    b: Ptr,
    c: Ptr,
    c_stride: Like,
    accumulate: Like = 0,
    ahead: Ptr | None = None,
    ahead_step: Like = 0,
) -> None:
    """c[rows, width] = a[rows, depth] @ b[depth, width], added to c if `accumulate`.

    `rows` is from 1 to the target's. Meanwhile the memory from `ahead` is prefetched, `ahead_step`
    bytes for each step of depth.
    """
    operands = a, a_stride, b, c, c_stride
    k.call(tile_name(width), rows, depth, *operands, accumulate, ahead or b, ahead_step)


def tile_routine(target: Target, width: int) -> Code:
    code = Code(target, tile_name(width), 10)
    for rows in range(target.rows, 0, -1):
        with code.when(code.parameters[0].equals(rows)):
            _multiply(code, rows, width)
    code.give()
    return code


def _multiply(k: Code, rows: int, width: int) -> None:
    _, depth, a_start, a_stride, b_start, c_start, c_stride, accumulate, ahead, step = k.parameters
    a, b, c = (Ptr.at(start, F32) for start in (a_start, b_start, c_start))
    lanes, unroll = k.target.lanes, k.target.unroll
    columns = range(0, width, lanes)
    zeros = k.constant(0, F32).spread(lanes)
    sums = {cell: k.variable(zeros) for cell in product(range(rows), columns)}

    def add_products(at: Vec) -> None:
        b_row = {column: (b + at * width + column).load(lanes) for column in columns}
        for row in range(rows):
            a_element = (a + row * a_stride)[at]
            for column in columns:
                sums[row, column].value = fma(a_element, b_row[column], sums[row, column].value)

    unrolled = depth & -unroll
    with k.loop(0, unrolled, unroll) as at:
        (Ptr.at(ahead, U8) + at * step).prefetch()
        for offset in range(unroll):
            add_products(at + offset)
    with k.loop(unrolled, depth) as at:
        add_products(at)

    with k.when(accumulate.differs(0)):
        for (row, column), total in sums.items():
            total.value += (c + row * c_stride + column).load(lanes)
    for (row, column), total in sums.items():
        (c + row * c_stride + column).store(total.value)

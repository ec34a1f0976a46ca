"""Lowers products of int32 that come from bytes, which would otherwise be plain loops of sums."""

from collections.abc import Iterator
from functools import reduce
from operator import add

from tilecast.backends.cpu.formats.exact_bytes import SHIFTED_ROWS, ExactBytes
from tilecast.backends.cpu.formats.float32 import FLOAT32
from tilecast.backends.cpu.formats.small_integers import NARROWER, SMALL_INTEGERS
from tilecast.backends.cpu.formats.table import microkernels_of
from tilecast.backends.cpu.lowering.packed_matmul import packed_matmul
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I8, I32, U8, extremes
from tilecast.ir.graph import Value
from tilecast.ir.ops.views import broadcast_index
from tilecast.ir.sizes import Shape, symbol, symbols_in
from tilecast.passes.static import is_static

_LARGEST = 511  # of an operand: any difference of two bytes
_EXACT_IN_FLOAT32 = 2**24


def integer_product(a: Value, b: Value, target: Target) -> Value | None:
    """The exact a @ b, or None unless both are known to be small. Their batch axes are aligned."""
    depth, sizes = a.shape[-1], [_largest_in(operand) for operand in (a, b)]
    if a.dtype != I32 or not isinstance(depth, int) or depth < 2 or max(sizes) > _LARGEST:
        return None
    are_bytes = is_static(b) and spans_a_byte(a, -1) and spans_a_byte(b, -2)
    a, b = _as_floats(a), _as_floats(b)
    for format in microkernels_of(target):
        if isinstance(format, ExactBytes) and are_bytes:
            return packed_matmul(SHIFTED_ROWS(a), b, format, target)
    if SMALL_INTEGERS in microkernels_of(target):
        return packed_matmul(NARROWER(a), b, SMALL_INTEGERS, target)
    span = _EXACT_IN_FLOAT32 // max(sizes[0] * sizes[1], 1)  # so many products add up exactly

    def part(start: int) -> Value:
        rows, matrix = (
            ops.narrow(x, axis, start, min(span, depth - start)) for x, axis in [(a, -1), (b, -2)]
        )
        return ops.cast(packed_matmul(rows, matrix, FLOAT32, target), I32)

    return reduce(add, map(part, range(0, depth, span)))


def _as_floats(x: Value) -> Value:
    """Converted before any view, which may repeat each element many times."""
    if isinstance(x.op, ops.View | ops.Concat):
        return x.op(*map(_as_floats, x.operands))
    return ops.cast(x, F32)


def spans_a_byte(x: Value, axis: int) -> bool:
    """Whether, along the axis, it is bytes less one zero point of their type, and zeros."""
    index = tuple(symbol(f"i{number}") for number in range(x.rank))
    zeros = set(_zero_points_of(x, index))
    return len(zeros) == 1 and all(
        zero and symbols_in(*zero[1]).isdisjoint(symbols_in(index[axis])) for zero in zeros
    )


def _zero_points_of(x: Value, index: Shape) -> Iterator[tuple[object, Shape] | None]:
    """For each source of the element, its zero point and the index into that; or None."""
    if isinstance(x.op, ops.View):
        (source,) = x.operands
        yield from _zero_points_of(source, x.op.locate(index, source.shape))
    elif isinstance(x.op, ops.Concat):
        for piece in x.operands:
            yield from _zero_points_of(piece, index)
    elif x.op.name == "subtract":
        (low, high), (least, most) = map(_range_of, x.operands)
        zero, is_centred = x.operands[1], _is_byte(low, high) and low <= least <= most <= high
        yield ((zero, low), broadcast_index(index, zero.shape)) if is_centred else None
    elif (span := _range_of(x)) != (0, 0):
        yield (span, ()) if _is_byte(*span) else None


def _is_byte(low: int, high: int) -> bool:
    return (low, high) in (extremes(U8), extremes(I8))


def _largest_in(x: Value) -> int:
    low, high = _range_of(x)
    return max(-low, high)


def _range_of(x: Value, steps: int = 12) -> tuple[int, int]:
    if x.dtype not in (I8, U8) and steps:
        if isinstance(x.op, ops.Constant) and x.dtype == I32:
            return int(x.op.value), int(x.op.value)
        if isinstance(x.op, ops.Cast) and x.operands[0].dtype in (I8, U8) and x.dtype == I32:
            return _range_of(x.operands[0])
        if isinstance(x.op, ops.View | ops.Concat) or x.op.name == "subtract":
            lows, highs = zip(*(_range_of(own, steps - 1) for own in x.operands), strict=True)
            if x.op.name == "subtract":
                return lows[0] - highs[1], highs[0] - lows[1]
            return min(lows), max(highs)
    low, high = extremes(x.dtype if x.dtype in (I8, U8) else I32)
    return int(low), int(high)

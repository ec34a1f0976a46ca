"""The innermost routine of every product: a few rows times one panel, in registers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

from tilecast.backends.cpu.abi import CACHE_LINE
from tilecast.backends.cpu.block_float import BLOCK_WORDS
from tilecast.backends.cpu.lang.code import Code, Variable
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Like, Vec, call, fma, llvm_type
from tilecast.backends.cpu.targets import Target
from tilecast.ir.dtypes import F32, I16, I32, U8, DType


@dataclass(frozen=True)
class Tile:
    width: int
    dtype: DType = F32  # int32 for the words of block float

    @property
    def name(self) -> str:
        return f"tile_{self.width}_{self.dtype.name}"


def tiles_of(target: Target) -> list[Tile]:
    widths = range(target.lanes, target.columns + 1, target.lanes)
    return [Tile(*it) for it in product(widths, (F32, I32) if target.pair_product else (F32,))]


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
    ahead_words: Like = 0,
) -> None:
    """c[rows, width] = a[rows, depth] @ b[depth, width], added to c if `accumulate`.

    `rows` is from 1 to the target's. Block float counts its depth in words, from the start of a
    block. Meanwhile `ahead_words` are prefetched from `ahead`, but at most a quarter of b's size.
    """
    operands = a, a_stride, b, c, c_stride
    k.call(Tile(width, b.dtype).name, rows, depth, *operands, accumulate, ahead or b, ahead_words)


def tile_routine(target: Target, tile: Tile) -> Code:
    code = Code(target, tile.name, 10)
    for rows in range(target.rows, 0, -1):
        with code.when(code.parameters[0].equals(rows)):
            emitter = _Emitter(code, tile, rows)
            emitter.floats() if tile.dtype == F32 else emitter.blocks()
    code.give()
    return code


class _Emitter:
    def __init__(self, k: Code, tile: Tile, rows: int) -> None:
        _, self.depth, a, a_stride, b, c, c_stride, accumulate, ahead, words = k.parameters
        self.k, self.tile, self.lanes = k, tile, k.target.lanes
        self.columns = range(0, tile.width, self.lanes)
        self.a = [Ptr.at(a, tile.dtype) + row * a_stride for row in range(rows)]
        self.b = Ptr.at(b, tile.dtype)
        self.ahead, self.ahead_end = k.variable(ahead), ahead + words * tile.dtype.itemsize
        cells = product(range(rows), self.columns)
        self.c = {(row, at): Ptr.at(c, F32) + row * c_stride + at for row, at in cells}
        self.accumulates = accumulate.differs(0)

    def floats(self) -> None:
        sums = self._sums(self.k.constant(0), self.depth, fma, self.k.target.unroll)
        with self.k.when(self.accumulates):
            for cell, total in sums.items():
                total.value += self.c[cell].load(self.lanes)
        for cell, total in sums.items():
            self.c[cell].store(total.value)

    def blocks(self) -> None:
        k = self.k
        with k.when(~self.accumulates):
            for place in self.c.values():
                place.store(k.constant(0, F32).spread(self.lanes))
        # Unrolled, separate additions would be reordered by LLVM and no longer fit the registers.
        unroll = k.target.unroll if k.target.pair_product == "vpdpwssd" else 1
        with k.loop(0, self.depth, BLOCK_WORDS) as start:
            stop = self.depth.minimum(start + BLOCK_WORDS)
            sums = self._sums(start + 1, stop, self._add_pair_products, unroll)
            b_scales = self._b_row(start)
            for (row, at), total in sums.items():
                scaled = total.value.to(F32) * b_scales[at].bits_as(F32)
                place = self.c[row, at]
                place.store(fma(scaled, self.a[row][start].bits_as(F32), place.load(self.lanes)))

    def _sums(
        self, start: Vec, stop: Vec, multiply_add: Callable[[Vec, Vec, Vec], Vec], unroll: int
    ) -> dict[tuple[int, int], Variable]:
        k = self.k
        sums = {
            cell: k.variable(k.constant(0, self.tile.dtype).spread(self.lanes)) for cell in self.c
        }

        def add_products(step: Vec, offset: int) -> None:
            b_row = self._b_row(step, offset)
            for row, a in enumerate(self.a):
                element = (a + step)[offset].spread(self.lanes)
                for at in self.columns:
                    sums[row, at].value = multiply_add(element, b_row[at], sums[row, at].value)

        has_remainder = self.tile.dtype == F32  # blocks hold a multiple of eight pairs
        unrolled = start + ((stop - start) & -unroll) if has_remainder else stop
        with k.loop(start, unrolled, unroll) as step:
            self._prefetch(self.tile.width * unroll)
            for offset in range(unroll):
                add_products(step, offset)
        if has_remainder:
            with k.loop(unrolled, stop) as step:
                add_products(step, 0)
        return sums

    def _prefetch(self, size: int) -> None:
        """At this pace memory keeps up, and the loop does not stall on its own requests."""
        with self.k.when(self.ahead.value < self.ahead_end):
            for line in range(0, size, CACHE_LINE):
                Ptr.at(self.ahead.value + line, U8).prefetch()
            self.ahead.value += size

    def _b_row(self, step: Vec, offset: int = 0) -> dict[int, Vec]:
        row = self.b + step * self.tile.width + offset * self.tile.width
        return {at: (row + at).load(self.lanes) for at in self.columns}

    def _add_pair_products(self, a: Vec, b: Vec, total: Vec) -> Vec:
        """Each lane holds two int16 of a and of b, and adds both products to its total."""
        builder, bits = self.k.builder, 32 * self.lanes
        pairs = [builder.bitcast(it.raw, llvm_type(I16, 2 * self.lanes)) for it in (a, b)]
        if self.k.target.pair_product == "vpdpwssd":
            name = f"llvm.x86.avx512.vpdpwssd.{bits}"
            return total.holding(call(builder, name, total.raw.type, [total.raw, *pairs]))
        name = {256: "llvm.x86.avx2.pmadd.wd", 512: "llvm.x86.avx512.pmaddw.d.512"}[bits]
        return total + total.holding(call(builder, name, total.raw.type, pairs))

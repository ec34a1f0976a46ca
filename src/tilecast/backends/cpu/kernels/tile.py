"""The innermost routine of every product: a few rows times one panel, in registers."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from itertools import product
from typing import TypeAlias

from llvmlite import ir

from tilecast.backends.cpu.abi import CACHE_LINE
from tilecast.backends.cpu.lang.code import Code, Variable
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Like, Vec, call, fma, llvm_type
from tilecast.backends.cpu.lowering.block_float import BLOCK_WORDS
from tilecast.backends.cpu.lowering.byte_blocks import BLOCK_BYTES, RUN, RUN_BYTES
from tilecast.backends.cpu.targets import Target
from tilecast.ir.dtypes import F32, I8, I16, I32, U8, DType

TILE_PARAMETERS = 10
_STREAMING_DISTANCE = 4096  # bytes: the next page, where the CPU's own prefetcher does not look


class Start(IntEnum):
    """What becomes of the sums that a tile finds in place."""

    AFRESH = 0
    ADD = 1  # its own are added to them at the end, so that rounding does not pile up
    CARRY_ON = 2  # it adds each product to them, as if it had made them; float32 only


@dataclass(frozen=True)
class Tile:
    width: int
    dtype: DType = F32  # of the panel: int32 for the words of block float, int8 for 8-bit weights

    @property
    def name(self) -> str:
        return f"tile_{self.width}_{self.dtype.name}"


def tiles_of(target: Target) -> list[Tile]:
    widths = range(target.lanes, target.columns + 1, target.lanes)
    return [Tile(*it) for it in product(widths, (F32, I32, I8) if target.pair_product else (F32,))]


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
    start: Like = Start.AFRESH,
    ahead: Ptr | None = None,
    ahead_count: Like = 0,
) -> None:
    """c[rows, width] = a[rows, depth] @ b[depth, width].

    `rows` is from 1 to the target's. Block float counts its depth in words, from the start of a
    block. Meanwhile `ahead_count` are prefetched from `ahead`, but at most half of b's size.
    """
    operands = a, a_stride, b, c, c_stride
    k.call(Tile(width, b.dtype).name, rows, depth, *operands, start, ahead or b, ahead_count)


def tile_routine(target: Target, tile: Tile) -> Code:
    code = Code(target, tile.name, TILE_PARAMETERS)
    for rows in range(target.rows, 0, -1):
        with code.when(code.parameters[0].equals(rows)):
            emitter = _Emitter(code, tile, rows)
            emitter.floats() if tile.dtype == F32 else emitter.blocks()
    code.give()
    return code


_Sums: TypeAlias = dict[tuple[int, int], Variable]  # by row and first column
_Row: TypeAlias = dict[int, Vec]  # of b, by first column


class _Emitter:
    def __init__(self, k: Code, tile: Tile, rows: int) -> None:
        _, self.depth, a, a_stride, b, c, c_stride, self.start, ahead, count = k.parameters
        self.k, self.tile, self.lanes, self.unroll = k, tile, k.target.lanes, k.target.unroll
        self.columns = range(0, tile.width, self.lanes)
        self.summed = F32 if tile.dtype == F32 else I32
        self.a = [Ptr.at(a, self.summed) + row * a_stride for row in range(rows)]
        self.b = Ptr.at(b, tile.dtype)
        cells = product(range(rows), self.columns)
        self.c = {(row, at): Ptr.at(c, F32) + row * c_stride + at for row, at in cells}
        size, turns = count * tile.dtype.itemsize, (self.depth // self.unroll).maximum(1)
        self.ahead, self.ahead_end = k.variable(ahead), ahead + size
        pace = (size // turns + CACHE_LINE - 1) & -CACHE_LINE  # bytes for each turn of the loop
        self.pace = pace.minimum(2 * tile.width * self.unroll).maximum(CACHE_LINE)

    def floats(self) -> None:
        sums, unrolled = self._zeros(), self.depth & -self.unroll
        with self.k.when(self.start.equals(Start.CARRY_ON)):
            for cell, total in sums.items():
                total.value = self.c[cell].load(self.lanes)
        self._add_products(sums, self.k.constant(0), unrolled, self._b_row, self.unroll)
        self._add_products(sums, unrolled, self.depth, self._b_row, 1)
        with self.k.when(self.start.equals(Start.ADD)):
            for cell, total in sums.items():
                total.value += self.c[cell].load(self.lanes)
        for cell, total in sums.items():
            self.c[cell].store(total.value)

    def blocks(self) -> None:
        """A block holds a multiple of eight pairs, so unrolling leaves no remainder."""
        k = self.k
        with k.loop(0, self.depth, BLOCK_WORDS) as start:
            sums, stop = self._zeros(), self.depth.minimum(start + BLOCK_WORDS)
            if self.tile.dtype == I8:
                block = self.b + start // BLOCK_WORDS * (BLOCK_BYTES * self.tile.width)
                self._add_runs(sums, start + 1, stop, block + F32.itemsize * self.tile.width)
            else:
                block = self.b + start * self.tile.width
                self._add_products(sums, start + 1, stop, self._b_row, self.unroll)
            self._scale(sums, start, block.viewed_as(F32))

    def _scale(self, sums: _Sums, start: Vec, column_scales: Ptr) -> None:
        is_first = start.equals(0) & self.start.equals(Start.AFRESH)
        for afresh, holds in ((True, is_first), (False, ~is_first)):
            with self.k.when(holds):
                scales = {at: (column_scales + at).load(self.lanes) for at in self.columns}
                row_scales = [row[start] for row in self.a]
                for (row, at), total in sums.items():
                    earlier = 0 if afresh else self.c[row, at].load(self.lanes)
                    self.c[row, at].store(
                        scale_block(total.value, row_scales[row], scales[at], earlier)
                    )

    def _add_runs(self, sums: _Sums, start: Vec, stop: Vec, runs: Ptr) -> None:
        width, lanes, pairs = self.tile.width, self.lanes, RUN // 2
        with self.k.loop(start, stop, pairs) as first:
            run = runs + (first - start) // pairs * (RUN_BYTES * width)
            twice = ((run.viewed_as(U8) + at).load(lanes).to(I32) * 0x10001 for at in self.columns)
            multipliers = dict(zip(self.columns, map(_as_pairs, twice), strict=True))

            def widened(step: Vec, offset: int) -> _Row:
                row = run + (step - first) * (2 * width) + (1 + 2 * offset) * width
                self._stream(row, 2 * width)
                return {
                    at: (row + 2 * at).load(2 * lanes).to(I16) * multiplier
                    for at, multiplier in multipliers.items()
                }

            self._add_products(sums, first, stop.minimum(first + pairs), widened, self.unroll)

    def _zeros(self) -> _Sums:
        zero = self.k.constant(0, self.summed).spread(self.lanes)
        return {cell: self.k.variable(zero) for cell in self.c}

    def _add_products(
        self, sums: _Sums, start: Vec, stop: Vec, b_row: Callable[[Vec, int], _Row], unroll: int
    ) -> None:
        with self.k.loop(start, stop, unroll) as step:
            self._prefetch()
            for offset in range(unroll):
                b = b_row(step, offset)
                for row, a in enumerate(self.a):
                    element = (a + step)[offset].spread(self.lanes)
                    for at in self.columns:
                        total = sums[row, at]
                        total.value = multiply_add(self.k, element, b[at], total.value)

    def _prefetch(self) -> None:
        """The loop stalls on its own requests if they outrun memory, so they are spread evenly."""
        with self.k.when(self.ahead.value < self.ahead_end):
            with self.k.loop(0, self.pace, CACHE_LINE) as line:
                Ptr.at(self.ahead.value + line, U8).prefetch()
            self.ahead.value += self.pace

    def _stream(self, row: Ptr, count: int) -> None:
        """With few rows, the time goes to waiting for the panel itself."""
        if len(self.a) < self.k.target.rows:
            for line in range(0, count * row.dtype.itemsize, CACHE_LINE):
                (row.viewed_as(U8) + _STREAMING_DISTANCE + line).prefetch()

    def _b_row(self, step: Vec, offset: int) -> _Row:
        row = self.b + step * self.tile.width + offset * self.tile.width
        self._stream(row, self.tile.width)
        return {at: (row + at).load(self.lanes) for at in self.columns}


def multiply_add(k: Code, a: Vec, b: Vec, total: Vec) -> Vec:
    """For words of block float, each lane adds the products of both its pairs of int16."""
    if total.dtype == F32:
        return fma(a, b, total)
    bits, pairs = 32 * total.lanes, [_as_pairs(a).raw, _as_pairs(b).raw]
    if k.target.pair_product == "vpdpwssd":
        name = f"llvm.x86.avx512.vpdpwssd.{bits}"
        return total.holding(call(k.builder, name, total.raw.type, [total.raw, *pairs]))
    name = {256: "llvm.x86.avx2.pmadd.wd", 512: "llvm.x86.avx512.pmaddw.d.512"}[bits]
    return _settled(total + total.holding(call(k.builder, name, total.raw.type, pairs)))


def scale_block(total: Vec, row_scale: Vec, column_scales: Vec, earlier: Like) -> Vec:
    """A block's integer sums as floats, added to those of the earlier blocks."""
    return fma(total.to(F32) * column_scales.bits_as(F32), row_scale.bits_as(F32), earlier)


def _settled(total: Vec) -> Vec:
    """Hides a sum from LLVM, which would regroup the additions until they spill from registers."""
    identity = ir.FunctionType(total.raw.type, [total.raw.type])
    return total.holding(total.builder.asm(identity, "", "=v,0", [total.raw], side_effect=False))


def _as_pairs(words: Vec) -> Vec:
    lanes = words.lanes * words.dtype.itemsize // I16.itemsize
    return Vec(words.builder, words.builder.bitcast(words.raw, llvm_type(I16, lanes)), I16, lanes)

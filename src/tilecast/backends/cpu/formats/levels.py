"""Weights that lie on a grid, as a quantised checkpoint's do, multiplied as 16-bit block float.

A panel keeps their levels. The microkernel puts each at the top of an int16, multiplies that by its
run's fraction and adds its run's centre, which gives the int16 that block float would have stored.

A panel's rows are words. For each block they hold the float32 scale, then the int16 fractions and
centres of all its runs, and then the levels of each span of 32. Levels are cut into planes of 8, 4,
2 or 1 bits, highest first, and each half of a word has the fields of every other level.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from tilecast.backends.cpu.formats.block_float import (
    BLOCK,
    BLOCK_QUANTISER,
    LARGEST_NORM,
    SMALLEST_SCALE,
    BlockFloat,
    repays_quantising_rows,
)
from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import PanelOp, pack
from tilecast.backends.cpu.formats.register_tile import PanelRow, RegisterTile, RowReader
from tilecast.backends.cpu.lang.dot_products import as_pairs, times_fraction
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, F64, I16, I32, I64, U8, U16, U32, Array
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import evaluate, exact_quotient
from tilecast.passes.static import is_static
from tilecast.runtime.weights.grid import Grid

SPAN = 32
_SPAN_STEPS = SPAN // 2
_LARGEST_VALUE = 32760  # leaves room for three roundings
_BOTH_HALVES = 0x10001


@dataclass(frozen=True)
class _Layout:
    grid: Grid

    @property
    def planes(self) -> list[tuple[int, int]]:
        """The bits of each, and those above it, which is also the count of words before it."""
        widths = [bits for bits in (8, 4, 2, 1) if self.grid.bits & bits]
        return [(bits, sum(widths[:at])) for at, bits in enumerate(widths)]

    @property
    def halves_of_a_run(self) -> int:
        return 1 + self.grid.is_affine

    @property
    def header_rows(self) -> int:
        return 1 + BLOCK // self.grid.run * self.halves_of_a_run // 2

    @property
    def block_rows(self) -> int:
        return self.header_rows + BLOCK // SPAN * self.grid.bits

    def rows(self, depth: int) -> int:
        return -(-depth // BLOCK) * self.header_rows + -(-depth // SPAN) * self.grid.bits

    def scale_row(self, at: Any) -> Any:
        return (at >> _log2(BLOCK)) * self.block_rows

    def integers(self, words_in: Callable[[Any], Any], at: Any) -> Any:
        """The int16 at positions along the depth. All is int64, in NumPy or in the IR alike."""
        block, within, bits = self.scale_row(at), at & BLOCK - 1, self.grid.bits

        def signed(x: Any, width: int) -> Any:
            return (x & (1 << width) - 1 ^ 1 << width - 1) - (1 << width - 1)

        def header(which: int) -> Any:
            half = (within >> _log2(self.grid.run)) * self.halves_of_a_run + which
            return signed(words_in(block + 1 + (half >> 1)) >> (half & 1) * 16, 16)

        span, level = block + self.header_rows + (within >> _log2(SPAN)) * bits, 0
        for width, above in self.planes:
            offset = ((at & SPAN - 1) >> 1) * width
            word = words_in(span + above + (offset >> 4)) >> (at & 1) * 16 + (offset & 15)
            level = ((word & (1 << width) - 1) << bits - above - width) + level
        product = (signed(level, bits) * header(0) + (self.grid.half >> 1)) >> bits - 1
        return product + header(1) if self.grid.is_affine else product


@dataclass(frozen=True)
class Levels(Format):
    grid: Grid
    may_round: bool = False  # otherwise it takes only weights that are on its grid

    tolerance = 3e-4  # beside what rounding to the grid does
    dtype = I32
    quantiser = BLOCK_QUANTISER
    widened = BlockFloat()

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"q{self.grid.bits}_{self.grid.run}{'_affine' * self.grid.is_affine}"

    @property
    def precision(self) -> str:  # type: ignore[override]
        return "4bit" if self.may_round else "any"

    def prepack(self, matrix: Value, width: int) -> Value:
        return PackLevels(self.grid, self.may_round)(pack(matrix, width))

    def dequantise(self, panels: Array) -> Array:
        layout = _Layout(self.grid)
        blocks = -(-panels.shape[-2] // layout.block_rows)
        at = np.arange((panels.shape[-2] - blocks * layout.header_rows) // self.grid.bits * SPAN)
        integers = layout.integers(lambda rows: panels[..., rows[:, 0], :].astype(I64), at[:, None])
        return integers * panels[..., layout.scale_row(at), :].view(F32).astype(F64)

    def columns(self, panels: Value, numbers: Value, depth: int) -> Value:
        """Of a packed matrix, as [*numbers.shape, depth]. The numbers are all in range."""
        layout, width = _Layout(self.grid), evaluate(panels.shape[-1], {})
        numbers = ops.reshape(numbers, (*numbers.shape, 1))
        panel, at = numbers / width, ops.arange(depth)

        def words_in(rows: Value) -> Value:
            return ops.Gather()(panels, panel, rows, numbers - panel * width)

        integers = layout.integers(lambda rows: ops.cast(words_in(rows), I64), at)
        return ops.cast(integers, F32) * ops.Bitcast(I32, F32)(words_in(layout.scale_row(at)))

    def representable(self, matrix: Array) -> Array:
        runs = _runs_of(matrix, self.grid.run)
        levels, steps, centres = self.grid.nearest(runs.reshape(self.grid.run, -1))
        rounded = (levels * steps + centres).reshape(runs.shape).swapaxes(0, 1)
        return rounded.reshape(-1, matrix.shape[1])

    def pays_for(self, a: Value, b: Value) -> bool:
        is_whole = exact_quotient(b.shape[-2], max(SPAN, self.grid.run)) is not None
        return is_whole and repays_quantising_rows(b) and is_static(b)

    def panel_row(self, step: Vec) -> Vec:
        return step * _Layout(self.grid).block_rows // self.block_steps

    def multiply(self, tile: RegisterTile) -> None:
        layout, run_steps = _Layout(self.grid), self.grid.run // 2
        with tile.blocks(self.block_steps) as (sums, start, stop):
            block = tile.panel + start // self.block_steps * (layout.block_rows * tile.width)
            tile.stream(block, layout.header_rows * tile.width)
            with tile.k.loop(start + 1, stop, run_steps) as first:
                read = _run_reader(tile, layout, block.viewed_as(U32), start + 1, first)
                tile.add_products(sums, first, stop.minimum(first + run_steps), read)
            tile.store_block(sums, start, block.viewed_as(F32))


def _run_reader(tile: RegisterTile, layout: _Layout, block: Ptr, start: Vec, run: Vec) -> RowReader:
    """The block's levels begin at the step `start`, and those of this run at the step `run`."""
    grid, width = layout.grid, tile.width

    def header(which: int, column: int) -> Vec:
        half = (run - start) // (grid.run // 2) * layout.halves_of_a_run + which
        words = tile.load(block + (1 + (half >> 1)) * width, column)
        own = words >> ((half & 1) * 16).to(U32) & 0xFFFF
        return as_pairs(own | own << 16)

    halves = range(layout.halves_of_a_run)
    headers = {column: [header(which, column) for which in halves] for column in tile.columns}

    def plane(turn: Vec, more: int, bits: int, above: int) -> list[Vec]:
        """Its fields, at their place in the int16. Steps come in whole turns of the loop."""
        step = (turn - start) & -tile.unroll
        offset, place = (step & _SPAN_STEPS - 1) * bits, 16 - above - bits
        row = layout.header_rows + step // _SPAN_STEPS * grid.bits + above + (offset >> 4)
        words, shift = block + (row + more * bits // 16) * width, place - more * bits % 16
        if more * bits % 16 == 0:
            tile.stream(words, width)
        loaded = (tile.load(words, at) >> (offset & 15).to(U32) for at in tile.columns)
        moved = (it << shift if shift >= 0 else it >> -shift for it in loaded)
        return [it & ((1 << bits) - 1 << place) * _BOTH_HALVES for it in moved]

    def widened(turn: Vec, more: int) -> PanelRow:
        planes, row = [plane(turn, more, *it) for it in layout.planes], {}
        for (column, (fraction, *centre)), *fields in zip(headers.items(), *planes, strict=True):
            row[column] = sum(centre, times_fraction(as_pairs(reduce(or_, fields)), fraction))
        return row

    return widened


@dataclass(frozen=True)
class PackLevels(PanelOp):
    grid: Grid
    may_round: bool

    def infer(self, *operands: TensorType) -> TensorType:
        *outer, depth, width = operands[0].shape
        return TensorType(I32, (*outer, _Layout(self.grid).rows(evaluate(depth, {})), width))

    def reference(self, panels: Array) -> Array:
        *outer, depth, width = panels.shape
        grid, layout = self.grid, _Layout(self.grid)
        blocks = np.pad(panels, [*[(0, 0)] * len(outer), (0, -depth % BLOCK), (0, 0)])
        runs = _runs_of(blocks.reshape(-1, width), grid.run).reshape(grid.run, -1)
        levels, steps, centres = grid.nearest(runs) if self.may_round else grid.exactly(runs)

        by_block = -1, BLOCK // grid.run, width
        values = levels * steps.astype(F64) + centres
        norm = np.sqrt(np.einsum("kn,kn->n", values, values).reshape(by_block).sum(1))
        fractions, centres = (steps * grid.half).reshape(by_block), centres.reshape(by_block)
        largest = (np.abs(fractions) + np.abs(centres)).max(1)
        scale = np.maximum(
            np.maximum(norm / LARGEST_NORM, largest / _LARGEST_VALUE), SMALLEST_SCALE
        )
        scale = scale.astype(F32)[:, None]
        header = np.stack([fractions, centres][: layout.halves_of_a_run], 2) / scale[:, None]

        spans = levels.view(U8).reshape(grid.run, -1, width).swapaxes(0, 1).reshape(-1, SPAN, width)
        planes = [_plane(spans >> grid.bits - above - bits, bits) for bits, above in layout.planes]
        parts = [
            scale.view(I32),
            _as_words(np.rint(header).astype(I16).reshape(len(scale), -1, 2, width)),
            np.concatenate(planes, 1).reshape(len(scale), -1, width),
        ]
        return np.concatenate(parts, 1).reshape(*outer, -1, width)[..., : layout.rows(depth), :]


def _runs_of(matrix: Array, run: int) -> Array:
    """[position in a run, run, column], filled with zeros to whole runs."""
    padded = np.pad(matrix, [(0, -len(matrix) % run), (0, 0)])
    return padded.reshape(-1, run, matrix.shape[1]).swapaxes(0, 1)


def _plane(spans: Array, bits: int) -> Array:
    """The lowest bits of [span, position, column], as [span, word, column]."""
    fields = (spans & (1 << bits) - 1).astype(U16).reshape(len(spans), bits, 16 // bits, 2, -1)
    shifts = np.arange(0, 16, bits, dtype=U16)[:, None, None]
    return _as_words(np.bitwise_or.reduce(fields << shifts, 2))


def _as_words(halves: Array) -> Array:
    """[..., half, column] as [..., column]."""
    return np.ascontiguousarray(halves.swapaxes(-1, -2)).view(I32)[..., 0]


def _log2(power: int) -> int:
    return power.bit_length() - 1

"""Activations as rotated bytes, with a scale for each block and the sums that weights need.

x86 multiplies unsigned bytes by signed ones. The weights are the unsigned side, so each has an
offset, which a product takes out again as the offset times the sum of the activations.
"""

from typing import ClassVar

import numpy as np

from tilecast.backends.cpu.formats.block_float import BLOCK, SMALLEST_SCALE
from tilecast.backends.cpu.formats.quantiser import Quantiser
from tilecast.backends.cpu.formats.rotation import SPAN, emit_rotation, rotated_rows
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.maths import ROUNDER
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, fma
from tilecast.ir.dtypes import F32, F64, I8, I16, I32, Array

RUN = SPAN // 2
SPAN_WORDS = SPAN // 4


class _ByteRows(Quantiser):
    """A block is its scale, the sum of its integers if it `has_block_sum`, and its spans.

    Otherwise each span starts with the sums of its two runs, as int16.
    """

    block = BLOCK
    per_word = 4
    grain = SPAN
    precision = "int8"
    largest: ClassVar[int] = 127
    has_block_sum: ClassVar[bool]

    @property
    def block_words(self) -> int:
        return self._words_of(BLOCK)

    def words(self, depth: int) -> int:
        whole, rest = divmod(self.padded(depth), BLOCK)
        return whole * self.block_words + (rest and self._words_of(rest))

    def reference(self, x: Array, factors: Array | None = None) -> Array:
        *rows, depth = x.shape
        x = x if factors is None else x * factors[..., :depth]
        x = rotated_rows(np.pad(x, [*[(0, 0)] * len(rows), (0, -depth % SPAN)]))
        parts = []
        for block in np.split(x, range(BLOCK, depth, BLOCK), -1):
            peak = np.abs(block).max(-1, keepdims=True)
            scale = np.maximum(peak * F32.type(1 / self.largest), F32.type(SMALLEST_SCALE))
            integers = np.rint(block.astype(F64) * (1 / scale)).astype(I8)
            spans = integers.view(I32).reshape(*rows, block.shape[-1] // SPAN, SPAN_WORDS)
            if self.has_block_sum:
                parts += [scale.view(I32), integers.sum(-1, I32, keepdims=True), integers.view(I32)]
            else:
                sums = integers.reshape(*spans.shape[:-1], 2, RUN).sum(-1, I16).view(I32)
                joined = np.concatenate([sums, spans], -1)
                parts += [
                    scale.view(I32),
                    joined.reshape(*rows, spans.shape[-2] * (1 + SPAN_WORDS)),
                ]
        return np.concatenate(parts, -1)

    def dequantise(self, rows: Array) -> Array:
        """They stay rotated."""
        values = []
        for block in np.split(rows, range(self.block_words, rows.shape[-1], self.block_words), -1):
            sums = slice(1) if self.has_block_sum else slice(None, None, 1 + SPAN_WORDS)
            words = np.ascontiguousarray(np.delete(block[..., 1:], sums, -1))
            values.append(words.view(I8) * block[..., :1].view(F32).astype(F64))
        return np.concatenate(values, -1)

    def emit_block(
        self, k: Code, values: Ptr, factors: Ptr | None, count: Vec, stored: Ptr
    ) -> None:
        lanes = k.target.lanes
        largest = k.variable(k.constant(0, I32).spread(lanes))  # as integers, NaN is greatest
        with k.loop(0, count, SPAN) as start:
            rotated = emit_rotation(values + start, factors and factors + start, lanes)
            for number, x in enumerate(rotated):
                (values + start + number * lanes).store(x)
                largest.value = abs(x).bits_as(I32).maximum(largest.value)
        peak = largest.value.fold("maximum").bits_as(F32)
        scale = (peak * (1 / self.largest)).maximum(SMALLEST_SCALE)
        stored.viewed_as(F32)[0] = scale

        inverse, total = 1 / scale, k.variable(k.constant(0, I16).spread(RUN))
        with k.loop(0, count, SPAN) as start:
            span = stored + 2 + start // SPAN * (SPAN_WORDS + (not self.has_block_sum))
            for run in range(2):
                x = (values + start + run * RUN).load(RUN)
                integers = fma(x, inverse, ROUNDER).bits_as(I32).to(I16)
                (span.viewed_as(I8) + run * RUN).store(integers.to(I8))
                if self.has_block_sum:
                    total.value += integers
                else:
                    (span - 1).viewed_as(I16)[run] = integers.fold("add")
        if self.has_block_sum:
            stored[1] = total.value.fold("add").to(I32)  # 256 bytes fit an int16

    def _words_of(self, count: int) -> int:
        return 1 + (1 if self.has_block_sum else count // SPAN) + count // self.per_word


class ByteRows(_ByteRows):
    has_block_sum = True


class SevenBitRows(ByteRows):
    largest = 63


class ByteRuns(_ByteRows):
    has_block_sum = False

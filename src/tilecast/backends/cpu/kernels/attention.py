"""Attention, one tile of queries at a time: only that tile's scores are ever stored."""

import math

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.formats.register_tile import Start
from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR, Lanes
from tilecast.backends.cpu.kernels.key_panels import Panels
from tilecast.backends.cpu.kernels.matmul import finish_columns
from tilecast.backends.cpu.kernels.microkernel import multiply_tile
from tilecast.backends.cpu.lang.counts import divided_up, evenly
from tilecast.backends.cpu.lang.maths import exp_of_negative, tanh
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, intrinsic, select
from tilecast.backends.cpu.lowering.attention import PackedAttention
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Node, Value
from tilecast.ir.sizes import Shape, Size, ceildiv, evaluate
from tilecast.passes.pattern import scalar_of
from tilecast.passes.recognition.attention import ABSORBS_SCORES

_TILES_PER_TASK = 8


def attention_kernel(k: Kernel, anchor: Node) -> None:
    batches, queries, heads, _ = anchor.result.shape
    together = _heads_sharing_keys(anchor)
    rows, groups = k.size(queries * together), heads // together
    # Tasks are short of their full height only where a thread would otherwise have none.
    share = divided_up(k.size(batches * queries * heads), k.table[abi.THREADS])
    task_rows = share.minimum(k.target.rows * _TILES_PER_TASK)
    with k.tasks(batches, groups, divided_up(rows, task_rows)) as (batch, group, block):
        task = _Heads(
            k, anchor, k.name_index(batch, batches), k.name_index(group, groups), together
        )
        first = block * task_rows
        last = rows.minimum(first + task_rows)
        _, height = evenly(last - first, k.constant(k.target.rows))
        with k.loop(first, last, height) as row:
            task.attend(row, (last - row).minimum(height))


def _heads_sharing_keys(anchor: Node) -> int:
    """They go into one tile, which reads the keys once: that is most of the work in decoding."""
    heads, shared = anchor.result.shape[2], anchor.operands[1].shape[1]
    are_fixed = isinstance(heads, int) and isinstance(shared, int) and 0 < shared <= heads
    return evaluate(heads // shared, {}) if are_fixed else 1


def _key_bounds(keep: Value) -> tuple[Value, Value] | None:
    """(start, stop) of a mask that is start <= key < stop, which then needs no look at each key."""
    if [it.op.name for it in (keep, *keep.operands)] != ["and", "less_equal", "less"]:
        return None
    (start, keys), (same, stop) = (operand.operands for operand in keep.operands)
    is_range = isinstance(keys.op, ops.Iota) and keys.op.formula == ops.position(keys.rank - 1)
    are_bounds = all(it.shape[-1:] in ((), (1,)) for it in (start, stop))
    return (
        (start, stop) if is_range and same is keys and keys.shape[-1] != 1 and are_bounds else None
    )


class _Heads:
    """Emits the steps for `count` heads of one sequence. A row is one query of one of them."""

    def __init__(self, k: Kernel, anchor: Node, batch: Size, group: Size, count: int) -> None:
        assert isinstance(anchor.op, PackedAttention)
        self.k, self.anchor, self.op = k, anchor, anchor.op.attention
        self.batch, self.first_head, self.count = batch, group * count, count
        self.query, keys, values, self.bias, self.keep, *_ = anchor.operands
        self.cache = Panels(k, anchor, batch, self.first_head)
        self.length, self.first = self.cache.length, self.cache.first
        self.size, self.value_panels = keys.shape[3], values.shape[2]
        self.key_width, self.value_width = key_width, value_width = self.cache.widths
        # One spare vector keeps rows of a power-of-two length out of each other's cache sets.
        stride = ceildiv(anchor.op.length, key_width) * key_width + k.target.lanes
        rows = k.target.rows
        self.stride = k.size(stride)
        self.queries, self.scores, self.mixed, self.factors = k.scratch(
            rows * self.size, rows * stride, rows * value_width, rows
        )

    def attend(self, row: Vec, height: Vec) -> None:
        k, length = self.k, self.k.size(self.length)
        self._copy_queries(row, height)
        start, stop = map(k.variable, self._visible_keys(row, height))
        with k.repeat() as leave_if:
            self._score(height, start.value, stop.value)
            weakest = self._soften(row, height, start.value, stop.value)
            # A finite fill still counts in a row that has nothing higher: do it again, whole.
            is_whole = start.value.equals(0) & stop.value.equals(length)
            leave_if(is_whole | (weakest > self.op.fill / 2) | (self.op.fill == -math.inf))
            start.value, stop.value = k.constant(0), length
        self._mix(row, height, start.value, stop.value)

    def _query_index(self, row: Vec) -> Shape:
        query, head = self.k.index_at(row, (self.query.shape[1], self.count))
        return self.batch, query, self.first_head + head

    def _score_index(self, row: Vec) -> Shape:
        batch, query, head = self._query_index(row)
        return batch, head, query

    def _at_key(self, x: Value, index: Shape, key: Size, lanes: Lanes) -> Vec:
        """Keys count from the sequence's own first, so that no sum depends on its padding."""
        return self.k.element(x, (*index, self.first + key), lanes)

    def _copy_queries(self, row: Vec, height: Vec) -> None:
        k = self.k
        with k.loop(0, height) as line:
            index = self._query_index(row + line)
            for column, lanes in k.sweep(self.size):
                scaled = k.element(self.query, (*index, column), lanes) * self.op.scale
                place = self.queries + line * k.size(self.size) + k.size(column)
                place.store(scaled.spread(lanes.count), lanes.mask)

    def _visible_keys(self, row: Vec, height: Vec) -> tuple[Vec, Vec]:
        """A span of keys, from the start of a panel, outside which the mask hides all."""
        k, length = self.k, self.k.size(self.length)
        hides_some_keys = self.keep.shape[-1:] not in ((), (1,))  # and not all of them, or none
        if not hides_some_keys or not self.op.fill < ABSORBS_SCORES:
            return k.constant(0), length
        start, stop = k.variable(length), k.variable(0)
        rows_differ = any(size != 1 for size in self.keep.shape[-3 if self.count > 1 else -2 : -1])
        with k.loop(0, height if rows_differ else 1) as line:
            index = self._score_index(row + line)
            if bounds := _key_bounds(self.keep):
                skipped = k.size(self.first)
                first, last = (k.element(it, (*index, 0), SCALAR) - skipped for it in bounds)
                is_empty = last <= first
                start.value = select(is_empty, start.value, start.value.minimum(first.maximum(0)))
                stop.value = select(is_empty, stop.value, stop.value.maximum(last))
            for key, lanes in () if bounds else k.sweep(self.length):
                kept = lanes.fill(self._at_key(self.keep, index, key, lanes), False).any()
                start.value = select(kept, start.value.minimum(k.size(key)), start.value)
                stop.value = select(kept, stop.value.maximum(k.size(key) + lanes.count), stop.value)
        end = stop.value.minimum(length)
        return start.value.minimum(end) // self.key_width * self.key_width, end

    def _score(self, height: Vec, start: Vec, stop: Vec) -> None:
        size = self.k.size(self.size)
        with self.k.loop(start, stop, self.key_width) as key:
            multiply_tile(
                self.k,
                self.key_width,
                rows=height,
                depth=size,
                a=self.queries,
                a_stride=size,
                b=self.cache.keys_from(key),
                c=self.scores + key,
                c_stride=self.stride,
                format=self.cache.format,
            )

    def _soften(self, row: Vec, height: Vec, start: Vec, stop: Vec) -> Vec:
        """Turn scores into weights, with each row's factor aside. Gives the lowest row maximum."""
        k = self.k
        weakest = k.variable(k.constant(math.inf, F32))
        with k.loop(0, height) as line:
            scores = self.scores + line * self.stride
            peak = self._mask_row(scores, self._score_index(row + line), start, stop)
            peak = peak.maximum(0) if self.op.has_sink else peak
            weakest.value = weakest.value.minimum(peak)
            total = self._exponentiate(scores, select(peak.equals(-math.inf), 0, peak), start, stop)
            total = total + exp_of_negative(-peak) if self.op.has_sink else total
            if_empty = 0 if self.op.zero_empty_rows else math.nan
            self.factors[line] = select(total.equals(0), if_empty, 1 / total)
        return weakest.value

    def _mask_row(self, scores: Ptr, index: Shape, start: Vec, stop: Vec) -> Vec:
        """Apply bias and mask in place. Gives the maximum, passing over NaN."""
        k = self.k
        peak = k.variable(k.constant(-math.inf, F32).spread(k.target.lanes))
        for key, lanes in k.sweep(self.length, start, stop):
            score = (scores + k.size(key)).load(lanes.count)
            score = tanh(score) * self.op.cap if self.op.cap else score
            if scalar_of(self.bias) != 0:
                score += self._at_key(self.bias, index, key, lanes)
            hidden = score + self.op.fill if self.op.adds_fill else self.op.fill
            score = select(self._at_key(self.keep, index, key, lanes), score, hidden)
            score = lanes.fill(score, -math.inf)
            # Unfenced, LLVM makes this a masked store, which is very slow on AMD's AVX2.
            (scores + k.size(key)).store(intrinsic("arithmetic.fence", score))
            peak.value = select(score > peak.value, score, peak.value)
        return peak.value.fold("maximum")

    def _exponentiate(self, scores: Ptr, peak: Vec, start: Vec, stop: Vec) -> Vec:
        k, lanes = self.k, self.k.target.lanes
        total = k.variable(k.constant(0, F32).spread(lanes))
        with k.loop(start, stop, lanes) as key:  # the tail is -inf by now
            weight = exp_of_negative((scores + key).load(lanes) - peak)
            (scores + key).store(weight)
            total.value += weight
        return total.value.fold("add")

    def _mix(self, row: Vec, height: Vec, start: Vec, stop: Vec) -> None:
        k, width = self.k, self.value_width
        with k.loop(0, k.size(self.value_panels)) as panel:
            with self.cache.value_runs(panel, start, stop) as (first, last, values):
                multiply_tile(
                    k,
                    width,
                    rows=height,
                    depth=last - first,
                    a=self.scores + first,
                    a_stride=self.stride,
                    b=values,
                    c=self.mixed,
                    c_stride=width,
                    start=select(first.equals(start), k.constant(Start.AFRESH), Start.CARRY_ON),
                    format=self.cache.format,
                )
            with k.loop(0, height) as line:
                index = self._query_index(row + line)
                sums = self.mixed + line * width
                finish_columns(
                    k,
                    self.anchor,
                    index,
                    panel * width,
                    (panel + 1) * width,
                    sums,
                    self.factors[line],
                )

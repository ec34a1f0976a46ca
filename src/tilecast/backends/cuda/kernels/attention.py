"""Attention for one tile of queries, with a softmax that is rescaled as each tile of keys comes."""

import math
from collections.abc import Mapping
from dataclasses import replace

from tilecast.backends.cuda.kernels import maths
from tilecast.backends.cuda.kernels.code import COLUMN_AXIS, ROW_AXIS, Block, literal
from tilecast.backends.cuda.kernels.elements import Kernel
from tilecast.backends.cuda.kernels.frame import COLUMNS, INDEX, ROWS, Lanes
from tilecast.backends.cuda.kernels.products import LEAST_SIDE, dot, matrix
from tilecast.backends.cuda.kernels.tiles import Tile, Tiling, power_of_two
from tilecast.backends.cuda.ops import FlashAttention
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, F32, I32, extremes
from tilecast.ir.graph import Node, Value
from tilecast.ir.sizes import Shape, Size, Symbol, ceildiv, evaluate
from tilecast.passes.pattern import scalar_of

_SURVEYED_KEYS = 128  # at a time, in the search for the first and last visible ones
_ENOUGH_PROGRAMS = 512  # a few for each multiprocessor of a large GPU
# From the same of its parts: whether any query may keep a key, and whether all are sure to.
_COMBINED_MASKS = {
    "and": ("{} & {}", "{} & {}"),
    "or": ("{} | {}", "{} | {}"),
    "select": ("({} & {}) | {}", "({0} | {2}) & {1}"),
}


def attention_kernel(k: Kernel, anchor: Node) -> Tiling:
    head = _Head(k, anchor)
    start, unmasked, stop = head.survey()
    with k.loop(start, stop, COLUMNS) as first:
        head.attend(first, unmasked)
    if head.op.fill > -math.inf and head.is_masked:
        head.attend_to_hidden(start, stop)
    head.finish()
    return head.tiling


class _Head:
    """Emits the steps for one tile of queries of one head."""

    def __init__(self, k: Kernel, anchor: Node) -> None:
        assert isinstance(anchor.op, FlashAttention)
        self.k, self.anchor = k, anchor
        self.op, self.dtype = anchor.op.attention, anchor.op.rounding
        query, self.key, self.value, self.bias, self.keep = anchor.operands
        batches, queries, heads, _ = query.shape
        self.length = self.key.shape[1]
        self.is_masked, self.is_biased = scalar_of(self.keep) is not True, scalar_of(self.bias) != 0

        self.batch, self.head, number = k.grid(batches, heads, ceildiv(queries, ROWS))
        self.group = self.head // (heads // self.key.shape[2])
        self.row, self.rows = k.span(ROW_AXIS, k.size(number * ROWS), queries)
        self.queries = self._vectors(query, self.head, self.row, self.rows, ROWS)
        self.peak = k.variable(k.full(ROWS, 1, -math.inf, F32))
        self.total = k.variable(k.full(ROWS, 1, 0, F32))
        self.mixed = k.variable(k.full(ROWS, _side(self.value), 0, F32))

    def tiling(self, sizes: Mapping[Symbol, int]) -> Tile:
        """Every tile fits the 99 kB of shared memory that all GPUs since Ampere have."""
        batches, queries, heads = (evaluate(size, sizes) for size in self.anchor.result.shape[:3])
        side = max(_side(self.key), _side(self.value))
        has_wide_loads = self.is_biased or self.key.dtype == F32
        if self.dtype == F32 or side > 128:  # float32 has no tensor cores
            tile = Tile(32, 32 if side <= 128 else 16, stages=1 if side > 64 else 2)
        elif has_wide_loads or side > 64:
            tile = Tile(64, 32 if has_wide_loads and side > 64 else 64, stages=2)
        else:
            is_large = queries > 64 and batches * heads * queries >= 128 * _ENOUGH_PROGRAMS
            tile = Tile(128, 64, 8, stages=3) if is_large else Tile(64, 64, stages=3)
        return replace(tile, rows=LEAST_SIDE) if queries <= LEAST_SIDE else tile

    def survey(self) -> tuple[Block, Block, Block]:
        """Three places among the keys. The mask hides none before the second.

        It hides all outside the first and the last, which lie between tiles.
        """
        k, length = self.k, self.k.size(self.length)
        if not self.is_masked:
            return k.size(0), length, length
        zeros = k.as_index(k.full(1, _SURVEYED_KEYS, 0, I32))
        first, last = k.variable(k.let(INDEX, "{} + {}", zeros, length)), k.variable(zeros)
        hidden = k.variable(first)
        with k.loop(0, length, _SURVEYED_KEYS) as start:
            key, keys = k.span(COLUMN_AXIS, start, self.length, _SURVEYED_KEYS)
            in_any, in_all = self._over_queries(self.keep, self._score_index(key), keys)
            seen, at = k.fill(in_any, keys, False), k.size(key)
            k.assign(first, k.select(seen, k.let(INDEX, "tl.minimum({}, {})", first, at), first))
            k.assign(
                hidden, k.select(in_all, hidden, k.let(INDEX, "tl.minimum({}, {})", hidden, at))
            )
            k.assign(last, k.let(INDEX, "tl.where({}, {} + 1, {})", seen, at, last))
        first, last = k.fold("minimum", first, COLUMN_AXIS), k.fold("maximum", last, COLUMN_AXIS)
        stop = k.let(INDEX, "({0} + {1} - 1) // {1} * {1}", last, COLUMNS)
        start_of_first = k.let(INDEX, "{0} // {1} * {1}", first, COLUMNS)
        return start_of_first, k.fold("minimum", hidden, COLUMN_AXIS), stop

    def attend(self, first: str, unmasked: Block) -> None:
        k = self.k
        row, rows = k.span(ROW_AXIS, first, self.length, COLUMNS)
        keys = self._vectors(self.key, self.group, row, rows, COLUMNS)
        scores = dot(k, self.queries, k.let(self.dtype, "tl.trans({})", keys))
        weights, decay = self._soften(self._masked(scores, first, unmasked))
        values = self._vectors(self.value, self.group, row, rows, COLUMNS)
        self._count(decay, k.fold("add", weights, COLUMN_AXIS))
        earlier = maths.apply(k, "multiply", self.mixed, decay)
        k.assign(self.mixed, dot(k, maths.cast(k, weights, self.dtype), values, earlier))

    def attend_to_hidden(self, start: Block, stop: Block) -> None:
        """A finite fill still counts in a row that has nothing far higher. Its keys weigh alike."""
        k, length = self.k, self.k.size(self.length)
        visible = "tl.maximum(tl.minimum({}, {}) - {}, 0)", stop, length, start
        count = k.let(F32, "tl.cast({} - {}, tl.float32)", length, k.let(INDEX, *visible))
        fill = k.let(
            F32, 'tl.where({} > 0, {}, float("-inf"))', count, k.constant(self.op.fill, F32)
        )
        weight, decay = self._soften(fill)
        self._count(decay, maths.apply(k, "multiply", weight, count))
        heaviest = k.fold("maximum", k.fill(weight, self.rows, 0), ROW_AXIS)
        sums = k.variable(k.full(1, _side(self.value), 0, F32))
        end = k.let(INDEX, "tl.where({} > 0, {}, 0)", heaviest, k.as_index(length))
        with k.loop(0, end, COLUMNS) as first:
            row, rows = k.span(ROW_AXIS, first, self.length, COLUMNS)
            rows = rows.where(k.let(BOOL, "({0} < {1}) | ({0} >= {2})", k.size(row), start, stop))
            values = maths.widen(k, self._vectors(self.value, self.group, row, rows, COLUMNS))
            k.assign(sums, maths.apply(k, "add", sums, k.fold("add", values, ROW_AXIS)))
        k.assign(self.mixed, k.let(F32, "{} * {} + {} * {}", self.mixed, decay, weight, sums))

    def finish(self) -> None:
        k, shape = self.k, self.anchor.result.shape
        if_empty = literal(0.0 if self.op.zero_empty_rows else math.nan)
        factor = k.let(F32, "tl.where({0} == 0, {1}, 1 / {0})", self.total, if_empty)
        k.pinned[self.anchor.result] = maths.apply(k, "multiply", self.mixed, factor)
        column, columns = k.span(COLUMN_AXIS, 0, shape[3], _side(self.value))
        k.finish(shape, (self.batch, self.row, self.head, column), self.rows & columns)

    def _score_index(self, key: Size) -> Shape:
        return self.batch, self.head, self.row, key

    def _vectors(self, x: Value, head: Size, row: Size, rows: Lanes, height: Size) -> Block:
        column, columns = self.k.span(COLUMN_AXIS, 0, x.shape[3], _side(x))
        index, lanes = (self.batch, row, head, column), rows & columns
        return matrix(self.k, x, index, lanes, (height, _side(x)), self.dtype)

    def _masked(self, scores: Block, first: str, unmasked: Block) -> Block:
        k = self.k
        key, keys = k.span(COLUMN_AXIS, first, self.length)
        index, lanes = self._score_index(key), self.rows & keys
        if self.op.scale != 1:
            scores = maths.apply(k, "multiply", scores, k.constant(self.op.scale, F32))
        if self.is_biased:
            scores = maths.apply(k, "add", scores, k.element(self.bias, index, lanes))
        scores = k.variable(scores)
        with k.nested(f"if {first} + {COLUMNS} > {unmasked}:"):
            kept = k.fill(k.element(self.keep, index, lanes), keys, False)
            fill = k.fill(k.constant(self.op.fill, F32), keys, -math.inf)
            k.assign(scores, k.select(kept, scores, fill))
        return scores

    def _soften(self, scores: Block) -> tuple[Block, Block]:
        """Raise each row's peak. Gives the scores' weights, and the factor for earlier ones."""
        k = self.k
        peak = maths.apply(k, "maximum", self.peak, k.fold("maximum", scores, COLUMN_AXIS))
        base = k.let(F32, 'tl.where({0} == float("-inf"), 0.0, {0})', peak)
        weights, decay = (
            maths.quick_exp(k, maths.apply(k, "subtract", it, base)) for it in (scores, self.peak)
        )
        k.assign(self.peak, peak)
        return weights, decay

    def _count(self, decay: Block, weight: Block) -> None:
        self.k.assign(self.total, self.k.let(F32, "{} * {} + {}", self.total, decay, weight))

    def _over_queries(self, keep: Value, index: Shape, keys: Lanes) -> tuple[Block, Block]:
        """True for at least the keys that some query keeps, and for at most those that all do.

        Masks are mostly made of parts that vary along one axis, so this spares the whole tile.
        """
        k, name, lanes = self.k, keep.op.name, self.rows & keys
        if name in _COMBINED_MASKS:
            parts = [self._over_queries(operand, index, keys) for operand in keep.operands]
            (for_any, for_all), (in_any, in_all) = _COMBINED_MASKS[name], zip(*parts, strict=True)
            return k.let(BOOL, for_any, *in_any), k.let(BOOL, for_all, *in_all)
        if isinstance(keep.op, ops.Broadcast):
            return self._over_queries(keep.operands[0], index, keys)
        if name in ("less", "less_equal") and keep.operands[0].dtype.kind == "i":
            low, high = (self._range(k.element(operand, index, lanes)) for operand in keep.operands)
            return maths.apply(k, name, low[0], high[1]), maths.apply(k, name, low[1], high[0])
        least, greatest = self._range(maths.cast(k, k.element(keep, index, lanes), I32))
        return maths.cast(k, greatest, BOOL), maths.cast(k, least, BOOL)

    def _range(self, x: Block) -> tuple[Block, Block]:
        least, greatest = extremes(x.dtype)
        return self._over_rows("minimum", x, greatest), self._over_rows("maximum", x, least)

    def _over_rows(self, function: str, x: Block, neutral: float) -> Block:
        if ROW_AXIS not in x.axes:
            return x
        return self.k.fold(function, self.k.fill(x, self.rows, neutral), ROW_AXIS)


def _side(x: Value) -> int:
    """The size of a head, as a side of a tile."""
    return max(power_of_two(evaluate(x.shape[3], {})), LEAST_SIDE)

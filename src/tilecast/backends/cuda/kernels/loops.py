"""The general kernels: any mix of elementwise and movement ops, around one reduction or none.

Each generator writes the body of a kernel, and says how to choose its tile.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tilecast.backends.cuda.kernels import maths
from tilecast.backends.cuda.kernels.code import COLUMN_AXIS, ROW_AXIS, Block
from tilecast.backends.cuda.kernels.elements import WORDS_PER_CHECK, Kernel
from tilecast.backends.cuda.kernels.frame import ALL, COLUMNS, REPORT, ROWS, Lanes
from tilecast.backends.cuda.kernels.tiles import (
    Tile,
    Tiling,
    across,
    always,
    of_width,
    power_of_two,
)
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, F32, F64, I32, I64, DType, Number, working_type
from tilecast.ir.graph import Node
from tilecast.ir.ops.checks import checks_in
from tilecast.ir.ops.reductions import identity
from tilecast.ir.ops.views import with_axis
from tilecast.ir.sizes import Shape, Size, at_most, ceildiv, product, unflatten

_LONGEST_HELD_ROW = 8192  # in registers, so that it is read once
_LONGEST_WINDOW = 64  # of a reduction that each lane does for itself
_LONGEST_FLOAT32_SUM = 8192  # longer ones are carried in float64, lest rounding pile up
_WIDEST = 4096  # for a line that one program must take whole


def map_kernel(k: Kernel) -> Tiling:
    shape = _without_ones(k.body.outputs[0].shape)
    k.finish(shape, *k.tile(shape))
    return across(shape[-1])


def row_kernel(k: Kernel, anchor: Node) -> Tiling:
    """For a norm or a softmax, by now decomposed: each row's statistics, then the row."""
    shape, width = anchor.result.shape, anchor.result.shape[-1]
    is_held = isinstance(width, int) and width <= _LONGEST_HELD_ROW
    (number,) = k.grid(ceildiv(product(shape[:-1]), ROWS))
    row, rows = k.rows(number, shape[:-1])
    for node in k.body.nodes:
        if isinstance(node.op, ops.Reduce):
            _reduce(k, node, (*row, 0), rows, COLUMN_AXIS, is_held)
    with k.sweep(COLUMN_AXIS, width, is_held) as (column, columns):
        k.finish(shape, (*row, column), rows & columns)
    if isinstance(width, int) and is_held:
        return always(of_width(power_of_two(width)))
    return across(width, _WIDEST)


def reduce_kernel(k: Kernel, anchor: Node) -> Tiling:
    """The columns of a tile go along the operand's last axis, whether that is reduced or kept."""
    assert isinstance(anchor.op, ops.Reduce)
    source, shape = anchor.operands[0].shape, anchor.result.shape
    count = product(source[axis] for axis in anchor.op.over)
    last = max((axis for axis, size in enumerate(source) if size != 1), default=len(source) - 1)
    ones = (0,) * (len(shape) - last - 1)
    if last in anchor.op.over:  # each row of the tile gives one result
        (number,) = k.grid(ceildiv(product(shape), ROWS))
        index, lanes = k.rows(number, shape)
        axis, tiling = COLUMN_AXIS, across(count, _WIDEST)
    elif at_most(count, _LONGEST_WINDOW):  # each lane does
        index, lanes = k.tile(shape[: last + 1])
        index += ones
        axis, tiling = None, across(shape[last])
    else:  # each column does
        outer, part = k.grid(product(shape[:last]), ceildiv(shape[last], COLUMNS))
        column, lanes = k.span(COLUMN_AXIS, k.size(part * COLUMNS), shape[last])
        index = (*unflatten(outer, shape[:last]), column, *ones)
        axis, tiling = ROW_AXIS, across(shape[last], most=32)
    _reduce(k, anchor, index, lanes, axis)
    k.finish(shape, index, lanes)
    return tiling


def fold_kernel(k: Kernel, anchor: Node) -> Tiling:
    """The order of a fold is fixed, so each lane takes its elements one at a time."""
    assert isinstance(anchor.op, ops.Fold)
    op, shape, count = anchor.op, anchor.result.shape, len(anchor.op.body.outputs)
    tensors, starts = anchor.operands[:count], anchor.operands[count:]
    (number,) = k.grid(ceildiv(product(shape), ROWS))
    index, lanes = k.rows(number, shape)
    totals = [
        k.variable(k.spread(maths.widen(k, k.element(it, (), ALL)), ROWS, 1)) for it in starts
    ]
    with k.walk(tuple(tensors[0].shape[axis] for axis in op.over)) as place:
        terms = (k.element(x, _within(index, op.over, place), lanes) for x in tensors)
        # All are copied before any is assigned, since one may be another's old value.
        news = [k.variable(k.spread(it, ROWS, 1)) for it in k.applied(op.body, *totals, *terms)]
        for total, new in zip(totals, news, strict=True):
            k.assign(total, new)
    k.pinned[anchor.result] = totals[op.result]
    k.finish(shape, index, lanes)
    return always(Tile(128, 1))


def scan_kernel(k: Kernel, anchor: Node) -> Tiling:
    assert isinstance(anchor.op, ops.Scan)
    function, axis, (x,) = anchor.op.function, anchor.op.axis, anchor.operands
    lines, carried = with_axis(x.shape, axis, 1), _carried(x.dtype, is_long=True)
    (number,) = k.grid(ceildiv(product(lines), ROWS))
    line, rows = k.rows(number, lines)
    neutral = _neutral(function, x.dtype)
    total = k.variable(k.full(ROWS, 1, neutral, carried))
    with k.sweep(COLUMN_AXIS, x.shape[axis]) as (step, columns):
        index, lanes = with_axis(line, axis, step), rows & columns
        terms = k.fill(maths.cast(k, k.element(x, index, lanes), carried), lanes, neutral)
        running = maths.apply(k, function, total, _running(k, function, terms))
        k.pinned[anchor.result] = maths.cast(k, running, working_type(x.dtype))
        k.finish(x.shape, index, lanes)
        k.assign(total, maths.apply(k, function, total, k.fold(function, terms, COLUMN_AXIS)))
    return across(x.shape[axis], _WIDEST)


def positions_kernel(k: Kernel, anchor: Node) -> Tiling:
    """Fills the result up to its bound with the last position, and ends the report with the count.

    The steps after it can therefore take more rows than there are, and repeat one of them.
    """
    (x,), out = anchor.operands, k.results[anchor.result]
    (length,) = x.shape
    found, last = (k.variable(k.constant(0, I64)) for _ in range(2))
    with k.sweep(COLUMN_AXIS, length) as (position, lanes):
        is_true = k.fill(k.element(x, (position,), lanes), lanes, False)
        ones, here = maths.cast(k, is_true, I64), k.size(position, is_data=True)
        place = k.let(I64, "{} + {} - 1", found, _running(k, "add", ones))
        k.store(out, place, here, ALL.where(is_true))
        k.assign(found, maths.apply(k, "add", found, k.fold("add", ones, COLUMN_AXIS)))
        latest = k.fold("maximum", k.select(is_true, here, last), COLUMN_AXIS)
        k.assign(last, latest)
    with k.sweep(COLUMN_AXIS, length) as (position, lanes):
        place = k.size(position)
        k.store(out, place, last, lanes.where(k.let(BOOL, "{} >= {}", place, found)))
    k.store(REPORT, k.size(len(checks_in(k.body)) * WORDS_PER_CHECK), found, ALL)
    return always(of_width(_WIDEST))


def _reduce(
    k: Kernel, node: Node, index: Shape, lanes: Lanes, axis: int | None, at_once: bool = False
) -> None:
    """Pin a reduction. Its terms go along an axis of the tile, or else come one at a time."""
    assert isinstance(node.op, ops.Reduce)
    function, over, (x,) = node.op.function, node.op.over, node.operands
    extents = tuple(x.shape[it] for it in over)
    is_long = function == "add" and not at_most(product(extents), _LONGEST_FLOAT32_SUM)
    carried = _carried(x.dtype, is_long)
    neutral = _neutral(function, x.dtype)
    total = k.variable(k.full(ROWS, COLUMNS, neutral, carried))
    with _terms(k, extents, axis, at_once) as (place, inside):
        term = k.element(x, _within(index, over, place), lanes & inside)
        term = k.fill(maths.cast(k, term, carried), inside, neutral)
        k.assign(total, maths.apply(k, function, total, term))
    folded = total if axis is None else k.fold(function, total, axis)
    k.pinned[node.result] = maths.cast(k, folded, working_type(x.dtype))


@contextmanager
def _terms(
    k: Kernel, extents: Shape, axis: int | None, at_once: bool
) -> Iterator[tuple[Shape, Lanes]]:
    if axis is None:
        with k.walk(extents) as place:
            yield place, ALL
    else:
        with k.sweep(axis, product(extents), at_once) as (position, lanes):
            yield unflatten(position, extents), lanes


def _within(index: Shape, over: tuple[int, ...], place: Shape) -> Shape:
    """The index of the term at `place` along the axes that are reduced."""
    replaced = dict(zip(over, place, strict=True))
    return tuple(replaced.get(axis, at) for axis, at in enumerate(index))


def _running(k: Kernel, function: str, terms: Block) -> Block:
    return k.let(terms.dtype, "tl.associative_scan({}, {}, {})", terms, COLUMN_AXIS, function)


def _carried(dtype: DType, is_long: bool) -> DType:
    """Small integers are widened, which changes nothing once the result wraps."""
    dtype = working_type(dtype)
    if dtype.itemsize < I32.itemsize:
        return I32
    return F64 if is_long and dtype == F32 else dtype


def _neutral(function: str, dtype: DType) -> Number:
    neutral = identity(function, dtype)
    return int(neutral) if dtype == BOOL else neutral


def _without_ones(shape: Shape) -> tuple[Size, ...]:
    return tuple(size for size in shape if size != 1) or (1,)

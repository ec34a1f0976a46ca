"""The general kernel: vector loops over any mix of elementwise, movement and reduction ops."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR
from tilecast.backends.cpu.kernels.order import longest_rows, reads_in_order
from tilecast.backends.cpu.kernels.quantise import quantise_row, staging_size
from tilecast.backends.cpu.kernels.transposing import transpose_strip
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, F64, I64, working_type
from tilecast.ir.graph import Node
from tilecast.ir.ops.jump import Jump
from tilecast.ir.ops.reductions import identity
from tilecast.ir.ops.views import with_axis
from tilecast.ir.sizes import (
    Shape,
    Size,
    ceildiv,
    flatten,
    maximum,
    minimum,
    product,
    symbols_in,
)
from tilecast.ir.storage import storage_of

_TASK_ELEMENTS = 16384  # a few microseconds of work, far more than claiming a task costs


def map_kernel(k: Kernel) -> None:
    shape = longest_rows(k.root)
    axes = reversed(range(len(shape)))
    axis = next((axis for axis in axes if reads_in_order(k.root, shape, axis)), len(shape) - 1)
    if axis == len(shape) - 1 or k.root.dtype != F32:
        _sweep_rows(k, shape, work=1)
        return
    strips = with_axis((*shape[:-1], ceildiv(shape[-1], k.target.lanes)), axis, 1)
    with rows_of(k, strips, shape[axis] * k.target.lanes) as index:
        transpose_strip(k, shape, axis, index)


def quantise_kernel(k: Kernel, anchor: Node) -> None:
    """A row may be several axes of what it is read from, as a window of an image is."""
    depth, source = k.root.shape[-1], storage_of(k.root)
    starts = [axis for axis in range(source.rank) if product(source.shape[axis:]) == depth]
    outer = source.shape[: starts[-1]] if starts else k.root.shape[:-1]
    *pieces, width = inner = longest_rows(source, len(outer))[len(outer) :] if starts else (depth,)
    with rows_of(k, outer, depth) as row:
        (staged,) = k.scratch(staging_size(k, depth))
        with k.walk(tuple(pieces), k.constant(0), k.size(product(pieces))) as piece:
            start = staged + k.size(flatten(piece, pieces) * width)
            for column, lanes in k.sweep(width):
                k.finish((*outer, *inner), (*row, *piece, column), lanes, start)
        quantise_row(k, staged, flatten(row, outer))


def row_kernel(k: Kernel, anchor: Node) -> None:
    """For a norm or a softmax, by now decomposed: each row's statistics, then the row."""
    shape = anchor.result.shape
    *outer, width = shape
    with rows_of(k, tuple(outer), width) as row:
        for node in k.body.nodes:
            if isinstance(node.op, ops.Reduce):
                k.pinned[node.result] = k.element(node.result, (*row, 0), SCALAR)
        if width == 1:
            k.finish(shape, (*row, 0), SCALAR)
            return
        (staged,) = k.scratch(staging_size(k, width))
        for column, lanes in k.sweep(width):
            k.finish(shape, (*row, column), lanes, staged)
        quantise_row(k, staged, flatten(row, outer))


def reduce_kernel(k: Kernel, anchor: Node) -> None:
    """Lanes go along the operand's last axis, whether that is reduced or kept."""
    assert isinstance(anchor.op, ops.Reduce)
    source, shape = anchor.operands[0].shape, anchor.result.shape
    work = product(source[axis] for axis in anchor.op.over)
    last = max((axis for axis, size in enumerate(source) if size != 1), default=-1)
    if last >= 0 and last not in anchor.op.over:
        _sweep_rows(k, shape[: last + 1], work)
        return
    with rows_of(k, shape, work) as index:
        k.finish(shape, index, SCALAR)


def scan_kernel(k: Kernel, anchor: Node) -> None:
    assert isinstance(anchor.op, ops.Scan)
    function, axis, (x,) = anchor.op.function, anchor.op.axis, anchor.operands
    dtype = working_type(x.dtype)
    carried = F64 if dtype == F32 else dtype
    with rows_of(k, with_axis(x.shape, axis, 1), x.shape[axis]) as line:
        total = k.variable(k.constant(identity(function, carried), carried))
        with k.loop(0, k.size(x.shape[axis])) as step:
            index = with_axis(line, axis, k.name_index(step, x.shape[axis]))
            term = k.element(x, index, SCALAR).to(carried)
            total.value = Vec.combine(function, total.value, term)
            k.pinned[anchor.result] = total.value.to(dtype)
            k.finish(x.shape, index, SCALAR)


def positions_kernel(k: Kernel, anchor: Node) -> None:
    """Also puts the count into the call's table, where the kernels after it read their sizes."""
    (x,), (count,) = anchor.operands, symbols_in(*anchor.result.shape)
    (length,) = x.shape
    with k.tasks(1):
        found = k.variable(0)
        with k.loop(0, k.size(length)) as position:
            is_true = k.element(x, (k.name_index(position, length),), SCALAR)
            is_last_chance = position.equals(k.size(length - 1)) & found.value.equals(0)
            with k.when(is_true | is_last_chance):
                k.pinned[anchor.result] = select(is_true, position, 0)
                k.finish(
                    anchor.result.shape, (k.name_index(found.value, *anchor.result.shape),), SCALAR
                )
                found.value += 1
        k.size_slots[count].store(found.value)


def jump_kernel(k: Kernel, anchor: Node) -> None:
    assert isinstance(anchor.op, Jump)
    *chosen, otherwise = anchor.op.distances
    with k.tasks(1):
        number, distance = k.element(anchor.operands[0], (), SCALAR).to(I64), k.constant(otherwise)
        for at, own in enumerate(chosen):
            distance = select(number.equals(at), own, distance)
        k.table[abi.SKIPPED] = distance - 1


@contextmanager
def rows_of(k: Kernel, shape: Shape, work: Size) -> Iterator[Shape]:
    """Loop over every index of `shape`, shared out in tasks by the `work` that each takes."""
    count, share = product(shape), ceildiv(_TASK_ELEMENTS, maximum(work, 1))
    with k.tasks(ceildiv(count, share)) as (task,), _span(k, task, share, shape) as index:
        yield index


def _sweep_rows(k: Kernel, shape: Shape, work: Size) -> None:
    """Finish every element, with lanes along the last axis. Long rows span several tasks."""
    if product(shape) == 1:
        with k.tasks(1):
            k.finish(shape, (0,) * len(shape), SCALAR)
        return
    outer, width = shape[:-1], shape[-1]
    stretch = ceildiv(_TASK_ELEMENTS // 64, maximum(work, 1)) * 64
    count = product(outer)
    share = ceildiv(_TASK_ELEMENTS, maximum(minimum(width, stretch) * work, 1))
    with k.tasks(ceildiv(count, share), ceildiv(width, stretch)) as (task, part):
        start = part * k.size(stretch)
        stop = k.size(width).minimum(start + k.size(stretch))
        with _span(k, task, share, outer) as row:
            for column, lanes in k.sweep(width, start, stop):
                k.finish(shape, (*row, column), lanes)


@contextmanager
def _span(k: Kernel, task: Vec, share: Size, shape: Shape) -> Iterator[Shape]:
    first = task * k.size(share)
    with k.walk(shape, first, k.size(product(shape)).minimum(first + k.size(share))) as index:
        yield index

"""Kernels for the ops that carry a function of scalars."""

from collections.abc import Callable, Sequence
from itertools import chain

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR, Lanes
from tilecast.backends.cpu.kernels.loops import rows_of
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64
from tilecast.ir.graph import Graph, Node
from tilecast.ir.ops.views import with_axis
from tilecast.ir.sizes import Size, product

_WORK_PER_SORTED_ELEMENT = 64
_STRETCH = 64  # the first is a multiple of this, and so of any vector's width


def fold_kernel(k: Kernel, anchor: Node) -> None:
    """Nothing is known about the body, so elements are taken one at a time, in order."""
    op, shape = anchor.op, anchor.result.shape
    assert isinstance(op, ops.Fold)
    count = len(op.body.outputs)
    tensors, starts = anchor.operands[:count], anchor.operands[count:]
    swept = tuple(size if axis in op.over else 1 for axis, size in enumerate(tensors[0].shape))
    with rows_of(k, shape, product(swept)) as index:
        totals = [k.variable(k.element(start, (), SCALAR)) for start in starts]
        with k.walk(swept, k.constant(0), k.size(product(swept))) as step:
            at = tuple(kept + own for kept, own in zip(index, step, strict=True))
            elements = [k.element(x, at, SCALAR) for x in tensors]
            combined = applied(k, op.body, [*(total.value for total in totals), *elements])
            for total, value in zip(totals, combined, strict=True):
                total.value = value
        k.pinned[anchor.result] = totals[op.result].value
        k.finish(shape, index, SCALAR)


def sort_kernel(k: Kernel, anchor: Node) -> None:
    """Sorts each line's places in stretches that double, and keeps no more than are wanted.

    Of a later stretch, only what precedes the last one kept can matter. That is little, so finding
    the top few is one pass in vectors.
    """
    op, shape = anchor.op, anchor.operands[0].shape
    assert isinstance(op, ops.Sort)
    length = shape[op.axis]
    with rows_of(k, with_axis(shape, op.axis, 1), length * _WORK_PER_SORTED_ELEMENT) as line:

        def elements(at: Size, lanes: Lanes = SCALAR) -> list[Vec]:
            return [k.element(x, with_axis(line, op.axis, at), lanes) for x in anchor.operands]

        def compare(left: Sequence[Vec], right: Sequence[Vec]) -> Vec:
            return applied(k, op.precedes, [*chain(*zip(left, right, strict=True))])[0]

        def precedes(a: Vec, b: Vec) -> Vec:
            return compare(*(elements(k.name_index(place, length)) for place in (a, b)))

        places = _Places(k, length)
        end, wanted = k.size(length), k.size(op.count)
        start, stop, last = (
            k.variable(0),
            k.variable((wanted + _STRETCH) & -_STRETCH),
            k.variable(0),
        )
        with k.repeat() as leave_if:
            leave_if((start.value >= end) | wanted.equals(0))
            bar, is_first = elements(k.name_index(last.value, length)), start.value.equals(0)
            for at, lanes in k.sweep(length, start.value, stop.value.minimum(end)):
                matters = lanes.fill(compare(elements(at, lanes), bar) | is_first, False)
                with k.each_bit(matters.as_bits()) as lane:
                    places.append(k.size(at) + lane)
            places.keep_first(wanted, precedes)
            start.value, stop.value, last.value = stop.value, 2 * stop.value, places[wanted - 1]
        with k.loop(0, wanted) as place:
            k.pinned[anchor.result] = places[place]
            index = with_axis(line, op.axis, k.name_index(place, op.count))
            k.finish(anchor.result.shape, index, SCALAR)


class _Places:
    """A list of places along a line, in scratch memory."""

    def __init__(self, k: Kernel, capacity: Size) -> None:
        floats = capacity * (I64.itemsize // F32.itemsize)
        self._k, self._count = k, k.variable(0)
        buffers = k.scratch(floats, floats)
        self._own, self._spare = (k.variable(buffer.address) for buffer in buffers)

    def __getitem__(self, number: Vec) -> Vec:
        return Ptr.at(self._own.value, I64)[number]

    def append(self, place: Vec) -> None:
        Ptr.at(self._own.value, I64)[self._count.value] = place
        self._count.value += 1

    def keep_first(self, wanted: Vec, precedes: Callable[[Vec, Vec], Vec]) -> None:
        """A stable merge sort, in which no run keeps more than are wanted."""
        k, end, run = self._k, self._count.value, self._k.variable(1)
        with k.repeat() as leave_if:
            leave_if(run.value >= end)
            source, target = Ptr.at(self._own.value, I64), Ptr.at(self._spare.value, I64)
            with k.loop(0, end, 2 * run.value) as start:
                middle, kept = (start + run.value).minimum(end), run.value.minimum(wanted)
                ends = (start + kept).minimum(end), (middle + kept).minimum(end)
                _merge(k, source, target, (start, middle), ends, wanted, precedes)
            self._own.value, self._spare.value = target.address, source.address
            run.value *= 2
        self._count.value = wanted


def _merge(
    k: Kernel,
    source: Ptr,
    target: Ptr,
    starts: tuple[Vec, Vec],
    ends: tuple[Vec, Vec],
    wanted: Vec,
    precedes: Callable[[Vec, Vec], Vec],
) -> None:
    """Stays inside both runs whatever the comparison answers."""
    left, right = map(k.variable, starts)
    total = (ends[0] - starts[0] + ends[1] - starts[1]).minimum(wanted)
    with k.loop(starts[0], starts[0] + total) as place:
        takes_right = k.variable(left.value >= ends[0])
        with k.when((left.value < ends[0]) & (right.value < ends[1])):
            takes_right.value = precedes(source[right.value], source[left.value])
        target[place] = source[select(takes_right.value, right.value, left.value)]
        right.value += takes_right.value.to(I64)
        left.value += (~takes_right.value).to(I64)


def applied(k: Kernel, function: Graph, arguments: Sequence[Vec]) -> list[Vec]:
    k.pinned.update(zip(function.inputs, arguments, strict=True))
    return [k.element(output, (), SCALAR) for output in function.outputs]

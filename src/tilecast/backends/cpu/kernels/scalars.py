"""Kernels for the ops that carry a function of scalars."""

from collections.abc import Callable, Sequence

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR
from tilecast.backends.cpu.kernels.loops import rows_of
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64
from tilecast.ir.graph import Graph, Node
from tilecast.ir.ops.views import with_axis
from tilecast.ir.sizes import Shape, product

_WORK_PER_SORTED_ELEMENT = 64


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
    """A merge sort of each line's places, in which no run keeps more than are wanted."""
    op, shape = anchor.op, anchor.operands[0].shape
    assert isinstance(op, ops.Sort)
    length = shape[op.axis]
    with rows_of(k, with_axis(shape, op.axis, 1), length * _WORK_PER_SORTED_ELEMENT) as line:

        def index_at(place: Vec) -> Shape:
            return with_axis(line, op.axis, k.name_index(place, length))

        def precedes(a: Vec, b: Vec) -> Vec:
            pair = index_at(a), index_at(b)
            elements = [k.element(x, at, SCALAR) for x in anchor.operands for at in pair]
            return applied(k, op.precedes, elements)[0]

        floats = length * (I64.itemsize // F32.itemsize)
        first, second = (k.variable(it.address) for it in k.scratch(floats, floats))
        end, wanted, run = k.size(length), k.size(op.count), k.variable(1)
        with k.loop(0, end) as place:
            Ptr.at(first.value, I64)[place] = place
        with k.repeat() as leave_if:
            leave_if(run.value >= end)
            source, target = Ptr.at(first.value, I64), Ptr.at(second.value, I64)
            with k.loop(0, end, 2 * run.value) as start:
                middle, kept = (start + run.value).minimum(end), run.value.minimum(wanted)
                ends = (start + kept).minimum(end), (middle + kept).minimum(end)
                _merge(k, source, target, (start, middle), ends, wanted, precedes)
            first.value, second.value, run.value = target.address, source.address, 2 * run.value
        with k.loop(0, wanted) as place:
            k.pinned[anchor.result] = Ptr.at(first.value, I64)[place]
            index = with_axis(line, op.axis, k.name_index(place, op.count))
            k.finish(anchor.result.shape, index, SCALAR)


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

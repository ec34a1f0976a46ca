"""A merge sort, launched once for each level. Each level merges pairs of sorted runs.

Each lane finds one element of a merged run, by a binary search for how many of those before it come
from the left run. So whatever the order's function says, every place is written, and is in bounds.
"""

from collections.abc import Mapping

from tilecast.backends.cuda.kernels import maths
from tilecast.backends.cuda.kernels.code import Block
from tilecast.backends.cuda.kernels.elements import Kernel
from tilecast.backends.cuda.kernels.frame import COLUMNS, INDEX, ROWS, Lanes
from tilecast.backends.cuda.kernels.tiles import Tiling, across
from tilecast.backends.cuda.ops import MergeSort
from tilecast.ir.dtypes import BOOL, I64
from tilecast.ir.graph import Node
from tilecast.ir.sizes import Shape, Symbol, evaluate, flatten

_WIDEST = 256


def sort_kernel(k: Kernel, anchor: Node) -> Tiling:
    assert isinstance(anchor.op, MergeSort)
    op, keys, order = anchor.op, anchor.operands, k.results[anchor.result]
    shape, length = keys[0].shape, keys[0].shape[-1]

    def levels(sizes: Mapping[Symbol, int]) -> list[tuple[int, ...]]:
        """The length of a run, the steps of a search, and the half that is written: last, 0."""
        count = max((evaluate(length, sizes) - 1).bit_length(), 1)
        most_steps = evaluate(op.count, sizes).bit_length()
        return [(1 << at, min(at + 1, most_steps), (count - 1 - at) % 2) for at in range(count)]

    run, steps, half = k.launched_for_each(levels, "run", "steps", "half")
    (*line, position), lanes = k.tile(shape)

    def slot(side: Block, at: Block) -> Block:
        index = k.name_index(side, 2), *line, k.name_index(at, length)
        return k.size(flatten(index, anchor.result.shape))

    def place_at(at: Block, lanes: Lanes) -> Block:
        """Where the element came from that the level before left there. At first, from there."""
        earlier = slot(k.let(INDEX, "1 - {}", half), at)
        stored = k.read(order, I64, earlier, lanes.where(k.let(BOOL, "{} > 1", run)))
        return k.let(INDEX, "tl.where({} > 1, {}, {})", run, k.as_index(stored), at)

    def precedes(a: Block, b: Block, lanes: Lanes) -> Block:
        pair: list[Shape] = [(*line, k.name_index(it, length)) for it in (a, b)]
        return k.applied(op.precedes, *(k.element(x, at, lanes) for x in keys for at in pair))[0]

    # Only the first `count` of any run can be among the first of all, so the rest are dropped.
    own, end, count = k.size(position), k.size(length), k.size(op.count)
    left = k.let(INDEX, "{0} // {1} // 2 * 2 * {1}", own, run)
    rank, longest = (
        k.let(INDEX, "{} - {}", own, left),
        k.let(INDEX, "tl.minimum({}, {})", run, count),
    )
    right = k.let(INDEX, "{0} + tl.minimum({1}, {2} - {0})", left, run, end)
    lefts, rights = (
        k.let(INDEX, "tl.minimum({}, {} - {})", longest, end, it) for it in (left, right)
    )
    lanes = lanes.where(k.let(BOOL, "{} < {}", rank, count))

    low = k.variable(k.spread(k.let(INDEX, "tl.maximum({} - {}, 0)", rank, rights), ROWS, COLUMNS))
    high = k.variable(k.spread(k.let(INDEX, "tl.minimum({}, {})", rank, lefts), ROWS, COLUMNS))
    with k.loop(0, steps):
        is_open = k.let(BOOL, "{} < {}", low, high)
        middle, searching = k.let(INDEX, "{0} + ({1} - {0}) // 2", low, high), lanes.where(is_open)
        a = place_at(k.let(INDEX, "{} + {}", left, middle), searching)
        b = place_at(k.let(INDEX, "{} + ({} - {} - 1)", right, rank, middle), searching)
        is_past = maths.apply(k, "or", precedes(b, a, searching), maths.apply(k, "not", is_open))
        k.assign(high, k.select(is_past, middle, high))
        k.assign(low, k.let(INDEX, "tl.where({}, {}, {} + 1)", is_past, low, middle))

    taken = k.let(INDEX, "{} - {}", rank, low)
    has_a, has_b = k.let(BOOL, "{} < {}", low, lefts), k.let(BOOL, "{} < {}", taken, rights)
    a = place_at(k.let(INDEX, "{} + {}", left, low), lanes.where(has_a))
    b = place_at(k.let(INDEX, "{} + {}", right, taken), lanes.where(has_b))
    is_ahead = precedes(b, a, lanes.where(has_a).where(has_b))
    chosen = k.select(has_a, k.select(maths.apply(k, "and", has_b, is_ahead), b, a), b)
    k.store(order, slot(half, own), maths.cast(k, chosen, I64), lanes)
    return across(length, _WIDEST)

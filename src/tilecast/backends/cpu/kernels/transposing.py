"""For a region that is read in order along one axis and written along another."""

from contextlib import nullcontext

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir.ops.views import reshape_index, with_axis
from tilecast.ir.sizes import Shape, exact_quotient, flatten


def transpose_strip(k: Kernel, shape: Shape, axis: int, index: Shape) -> None:
    """Finish all along `axis`, for one vector's width of the last axis, a square at a time.

    `index` counts that last axis in vectors.
    """
    side, width, last = k.target.lanes, shape[-1], len(shape) - 1
    (square,) = k.scratch(side * side)
    first = k.size(index[-1] * side)
    count = (k.size(width) - first).minimum(side)
    mask = None if exact_quotient(width, side) else k.lanes_below(count, side)
    for row, lanes in k.sweep(shape[axis]):
        with k.loop(0, count) as line:
            at = with_axis(with_axis(index, axis, row), last, k.name_index(first + line, width))
            value = k.element(k.root, reshape_index(at, shape, k.root.shape), lanes)
            (square + line * side).store(value.spread(side))
        rows = _transposed([(square + line * side).load(side) for line in range(side)])
        corner = with_axis(with_axis(index, axis, row), last, index[-1] * side)
        for lane, value in enumerate(rows):
            place = flatten(with_axis(corner, axis, row + lane), shape)
            with k.when(lanes.mask.lane(lane)) if lanes.mask else nullcontext():
                (k.results[k.root] + k.size(place)).store(value, mask)


def _transposed(rows: list[Vec]) -> list[Vec]:
    """Interleaving the two halves of the rows, once for each bit of their count, transposes."""
    side = len(rows)
    low = [lane + offset for lane in range(side // 2) for offset in (0, side)]
    high = [lane + side // 2 for lane in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
        rows = [a.shuffle(picks, b) for a, b in pairs for picks in (low, high)]
    return rows

"""The packed matrix product, with its epilogue applied to each tile while that is in cache.

A task multiplies a few tiles of rows by one panel. Neighbouring tasks share the panel, which
stays in the level 2 cache, and between them they prefetch the next one from memory.
"""

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR
from tilecast.backends.cpu.kernels.tile import multiply_tile
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Node
from tilecast.ir.ops.views import broadcast_index
from tilecast.ir.sizes import Shape, Size, ceildiv, flatten, maximum, minimum, product

_TILES_PER_TASK = 8  # tens of microseconds, so that workers finish close together
_TASKS_PER_BAND = 8  # a band of rows meets every panel before the next starts, to stay in cache
_SLAB_BYTES = 256 * 1024  # the part of a panel that is worked on at once


def matmul_kernel(k: Kernel, anchor: Node) -> None:
    a, b = anchor.operands
    *_, panels, depth, width = b.shape
    assert isinstance(width, int)
    shape = anchor.result.shape
    batch_shape, row_shape = shape[: b.rank - 3], shape[b.rank - 3 : -1]
    rows, task_rows = product(row_shape), k.target.rows * _TILES_PER_TASK
    blocks = ceildiv(rows, task_rows)
    bands = ceildiv(blocks, _TASKS_PER_BAND)
    band_blocks = ceildiv(blocks, maximum(bands, 1))
    slab = maximum(minimum(depth, _SLAB_BYTES // (width * F32.itemsize)), 1)

    with k.tasks(product(batch_shape), bands, panels, band_blocks) as (matrix, band, panel, block):
        (sums,) = k.scratch(task_rows * width)
        batch = k.index_at(matrix, batch_shape)
        left = k.operands[a] + k.size(_matrix(batch, a.shape) * rows * depth)
        right = k.operands[b] + (k.size(_matrix(batch, b.shape) * panels) + panel) * k.size(
            depth * width
        )
        first = (band * k.size(band_blocks) + block) * task_rows
        last = k.size(rows).minimum(first + task_rows)

        with k.loop(0, k.size(maximum(depth, 1)), k.size(slab)) as start:
            stop = k.size(depth).minimum(start + k.size(slab))
            with k.loop(first, last, k.target.rows) as row:
                height = (last - row).minimum(k.target.rows)
                tile = sums + (row - first) * width
                ahead, ahead_step = _next_slab(
                    k, right, start, stop, row - first, block, depth, slab, width, band_blocks
                )
                multiply_tile(
                    k,
                    width,
                    rows=height,
                    depth=stop - start,
                    a=left + row * k.size(depth) + start,
                    a_stride=k.size(depth),
                    b=right + start * width,
                    c=tile,
                    c_stride=width,
                    accumulate=start,
                    ahead=ahead,
                    ahead_step=ahead_step,
                )
                with k.when(stop.equals(k.size(depth))), k.loop(0, height) as line:
                    index = (*batch, *k.index_at(row + line, row_shape))
                    finish_panel_row(k, anchor, index, panel, width, tile + line * width)


def _next_slab(k, right, start, stop, offset, block, depth, slab, width, band_blocks):
    import os

    if os.environ.get("NOPF"):
        return right, 0
    tile = offset // k.target.rows
    single = k.size(slab) >= k.size(depth)
    sharers = select(single, k.size(band_blocks) * _TILES_PER_TASK, _TILES_PER_TASK)
    mine = select(single, block * _TILES_PER_TASK + tile, tile)
    step = (width * 4 + sharers - 1) // sharers
    wraps = stop.equals(k.size(depth)) & ~single & (block + 1 < k.size(band_blocks))
    base = right + select(wraps, 0, stop) * width
    return base + (mine * step * (stop - start)) // 4, step


def finish_panel_row(
    k: Kernel,
    anchor: Node,
    row: Shape,
    panel: Vec,
    width: int,
    sums: Ptr,
    factor: Vec | None = None,
) -> None:
    """Apply the epilogue to one panel's columns of the anchor's result, which are in `sums`."""
    shape = anchor.result.shape
    if shape[-1] == 1:
        k.pinned[anchor.result] = sums[0] * factor if factor else sums[0]
        k.finish(shape, (*row, 0), SCALAR)
        return
    first = panel * width
    for column, lanes in k.sweep(shape[-1], first, k.size(shape[-1]).minimum(first + width)):
        total = (sums + (k.size(column) - first)).load(lanes.count)
        k.pinned[anchor.result] = total * factor if factor else total
        k.finish(shape, (*row, column), lanes)


def _matrix(batch: Shape, operand: Shape) -> Size:
    """Which of an operand's matrices goes with this index into the result's batch axes."""
    own = operand[: len(batch)]
    return flatten(broadcast_index(batch, own), own)

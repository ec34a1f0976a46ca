"""The packed matrix product, with its epilogue applied to each tile while that is in cache.

A task multiplies a few tiles of rows by a group of panels. Neighbouring tasks share the group,
which stays in the level 2 cache, and between them they prefetch the next one from memory.
"""

from tilecast.backends.cpu.abi import CACHE_LINE
from tilecast.backends.cpu.block_float import BLOCK, BLOCK_WORDS
from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR
from tilecast.backends.cpu.kernels.quantise import quantise_row, staging_size
from tilecast.backends.cpu.kernels.tile import multiply_tile
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Node
from tilecast.ir.ops.views import broadcast_index
from tilecast.ir.sizes import Shape, Size, ceildiv, flatten, maximum, minimum, product

_TILES_PER_TASK = 16  # about a tenth of a millisecond, so that workers finish close together
_TASKS_PER_BAND = 4  # a band of rows meets every panel before the next starts, to stay in cache
_SLAB_WORDS = 64 * 1024  # the part of the right operand that is worked on at once
_MOST_PANELS = 4  # in a group


def matmul_kernel(k: Kernel, anchor: Node) -> None:
    plan = _Product(k, anchor)
    grid = product(plan.batch_shape), plan.bands, ceildiv(plan.panels, plan.group), plan.band_tasks
    with k.tasks(*grid) as task:
        plan.emit_task(*task)


class _Product:
    def __init__(self, k: Kernel, anchor: Node) -> None:
        self.k, self.anchor = k, anchor
        self.a, self.b = anchor.operands
        *batch, self.panels, self.depth, width = self.b.shape
        assert isinstance(width, int)
        self.width, shape = width, anchor.result.shape
        self.batch_shape, self.row_shape = shape[: len(batch)], shape[len(batch) : -1]
        self.rows = product(self.row_shape)

        tiles = ceildiv(self.rows, k.target.rows)
        self.bands = ceildiv(tiles, _TILES_PER_TASK * _TASKS_PER_BAND)
        band_tiles = ceildiv(tiles, maximum(self.bands, 1))
        self.band_tasks = ceildiv(band_tiles, _TILES_PER_TASK)
        self.task_tiles = ceildiv(band_tiles, maximum(self.band_tasks, 1))

        unit = 1 if self.b.dtype == F32 else BLOCK_WORDS
        self.slab = maximum(minimum(self.depth, ceildiv(_SLAB_WORDS // width, unit) * unit), 1)
        fitting = minimum(maximum(ceildiv(_SLAB_WORDS, self.slab * width), 1), _MOST_PANELS)
        self.group = BLOCK // width if k.quantised else fitting

    def emit_task(self, matrix: Vec, band: Vec, group: Vec, part: Vec) -> None:
        k, width, tile_rows = self.k, self.width, self.k.target.rows
        most_rows, staged_stride = tile_rows * _TILES_PER_TASK, staging_size(k, BLOCK)
        sums, staged = k.scratch(most_rows * width, most_rows * staged_stride)
        batch = k.index_at(matrix, self.batch_shape)
        depth, task_rows = k.size(self.depth), k.size(self.task_tiles * tile_rows)
        left = k.operands[self.a] + k.size(_matrix(batch, self.a.shape) * self.rows * self.depth)
        right = k.operands[self.b] + k.size(
            _matrix(batch, self.b.shape) * self.panels * self.depth * width
        )
        first = (band * k.size(self.band_tasks) + part) * task_rows
        last = k.size(self.rows).minimum(first + task_rows)
        first_panel = group * k.size(self.group)

        with (
            k.loop(
                first_panel, k.size(self.panels).minimum(first_panel + k.size(self.group))
            ) as panel,
            k.loop(0, depth.maximum(1), k.size(self.slab)) as start,
            k.loop(first, last, tile_rows) as row,
        ):
            height, stop = (last - row).minimum(tile_rows), depth.minimum(start + k.size(self.slab))
            slab, tile = right + (panel * depth + start) * width, sums + (row - first) * width
            ahead, ahead_words = self._share_to_prefetch(
                slab, stop - start, part, (row - first) // tile_rows
            )
            with k.when(stop.equals(depth)):
                self._prefetch_epilogue(matrix * k.size(self.rows) + row, height, panel)
            multiply_tile(
                k,
                width,
                rows=height,
                depth=stop - start,
                a=left + row * depth + start,
                a_stride=depth,
                b=slab,
                c=tile,
                c_stride=width,
                accumulate=start,
                ahead=ahead,
                ahead_words=ahead_words,
            )
            with k.when(stop.equals(depth)), k.loop(0, height) as line:
                index = (*batch, *k.index_at(row + line, self.row_shape))
                waiting = (
                    staged + (row + line - first) * k.size(staged_stride) - first_panel * width
                )
                finish_panel_row(
                    k, self.anchor, index, panel, width, tile + line * width, staged=waiting
                )

        if k.quantised:
            with k.loop(first, last) as row:
                place = flatten(batch, self.batch_shape) * self.rows + k.name_index(row, self.rows)
                quantise_row(k, staged + (row - first) * k.size(staged_stride), place, group)

    def _prefetch_epilogue(self, row: Vec, height: Vec, panel: Vec) -> None:
        """Ask for the tile's part of the result and of any residual, to arrive during the sums."""
        k, result = self.k, self.anchor.result
        buffers = (k.operands | k.results).items()
        alike = [
            at
            for it, at in buffers
            if it not in (self.a, self.b) and it.type.elements == result.type.elements
        ]
        with k.loop(row, row + height) as line:
            for buffer in alike:
                for column in range(0, self.width, CACHE_LINE // buffer.dtype.itemsize):
                    (
                        buffer + line * k.size(result.shape[-1]) + panel * self.width + column
                    ).prefetch()

    def _share_to_prefetch(self, slab: Ptr, steps: Vec, part: Vec, tile: Vec) -> tuple[Ptr, Vec]:
        """This tile's share of the same slab in the next group: its start and its words."""
        k = self.k
        sharers = k.size(self.band_tasks * self.task_tiles)
        words = (steps * self.width + sharers - 1) // sharers
        mine = part * k.size(self.task_tiles) + tile
        return slab + k.size(self.group * self.depth * self.width) + mine * words, words


def finish_panel_row(
    k: Kernel,
    anchor: Node,
    row: Shape,
    panel: Vec,
    width: int,
    sums: Ptr,
    factor: Vec | None = None,
    staged: Ptr | None = None,
) -> None:
    """Apply the epilogue to one panel's columns of the anchor's result, which are in `sums`."""
    shape = anchor.result.shape
    if shape[-1] == 1:
        k.pinned[anchor.result] = sums[0] * factor if factor else sums[0]
        k.finish(shape, (*row, 0), SCALAR, staged)
        return
    first = panel * width
    for column, lanes in k.sweep(shape[-1], first, k.size(shape[-1]).minimum(first + width)):
        total = (sums + (k.size(column) - first)).load(lanes.count)
        k.pinned[anchor.result] = total * factor if factor else total
        k.finish(shape, (*row, column), lanes, staged)


def _matrix(batch: Shape, operand: Shape) -> Size:
    """Which of an operand's matrices goes with this index into the result's batch axes."""
    own = operand[: len(batch)]
    return flatten(broadcast_index(batch, own), own)

"""The packed matrix product, with its epilogue applied to each tile's rows while they are in cache.

A task multiplies a few tiles of rows by a group of panels. Neighbouring tasks share the group,
which stays in the level 2 cache. A deep product goes in slabs, so that this still holds.
"""

from tilecast.backends.cpu.abi import CACHE_LINE
from tilecast.backends.cpu.block_float import BLOCK, BLOCK_WORDS
from tilecast.backends.cpu.byte_blocks import BLOCK_BYTES
from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR
from tilecast.backends.cpu.kernels.quantise import quantise_row, staging_size
from tilecast.backends.cpu.kernels.tile import multiply_tile
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.ir.dtypes import F32, I8
from tilecast.ir.graph import Node
from tilecast.ir.ops.views import broadcast_index
from tilecast.ir.sizes import Shape, Size, ceildiv, flatten, maximum, minimum, product

_TILES_PER_TASK = 16  # about a tenth of a millisecond, so that workers finish close together
_TASKS_PER_BAND = 4  # a band of rows meets every group before the next starts, to stay in cache
_GROUP_WORDS = 64 * 1024  # the part of the right operand that is worked on at once


def matmul_kernel(k: Kernel, anchor: Node) -> None:
    plan = _Product(k, anchor)
    grid = product(plan.batch_shape), plan.bands, ceildiv(plan.panels, plan.group), plan.band_tasks
    with k.tasks(*grid) as task:
        _Task(plan, *task).emit()


class _Product:
    """How the work is cut up. Only `slab` affects the order of summation."""

    def __init__(self, k: Kernel, anchor: Node) -> None:
        self.k, self.anchor = k, anchor
        self.a, self.b = anchor.operands
        *batch, self.panels, self.panel_rows, width = self.b.shape
        self.depth = self.a.shape[-1]
        assert isinstance(width, int)
        self.width, shape = width, anchor.result.shape
        self.batch_shape, self.row_shape = shape[: len(batch)], shape[len(batch) : -1]
        self.rows = product(self.row_shape)

        tiles = ceildiv(self.rows, k.target.rows)
        self.bands = ceildiv(tiles, _TILES_PER_TASK * _TASKS_PER_BAND)
        band_tiles = ceildiv(tiles, maximum(self.bands, 1))
        self.band_tasks = ceildiv(band_tiles, _TILES_PER_TASK)
        self.task_tiles = ceildiv(band_tiles, maximum(self.band_tasks, 1))

        # A group is at most one block of columns, and exactly that if they are to be quantised.
        unit, narrowest = 1 if self.b.dtype == F32 else BLOCK_WORDS, BLOCK if k.quantised else width
        self.slab = maximum(minimum(self.depth, ceildiv(_GROUP_WORDS // narrowest, unit) * unit), 1)
        fitting = minimum(maximum(ceildiv(_GROUP_WORDS, self.slab * width), 1), BLOCK // width)
        # A group saves reading rows again. With few of those, small tasks share out more evenly.
        self.widest_group = BLOCK // width if k.quantised else fitting
        self.group = self.widest_group if k.quantised else minimum(fitting, maximum(tiles, 1))


class _Task:
    def __init__(self, plan: _Product, matrix: Vec, band: Vec, group: Vec, part: Vec) -> None:
        k = self.k = plan.k
        self.plan, self.matrix, self.group, self.part = plan, matrix, group, part
        self.batch = k.index_at(matrix, plan.batch_shape)
        left_size, right_size = plan.rows * plan.depth, plan.panels * plan.panel_rows * plan.width
        self.left = k.operands[plan.a] + k.size(_matrix(self.batch, plan.a.shape) * left_size)
        self.right = k.operands[plan.b] + k.size(_matrix(self.batch, plan.b.shape) * right_size)

        task_rows = k.size(plan.task_tiles * k.target.rows)
        self.first_row = (band * k.size(plan.band_tasks) + part) * task_rows
        self.last_row = k.size(plan.rows).minimum(self.first_row + task_rows)
        self.first_panel = group * k.size(plan.group)
        self.last_panel = k.size(plan.panels).minimum(self.first_panel + k.size(plan.group))
        self.stride = plan.widest_group * plan.width
        self.sums, self.staged = k.scratch(
            _TILES_PER_TASK * k.target.rows * self.stride, staging_size(k, BLOCK)
        )

    def emit(self) -> None:
        k, plan = self.k, self.plan
        depth, slab, stride = k.size(plan.depth), k.size(plan.slab), k.size(self.stride)
        with (
            k.loop(0, depth.maximum(1), slab) as start,
            k.loop(self.first_row, self.last_row, k.target.rows) as row,
        ):
            height, stop = (self.last_row - row).minimum(k.target.rows), depth.minimum(start + slab)
            sums = self.sums + select(slab < depth, row - self.first_row, 0) * stride
            with k.loop(self.first_panel, self.last_panel) as panel:
                with k.when(stop.equals(depth)):
                    self._prefetch_epilogue(row, height, panel)
                ahead, ahead_count = self._next_operand(row, panel, start, stop)
                multiply_tile(
                    k,
                    plan.width,
                    rows=height,
                    depth=stop - start,
                    a=self.left + row * depth + start,
                    a_stride=depth,
                    b=self._slab(panel, start),
                    c=sums + (panel - self.first_panel) * plan.width,
                    c_stride=stride,
                    accumulate=start,
                    ahead=ahead,
                    ahead_count=ahead_count,
                )
            with k.when(stop.equals(depth)), k.loop(0, height) as line:
                self._finish_row(row + line, sums + line * stride)

    def _panel_row(self, step: Vec) -> Vec:
        """Where a step along the left operand's rows lies in a panel. Exact at a block's start."""
        return step * BLOCK_BYTES // BLOCK_WORDS if self.plan.b.dtype == I8 else step

    def _slab(self, panel: Vec, start: Vec) -> Ptr:
        row = panel * self.k.size(self.plan.panel_rows) + self._panel_row(start)
        return self.right + row * self.plan.width

    def _finish_row(self, row: Vec, sums: Ptr) -> None:
        k, plan = self.k, self.plan
        index = (*self.batch, *k.index_at(row, plan.row_shape))
        first, last = self.first_panel * plan.width, self.last_panel * plan.width
        finish_columns(k, plan.anchor, index, first, last, sums, staged=self.staged - first)
        quantise_row(k, self.staged, flatten(index, plan.anchor.result.shape[:-1]), self.group)

    def _prefetch_epilogue(self, row: Vec, height: Vec, panel: Vec) -> None:
        """Ask for the tile's part of the result and of any residual, to arrive during the sums."""
        k, plan, result = self.k, self.plan, self.plan.anchor.result
        first = self.matrix * k.size(plan.rows) + row
        with k.loop(first, first + height) as line:
            start = line * k.size(result.shape[-1]) + panel * plan.width
            for value, buffer in (k.operands | k.results).items():
                if value not in (plan.a, plan.b) and value.type.elements == result.type.elements:
                    for column in range(0, plan.width, CACHE_LINE // buffer.dtype.itemsize):
                        (buffer + start + column).prefetch()

    def _next_operand(self, row: Vec, panel: Vec, start: Vec, stop: Vec) -> tuple[Ptr, Vec]:
        """What one tile prefetches of the larger operand, which is the one to come from afar.

        That is the next tile's rows, or else its share of the same slab in the next group.
        """
        k, plan, tile_rows = self.k, self.plan, self.k.target.rows
        depth, sharers = k.size(plan.depth), k.size(plan.band_tasks * plan.task_tiles)
        rows = self.left + (row + tile_rows) * depth
        ratio = plan.a.dtype.itemsize // plan.b.dtype.itemsize
        row_count = select(panel.equals(self.first_panel), depth * tile_rows * ratio, 0)

        share = ((self._panel_row(stop) - self._panel_row(start)) * plan.width - 1) // sharers + 1
        mine = self.part * k.size(plan.task_tiles) + (row - self.first_row) // tile_rows
        slab = self._slab(panel + k.size(plan.group), start)

        is_tall = k.size(plan.rows) > k.size(plan.panels * plan.width)
        address = select(is_tall, rows.address, (slab + mine * share).address)
        return Ptr.at(address, slab.dtype), select(is_tall, row_count, share)


def finish_columns(
    k: Kernel,
    anchor: Node,
    row: Shape,
    first: Vec,
    last: Vec,
    sums: Ptr,
    factor: Vec | None = None,
    staged: Ptr | None = None,
) -> None:
    """Apply the epilogue to part of a row of the anchor's result, which is in `sums`."""
    shape = anchor.result.shape
    if shape[-1] == 1:
        k.pinned[anchor.result] = sums[0] * factor if factor else sums[0]
        k.finish(shape, (*row, 0), SCALAR, staged)
        return
    for column, lanes in k.sweep(shape[-1], first, k.size(shape[-1]).minimum(last)):
        total = (sums + (k.size(column) - first)).load(lanes.count)
        k.pinned[anchor.result] = total * factor if factor else total
        k.finish(shape, (*row, column), lanes, staged)


def _matrix(batch: Shape, operand: Shape) -> Size:
    """Which of an operand's matrices goes with this index into the result's batch axes."""
    own = operand[: len(batch)]
    return flatten(broadcast_index(batch, own), own)

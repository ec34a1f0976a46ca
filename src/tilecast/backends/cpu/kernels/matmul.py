"""The packed matrix product, with its epilogue applied to a tile's rows while they are in cache."""

from tilecast.backends.cpu.abi import CACHE_LINE
from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.register_tile import Start
from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR
from tilecast.backends.cpu.kernels.matmul_tasks import MatMulPlan, MatMulTask
from tilecast.backends.cpu.kernels.microkernel import multiply_tile, widen_panel
from tilecast.backends.cpu.kernels.quantise import quantise_row, staging_size
from tilecast.backends.cpu.kernels.sparse import FLAG_WORDS, SparseRows
from tilecast.backends.cpu.lang.counts import evenly
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.ir.dtypes import BOOL, I32, I64, working_type
from tilecast.ir.graph import Node
from tilecast.ir.ops.views import broadcast_index
from tilecast.ir.sizes import Shape, Size, evaluate, flatten, maximum, product

_FEWEST_TILES_TO_WIDEN_FOR = 2


def matmul_kernel(k: Kernel, anchor: Node) -> None:
    plan = MatMulPlan(k, anchor)
    with plan.tasks() as task:
        TaskEmitter(plan, task).emit()


class TaskEmitter:
    def __init__(self, plan: MatMulPlan, task: MatMulTask) -> None:
        k = self.k = plan.k
        self.plan, self.task, self.depth = plan, task, k.size(plan.depth)
        self.batch = k.index_at(task.matrix, plan.batch_shape)
        left_size, right_size = plan.rows * plan.depth, plan.panels * plan.panel_rows * plan.width
        self.left = k.operands[plan.a] + k.size(_matrix(self.batch, plan.a.shape) * left_size)
        self.right = k.operands[plan.b] + k.size(_matrix(self.batch, plan.b.shape) * right_size)
        self.first_panel, self.last_panel = task.first_panel, task.last_panel
        columns = plan.widest_group * plan.width
        stride = staging_size(k, columns) if k.quantiser else columns
        rows, streamed_stride = plan.tile_rows, maximum(stride, plan.cache.group_columns)
        self.is_streamed = (task.rows <= plan.streaming_rows) & (plan.streaming_rows > 0)
        self.stride = select(self.is_streamed, k.size(streamed_stride), k.size(stride))
        self.sums, flags, wide = k.scratch(
            maximum(plan.cache.task_tiles * rows * stride, plan.streaming_rows * streamed_stride),
            2 * FLAG_WORDS * rows,
            plan.slab * columns if plan.widened else 0,
        )
        self.wide = wide.viewed_as(I32)
        self.widens = task.rows >= _FEWEST_TILES_TO_WIDEN_FOR * rows
        # Eight rows go faster as four and four than as six and two.
        _, self.tile_rows = evenly(task.rows, k.constant(rows))
        self.sparse = self._sparse_rows(flags.viewed_as(I64))

    def emit(self) -> None:
        k, task, depth, tile_rows = self.k, self.task, self.depth, self.tile_rows
        skips_zeros = self._skips_zeros()
        slab = select(self.is_streamed, depth.maximum(1), k.size(self.plan.slab))
        if self.sparse:
            slab = select(skips_zeros, self.sparse.span, slab)
        with k.loop(0, depth.maximum(1), slab) as start:
            stop = depth.minimum(start + slab)
            self._widen(start, stop)
            with k.loop(task.first_row, task.last_row, tile_rows) as row:
                height = (task.last_row - row).minimum(tile_rows)
                sums = self.sums + select(slab < depth, row - task.first_row, 0) * self.stride
                with k.loop(self.first_panel, self.last_panel) as panel:
                    with k.when(stop.equals(depth)):
                        self._prefetch_epilogue(row, height, panel)
                    with k.when(~skips_zeros & ~self.is_streamed):
                        self._multiply(row, height, panel, start, stop, sums)
                if self.plan.streaming_rows:
                    with k.when(self.is_streamed):
                        self._stream(height)
                if self.sparse:
                    with k.when(skips_zeros):
                        self.sparse.multiply(row - task.first_row, height, start, sums, self.stride)
                with k.when(stop.equals(depth)):
                    self._finish(row, height, sums)

    def _stream(self, height: Vec) -> None:
        """The group is cut into a part for each stream. What is left over goes one at a time."""
        k, plan, streams = self.k, self.plan, self.plan.microkernel.streams
        count, slab = self.last_panel - self.first_panel, k.size(plan.slab)
        part = count // streams
        with k.loop(0, part + count % streams) as turn:
            apart = select(turn < part, part, 0)
            number = select(turn < part, turn, turn + (streams - 1) * part)
            with k.loop(0, self.depth.maximum(1), slab) as start:
                multiply_tile(
                    k,
                    plan.width,
                    rows=height,
                    depth=slab.minimum(self.depth - start),
                    a=self.left + self.task.first_row * self.depth + start,
                    a_stride=self.depth,
                    b=self._slab(self.first_panel + number, start),
                    c=self.sums + number * plan.width,
                    c_stride=self.stride,
                    start=self._opening(start),
                    b_apart=apart * k.size(plan.panel_rows * plan.width),
                    c_apart=apart * plan.width,
                    format=plan.format,
                )

    def _opening(self, start: Vec) -> Vec:
        """What becomes of the sums so far, at the slab from `start`."""
        carries_on = self.sparse is not None and not self.plan.format.quantiser
        later = self.k.constant(Start.CARRY_ON if carries_on else Start.ADD)
        return select(start > 0, later, Start.AFRESH)

    def _widen(self, start: Vec, stop: Vec) -> None:
        """Copies the slab into scratch memory. The sums are the same as from its own panels."""
        k, plan = self.k, self.plan
        if plan.widened:
            with k.when(self.widens), k.loop(self.first_panel, self.last_panel) as panel:
                narrow, wide = self._slab(panel, start), self._wide_slab(panel)
                widen_panel(k, plan.width, plan.format, stop - start, narrow, wide)

    def _wide_slab(self, panel: Vec) -> Ptr:
        return self.wide + (panel - self.first_panel) * self.k.size(
            self.plan.slab * self.plan.width
        )

    def _sparse_rows(self, flags: Ptr) -> SparseRows | None:
        plan, task = self.plan, self.task
        if plan.sparse_group is None:
            return None
        rows, count = self.left + task.first_row * self.depth, task.rows
        panels, depth = self._slab(self.first_panel, self.k.constant(0)), evaluate(plan.depth, {})
        return SparseRows(
            self.k,
            plan.microkernel,
            rows,
            count,
            depth,
            panels,
            plan.sparse_group,
            plan.width,
            flags,
        )

    def _skips_zeros(self) -> Vec:
        if self.sparse is None:
            return self.k.constant(False, BOOL)
        # A single tile waits for the panels either way.
        pays = (self.sparse.count > self.plan.tile_rows) & self.sparse.are_worth_it()
        for is_finite in self.plan.anchor.operands[2:]:
            pays &= self.k.operands[is_finite][0]
        return pays

    def _multiply(
        self, row: Vec, height: Vec, panel: Vec, start: Vec, stop: Vec, sums: Ptr
    ) -> None:
        k, plan = self.k, self.plan
        ahead, ahead_count = self._next_operand(row, panel, start, stop)

        def multiply(format: Format, slab: Ptr) -> None:
            multiply_tile(
                k,
                plan.width,
                rows=height,
                depth=stop - start,
                a=self.left + row * self.depth + start,
                a_stride=self.depth,
                b=slab,
                c=sums + (panel - self.first_panel) * plan.width,
                c_stride=self.stride,
                start=self._opening(start),
                ahead=ahead,
                ahead_count=ahead_count // (slab.dtype.itemsize // ahead.dtype.itemsize),
                format=format,
            )

        if not plan.widened:
            multiply(plan.format, self._slab(panel, start))
            return
        with k.when(self.widens):
            multiply(plan.widened, self._wide_slab(panel))
        with k.when(~self.widens):
            multiply(plan.format, self._slab(panel, start))

    def _slab(self, panel: Vec, start: Vec) -> Ptr:
        row = panel * self.k.size(self.plan.panel_rows) + self.plan.format.panel_row(start)
        return self.right + row * self.plan.width

    def _finish(self, row: Vec, height: Vec, sums: Ptr) -> None:
        """Rows wait in `sums` to be quantised together, so that their long chains overlap."""
        k, plan = self.k, self.plan
        first, last = self.first_panel * plan.width, self.last_panel * plan.width
        with k.loop(0, height) as line:
            index = *self.batch, *k.index_at(row + line, plan.row_shape)
            own = sums + line * self.stride
            finish_columns(k, plan.anchor, index, first, last, own, staged=own - first)
        with k.loop(0, height) as line:
            number = k.name_index(
                self._number_of(row + line), product(plan.batch_shape) * plan.rows
            )
            quantise_row(k, sums + line * self.stride, number, self.task.group)

    def _number_of(self, row: Vec) -> Vec:
        """Among the rows of all matrices."""
        return self.task.matrix * self.k.size(self.plan.rows) + row

    def _prefetch_epilogue(self, row: Vec, height: Vec, panel: Vec) -> None:
        """Ask for the tile's part of the results and of any residual, to arrive during the sums."""
        k, plan, result = self.k, self.plan, self.plan.anchor.result

        def prefetch(start: Ptr, count: int) -> None:
            for at in range(0, count, CACHE_LINE // start.dtype.itemsize):
                (start + at).prefetch()

        with k.loop(self._number_of(row), self._number_of(row + height)) as line:
            column = panel * plan.width
            for value, buffer in (k.operands | k.results).items():
                if value not in (plan.a, plan.b) and value.type.elements == result.type.elements:
                    prefetch(buffer + line * k.size(result.shape[-1]) + column, plan.width)
            if quantiser := k.quantiser:
                quantised = k.body.outputs[-1]
                words = k.results[quantised] + line * k.size(quantised.shape[-1])
                words += column * quantiser.block_words // quantiser.block
                prefetch(words, plan.width // quantiser.per_word)

    def _next_operand(self, row: Vec, panel: Vec, start: Vec, stop: Vec) -> tuple[Ptr, Vec]:
        """What one tile prefetches of the larger operand, which is the one to come from afar.

        That is the next tile's rows, or else its share of the same slab in the next group.
        """
        plan, task, tile_rows = self.plan, self.task, self.tile_rows
        rows = self.left + (row + tile_rows) * self.depth
        ratio = plan.a.dtype.itemsize // plan.b.dtype.itemsize
        row_count = select(panel.equals(self.first_panel), self.depth * tile_rows * ratio, 0)

        slab_size = (plan.format.panel_row(stop) - plan.format.panel_row(start)) * plan.width
        share = (slab_size - 1) // task.tiles + 1
        mine = task.tiles_before + (row - task.first_row) // tile_rows
        slab = self._slab(panel + (self.last_panel - self.first_panel), start)
        is_short = task.tiles.equals(1) & (task.last_row - row < plan.tile_rows)
        share = select(is_short, 0, share)  # a short tile prefetches as it reads

        is_tall = plan.is_tall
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
    shape, sums = anchor.result.shape, sums.viewed_as(working_type(anchor.result.dtype))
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

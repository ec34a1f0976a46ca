"""The grouped product: each run of rows that chose one matrix is multiplied by its panels."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.matmul import TaskEmitter
from tilecast.backends.cpu.kernels.matmul_tasks import MatMulPlan, MatMulTask
from tilecast.backends.cpu.lang.counts import divided_up
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir.dtypes import BOOL
from tilecast.ir.graph import Node
from tilecast.ir.sizes import ceildiv, maximum, minimum

_MOST_SHARES = 256  # of the rows. Many have no run that begins in them, and so no work
_FEWEST_PANELS = 8  # in a task, for streams of some length


def grouped_kernel(k: Kernel, anchor: Node) -> None:
    plan = _GroupedPlan(k, anchor)
    with plan.tasks() as task:
        _RunEmitter(plan, task).emit()


class _GroupedPlan(MatMulPlan):
    """A task has one group of panels, for the runs that begin in its share of the rows."""

    def __init__(self, k: Kernel, anchor: Node) -> None:
        super().__init__(k, anchor)
        self.batch_shape, self.row_shape = (), anchor.result.shape[:1]
        (self.rows,) = self.row_shape
        self._numbers = k.operands[anchor.operands[2]]

    @property
    def is_tall(self) -> Vec:
        return self.k.constant(False, BOOL)

    def matrix_of(self, row: Vec) -> Vec:
        return self._numbers[row].minimum(self.k.size(self.b.shape[0] - 1)).maximum(0)

    @contextmanager
    def tasks(self) -> Iterator[MatMulTask]:
        k, rows = self.k, self.k.size(self.rows)
        share = maximum(ceildiv(self.rows, _MOST_SHARES), 1)
        tiles_of_a_run = ceildiv(self.rows, self.b.shape[0] * self.tile_rows)  # on average
        panels = self.fixed_group or minimum(
            self.widest_group, maximum(tiles_of_a_run, _FEWEST_PANELS)
        )
        with k.tasks(ceildiv(self.rows, share), ceildiv(self.panels, panels)) as (part, group):
            start = part * k.size(share)
            with (
                k.loop(start, rows.minimum(start + k.size(share))) as first,
                k.when(self._begins_run(first)),
            ):
                last = self._end_of_run(first)
                tiles = divided_up(last - first, k.constant(self.tile_rows))
                zero, first_panel = k.constant(0), group * k.size(panels)
                last_panel = k.size(self.panels).minimum(first_panel + k.size(panels))
                yield MatMulTask(zero, first, last, group, first_panel, last_panel, zero, tiles)

    def _begins_run(self, row: Vec) -> Vec:
        """Runs are also cut to the rows whose sums fit a task's scratch memory."""
        is_cut = (row % (self.cache.task_tiles * self.tile_rows)).equals(0)
        return is_cut | self._numbers[row].differs(self._numbers[(row - 1).maximum(0)])

    def _end_of_run(self, first: Vec) -> Vec:
        end = self.k.variable(first)
        with self.k.repeat() as leave_if:
            end.value += 1
            leave_if(end.value >= self.k.size(self.rows))
            leave_if(self._begins_run(end.value))
        return end.value


class _RunEmitter(TaskEmitter):
    def __init__(self, plan: _GroupedPlan, task: MatMulTask) -> None:
        super().__init__(plan, task)
        matrix_size = plan.k.size(plan.panels * plan.panel_rows * plan.width)
        self.right += plan.matrix_of(task.first_row) * matrix_size

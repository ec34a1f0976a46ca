"""The product of a signal's windows, which it reads in place."""

from tilecast.backends.cpu.formats.register_tile import Start
from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.matmul import TaskEmitter
from tilecast.backends.cpu.kernels.matmul_tasks import MatMulPlan
from tilecast.backends.cpu.kernels.microkernel import multiply_tile
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.backends.cpu.lowering.sliding import SlidingMatMul
from tilecast.ir.graph import Node


def sliding_kernel(k: Kernel, anchor: Node) -> None:
    assert isinstance(anchor.op, SlidingMatMul)
    plan = MatMulPlan(k, anchor, anchor.op.depth)
    with plan.tasks() as task:
        _SlidingEmitter(plan, task).emit()


class _SlidingEmitter(TaskEmitter):
    def _multiply(
        self, row: Vec, height: Vec, panel: Vec, start: Vec, stop: Vec, sums: Ptr
    ) -> None:
        """A window is one run of adjacent floats, or if it is dilated, one for each tap."""
        k, plan, op = self.k, self.plan, self.plan.anchor.op
        assert isinstance(op, SlidingMatMul)
        _, length, channels = plan.a.shape
        signal = k.operands[plan.a] + self.task.matrix * k.size(length * channels)
        run, stride = (
            k.size(op.depth if op.dilation == 1 else channels),
            k.size(op.stride * channels),
        )
        ahead, ahead_count = self._next_operand(row, panel, start, stop)
        with k.loop(start // run * run, stop, run) as begin:
            first = begin.maximum(start)
            opening = select(start > 0, k.constant(Start.ADD), Start.AFRESH)
            multiply_tile(
                k,
                plan.width,
                rows=height,
                depth=stop.minimum(begin + run) - first,
                a=signal + row * stride + begin * op.dilation + (first - begin),
                a_stride=stride,
                b=self._slab(panel, first),
                c=sums + (panel - self.first_panel) * plan.width,
                c_stride=self.stride,
                start=select(first > start, Start.CARRY_ON, opening),
                ahead=ahead,
                ahead_count=select(plan.is_tall | (first > start), 0, ahead_count),
            )

"""The linear recurrence. Columns of state are independent, so a task takes one vector of them
through all of time, and its state stays in the level 1 cache.
"""

from collections.abc import Callable
from functools import reduce

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR, Lanes
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, fma
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Node, Value
from tilecast.ir.ops.views import broadcast_index
from tilecast.ir.sizes import Shape, Size, ceildiv, exact_quotient, product

_CHAINS = 4  # sums that are kept apart, so that a multiply-add need not wait for the last


def recurrence_kernel(k: Kernel, anchor: Node) -> None:
    *heads, size, columns = anchor.operands[0].shape
    width = k.target.lanes
    (state,) = k.scratch(size * width)
    with k.tasks(product(heads), ceildiv(columns, width)) as (number, strip):
        head, start = k.index_at(number, tuple(heads)), strip * width
        for column, lanes in k.sweep(columns, start, k.size(columns).minimum(start + width)):
            _Strip(k, anchor, state, head, column, lanes).emit()


class _Strip:
    def __init__(
        self, k: Kernel, anchor: Node, state: Ptr, head: Shape, column: Size, lanes: Lanes
    ) -> None:
        self.k, self.anchor, self.state = k, anchor, state
        self.head, self.column, self.lanes = head, column, lanes
        self.size, self.length = anchor.operands[1].shape[3], anchor.operands[1].shape[2]

    def emit(self) -> None:
        k, size = self.k, self.size
        with k.loop(0, k.size(size)) as counter:
            row = k.name_index(counter, size)
            self._place(row).store(self._vector(self.anchor.operands[0], row))
        with k.loop(0, k.size(self.length)) as counter:
            time = k.name_index(counter, self.length)
            self._finish(size + time, self._step(time))
        with k.loop(0, k.size(size)) as counter:
            row = k.name_index(counter, size)
            self._finish(row, self._place(row).load(self.lanes.count))

    def _step(self, time: Size) -> Vec:
        """Moves the state on, and gives the output."""
        _, query, key, value, decay, *erased = self.anchor.operands
        shared_decay = self._vector(decay, time, 0) if decay.shape[3] == 1 else None

        def decayed(row: Size) -> Vec:
            factor = shared_decay or self._vector(decay, time, row)
            return self._place(row).load(self.lanes.count) * factor

        added = self._vector(value, time)
        for weights in erased:
            added -= self._read(weights, time, decayed)

        def updated(row: Size) -> Vec:
            new = fma(self.k.element(key, (*self.head, time, row), SCALAR), added, decayed(row))
            self._place(row).store(new)
            return new

        return self._read(query, time, updated)

    def _read(self, weights: Value, time: Size, state_at: Callable[[Size], Vec]) -> Vec:
        """The sum of the state's rows, each by its weight."""
        k = self.k
        chains = _CHAINS if exact_quotient(self.size, _CHAINS) else 1
        sums = [k.variable(k.constant(0, F32).spread(self.lanes.count)) for _ in range(chains)]
        with k.loop(0, k.size(self.size // chains)) as counter:
            first = k.name_index(counter, self.size // chains) * chains
            for at, total in enumerate(sums):
                weight = k.element(weights, (*self.head, time, first + at), SCALAR)
                total.value = fma(weight, state_at(first + at), total.value)
        return reduce(Vec.__add__, (total.value for total in sums))

    def _vector(self, operand: Value, *place: Size) -> Vec:
        index = broadcast_index((*self.head, *place, self.column), operand.shape)
        return self.k.element(operand, index, self.lanes).spread(self.lanes.count)

    def _place(self, row: Size) -> Ptr:
        return self.state + self.k.size(row * self.lanes.count)

    def _finish(self, row: Size, result: Vec) -> None:
        self.k.pinned[self.anchor.result] = result
        self.k.finish(self.anchor.result.shape, (*self.head, row, self.column), self.lanes)

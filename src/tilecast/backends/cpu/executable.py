"""A graph as one command list, built once. Each call only fills in a table of sizes and addresses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.kernels.elements import checks_in
from tilecast.backends.cpu.kernels.library import compile_kernel
from tilecast.backends.cpu.lowering import lower
from tilecast.backends.cpu.pool import shared_pool
from tilecast.backends.cpu.targets import Target
from tilecast.errors import InputError
from tilecast.ir import ops
from tilecast.ir.dtypes import I64, Array
from tilecast.ir.graph import Graph, Node, Value, ancestors
from tilecast.ir.printer import describe
from tilecast.ir.sizes import Symbol, evaluate
from tilecast.runtime.memory import Arenas, format_bytes, require_memory
from tilecast.runtime.memory_plan import plan_memory, storage_of
from tilecast.runtime.signature import Sizes
from tilecast.runtime.weights import PreparedWeights, SourceWeights

_REMEMBERED_SHAPES = 256


@dataclass(frozen=True)
class _Layout:
    """All that follows from one call's sizes."""

    table: Array  # with arena offsets, and no addresses of inputs or outputs yet
    arena_bytes: int
    output_bytes: int
    output_shapes: tuple[tuple[int, ...], ...]


class CpuExecutable:
    def __init__(self, graph: Graph, sources: SourceWeights, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self.graph, recipes = lower(graph, target)
        self.steps = [node for node in self.graph.nodes if isinstance(node.op, ops.Fused)]
        kernels = [compile_kernel(_body(step), target) for step in self.steps]
        self._kernel_count = len(set(kernels))
        self.weights = PreparedWeights(recipes, sources)
        self._plan = plan_memory(self.graph, {it.scratch_bytes * threads for it in kernels})
        self._arenas = Arenas()
        self._layout = lru_cache(_REMEMBERED_SHAPES)(self._plan_layout)

        # The table: header, arena regions, sizes, inputs, outputs, weights.
        self._regions = slice(abi.HEADER_WORDS, abi.HEADER_WORDS + len(self._plan.regions))
        self._symbols = sorted({it for kernel in kernels for it in kernel.sizes}, key=str)
        self._outputs = list(dict.fromkeys(map(storage_of, self.graph.outputs)))
        weights = [node.result for node in self.graph.nodes if isinstance(node.op, ops.Weight)]
        named: list[Value | Symbol] = [*self._symbols, *self.graph.inputs, *self._outputs, *weights]
        self._slots = {it: slot for slot, it in enumerate(named, self._regions.stop)}
        self._slots |= {it: self._regions.start + at for it, at in self._plan.region_of.items()}
        self._blank_table = np.zeros(self._regions.stop + len(named), I64)
        for weight in weights:
            self._blank_table[self._slots[weight]] = self.weights[_label(weight)].ctypes.data

        self._slot_lists = [
            np.array(
                [self._slots[storage_of(it)] for it in (*step.operands, step.result)]
                + [self._regions.start + self._plan.scratch_region]
                + [self._slots[size] for size in kernel.sizes],
                I64,
            )
            for step, kernel in zip(self.steps, kernels, strict=True)
        ]
        pairs = zip(kernels, self._slot_lists, strict=True)
        self._commands = np.array([(it.address, slots.ctypes.data) for it, slots in pairs], I64)
        shared_pool()

    def arena_bytes(self, sizes: Sizes) -> int:
        return self._layout(sizes).arena_bytes

    def explain(self) -> str:
        summary = (
            f"cpu, {self.target.name} tile, {self.threads} threads: {len(self.steps)} steps on "
            f"{self._kernel_count} kernels, {format_bytes(self.weights.nbytes)} of weights"
        )
        return "\n".join([summary, *(f"{at:5} {describe(it)}" for at, it in enumerate(self.steps))])

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        """`arguments` have the inputs' shapes, and any strides and convertible types."""
        layout = self._layout(sizes)
        pairs = list(zip(arguments, self.graph.inputs, strict=True))
        copied = sum(x.size * it.dtype.itemsize for x, it in pairs if not _is_ready(x, it))
        with self._arenas.lend(layout.arena_bytes, besides=layout.output_bytes + copied) as arena:
            buffers = {it: x if _is_ready(x, it) else x.astype(it.dtype, "C") for x, it in pairs}
            for output, shape in zip(self._outputs, layout.output_shapes, strict=False):
                buffers[output] = np.empty(shape, output.dtype)
            table = layout.table.copy()
            table[self._regions] += arena
            for value, buffer in buffers.items():
                table[self._slots[value]] = buffer.ctypes.data
            commands, count = self._commands.ctypes.data, len(self.steps)
            finished = shared_pool().run(commands, count, table.ctypes.data, self.threads)
        if finished < count:
            raise _failure(self.steps[finished], table, dict(sizes))
        shapes = layout.output_shapes[len(self._outputs) :]
        outputs = zip(self.graph.outputs, shapes, strict=True)
        return [buffers[storage_of(output)].reshape(shape) for output, shape in outputs]

    def _plan_layout(self, sizes: Sizes) -> _Layout:
        known = dict(sizes)
        offsets = self._plan.offsets(known)
        output_bytes = sum(evaluate(output.type.nbytes, known) for output in self._outputs)
        if offsets[-1] + output_bytes >= 2**63:
            require_memory(offsets[-1] + output_bytes)
        table = self._blank_table.copy()
        table[self._regions] = offsets[:-1]
        for size in self._symbols:
            table[self._slots[size]] = known[size]
        values = (*self._outputs, *self.graph.outputs)
        shapes = tuple(tuple(evaluate(size, known) for size in it.shape) for it in values)
        return _Layout(table, offsets[-1], output_bytes, shapes)


def _body(step: Node) -> Graph:
    assert isinstance(step.op, ops.Fused)
    return step.op.body


def _label(slot: Value) -> str:
    assert isinstance(slot.op, ops.Slot)
    return slot.op.label


def _is_ready(argument: Array, parameter: Value) -> bool:
    return (
        argument.dtype == parameter.dtype and argument.flags.c_contiguous and argument.flags.aligned
    )


def _failure(step: Node, table: Array, sizes: Mapping[Symbol, int]) -> InputError:
    """The error for a failed check, naming the inputs that the bad value came from."""
    body = _body(step)
    check = checks_in(body)[table[abi.FAILED_CHECK]]
    op: Any = check.op.with_sizes(sizes)
    upstream = ancestors(check.operands)
    read = [
        it for it, inner in zip(step.operands, body.inputs, strict=True) if inner.node in upstream
    ]
    names = [repr(node.op.label) for node in ancestors(read) if isinstance(node.op, ops.Input)]
    problem = op.complaint(int(table[abi.FAILED_VALUE]))
    fix = f"check the values and the length of {' and '.join(names)}" if names else ""
    return InputError(problem, at=check.origin, fix=fix or "the input may be too long")

"""A graph as one command list, built once. A call only fills in a table of sizes and addresses."""

from __future__ import annotations

import ctypes
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.arena import ArenaPlan
from tilecast.backends.cpu.ceilings import measure_ceilings
from tilecast.backends.cpu.kernels.host import host_failure, host_kernel
from tilecast.backends.cpu.kernels.library import CompiledKernel, compile_kernel
from tilecast.backends.cpu.lowering import lower
from tilecast.backends.cpu.pool import shared_pool
from tilecast.backends.cpu.targets import Target
from tilecast.errors import InputError
from tilecast.ir import ops
from tilecast.ir.dtypes import I64, Array, DType
from tilecast.ir.graph import Graph, Value
from tilecast.ir.ops.checks import checks_in
from tilecast.ir.ops.host import runs_on_host
from tilecast.ir.ops.sources import label_of
from tilecast.ir.printer import describe
from tilecast.ir.sizes import Size, Symbol, evaluate
from tilecast.ir.storage import body_of, storage_of
from tilecast.passes.lowering.jumps import jumps_back
from tilecast.runtime.concurrency import run_to_the_end
from tilecast.runtime.failures import failed_check
from tilecast.runtime.machine import usable_cores
from tilecast.runtime.memory import Arenas, address_of, format_bytes, require_memory
from tilecast.runtime.options import Options
from tilecast.runtime.profile import Ceilings, StepTimes
from tilecast.runtime.signature import Sizes
from tilecast.runtime.weights import Preparer, Reader, computed

_REMEMBERED_SHAPES = 256
_COMMAND_BYTES = 16  # the address of a kernel, and that of its slots
# Work is counted in multiply-adds. A long call takes about a tenth of a second on one core.
_LONG_CALL, _WORK_PER_ELEMENT = 5e9, 20


@dataclass(frozen=True)
class _Layout:
    """All that follows from one call's sizes."""

    table: Array  # with arena offsets, and no addresses of inputs or outputs yet
    arena_bytes: int
    output_bytes: int
    is_long: bool
    stored_shapes: list[tuple[int, ...]]  # of the buffers that the outputs are stored in
    output_shapes: list[tuple[int, ...]]


class CpuExecutable:
    def __init__(
        self,
        graph: Graph,
        source: Reader,
        target: Target,
        options: Options,
        prepare: Preparer = computed,
        kernel_for: Callable[[Graph, Target], CompiledKernel] = compile_kernel,
    ) -> None:
        """`source` gives each weight by name, and is not kept."""
        self.target, self.threads = target, int(options.threads or usable_cores())
        self.graph, recipes = lower(graph, target, options)
        self.steps = [node for node in self.graph.nodes if isinstance(node.op, ops.Fused)]
        with ThreadPoolExecutor(1) as helper:  # NumPy and LLVM both release the GIL
            preparing = helper.submit(prepare, recipes, source, self.threads)
            self._kernels = kernels = [
                host_kernel(body) if runs_on_host(body) else kernel_for(body, target)
                for body in map(body_of, self.steps)
            ]
            self.weights = preparing.result()
        bodies = dict(zip(kernels, map(body_of, self.steps), strict=True))
        self._work = sum(_work_in(bodies[it]) * uses for it, uses in Counter(kernels).items())
        self._kernel_count = len(set(kernels))
        self._scratch_needs = {it.scratch_bytes for it in kernels}
        self._plan = ArenaPlan(self.graph, self.threads)
        self._arenas = Arenas()
        self._layout = lru_cache(_REMEMBERED_SHAPES)(self._plan_layout)

        # The table: header, places in the arena, sizes, inputs, outputs, weights.
        self._places = slice(abi.HEADER_WORDS, abi.HEADER_WORDS + len(self._plan.places))
        self._symbols = sorted({it for kernel in kernels for it in kernel.sizes}, key=str)
        buffers = list(dict.fromkeys([*self.graph.inputs, *map(storage_of, self.graph.outputs)]))
        self._outputs = buffers[len(self.graph.inputs) :]
        self._returned = [buffers.index(storage_of(it)) for it in self.graph.outputs]
        weights = [node.result for node in self.graph.nodes if isinstance(node.op, ops.Weight)]
        named: list[Value | Symbol] = [*self._symbols, *buffers, *weights]
        self._slots = {it: slot for slot, it in enumerate(named, self._places.stop)}
        first_buffer = self._places.stop + len(self._symbols)
        self._buffers = slice(first_buffer, first_buffer + len(buffers))
        self._slots |= {it: self._places.start + at for it, at in self._plan.place_of.items()}
        self._blank_table = np.zeros(self._places.stop + len(named), I64)
        self._blank_table[abi.THREADS] = self.threads
        self._table_type = ctypes.c_int64 * len(self._blank_table)
        for weight in weights:
            self._blank_table[self._slots[weight]] = self.weights[label_of(weight)].ctypes.data

        self._slot_lists = [
            np.array(
                [self._slots[storage_of(it)] for it in (*step.operands, *step.results)]
                + [self._slots[size] for size in kernel.sizes],
                I64,
            )
            for step, kernel in zip(self.steps, kernels, strict=True)
        ]
        pairs = zip(kernels, self._slot_lists, strict=True)
        self._commands = np.array([(it.address, slots.ctypes.data) for it, slots in pairs], I64)
        self._first_command = self._commands.ctypes.data
        shared_pool()

    def arena_bytes(self, sizes: Sizes) -> int:
        return self._layout(sizes).arena_bytes

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Array:
        require_memory(math.prod(shape) * dtype.itemsize)
        return np.zeros(shape, dtype)

    def ceilings(self) -> Ceilings:
        return measure_ceilings(self.target, self.threads)

    def explain(self) -> str:
        summary = (
            f"cpu, {self.target.name} tile, {self.threads} threads: {len(self.steps)} steps on "
            f"{self._kernel_count} kernels, {format_bytes(self.weights.nbytes)} of weights"
        )
        return "\n".join([summary, *(f"{at:5} {describe(it)}" for at, it in enumerate(self.steps))])

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        """`arguments` have the inputs' shapes, and any strides and convertible types."""
        return self.weights.lock.while_reading(self._call, arguments, sizes, self._run_all)

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes:
        """Run the call one command at a time."""
        seconds, known = [0.0] * len(self.steps), dict(sizes)

        def run_each(table: abi.Table, _: _Layout) -> None:
            number = 0
            while number < len(self.steps):
                began = time.perf_counter()
                self._run_steps(number, 1, table)
                seconds[number] += time.perf_counter() - began
                number += 1 + int(table[abi.SKIPPED])
            known.update(self._sizes_in(table))

        self.weights.lock.while_reading(self._call, arguments, sizes, run_each)
        return StepTimes(self.steps, seconds, known)

    def _call(
        self, arguments: Sequence[Array], sizes: Sizes, work: Callable[[abi.Table, _Layout], None]
    ) -> list[Array]:
        """Have `work` run on the table of one call, and give the outputs that it points to."""
        layout = self._layout(sizes)
        buffers = [*map(_ready, arguments, self.graph.inputs)]
        arena = self._arenas.borrow(layout.arena_bytes, besides=layout.output_bytes)
        try:
            for storage, shape in zip(self._outputs, layout.stored_shapes, strict=True):
                buffers.append(np.empty(shape, storage.dtype))
            if arena.prepared_for is not layout:
                placed = layout.table.copy()
                placed[self._places] += address_of(arena.block)
                placed[abi.SCRATCH] += address_of(arena.block)
                arena.prepared, arena.prepared_for = placed.tobytes(), layout
            table = self._table_type.from_buffer_copy(arena.prepared)
            table[self._buffers] = [*map(address_of, buffers)]
            work(table, layout)
        finally:
            self._arenas.give_back(arena)
        shaped = zip(self._returned, layout.output_shapes, strict=True)
        return [buffers[at].reshape(shape) for at, shape in shaped]

    def _run_all(self, table: abi.Table, layout: _Layout) -> None:
        if layout.is_long and threading.current_thread() is threading.main_thread():
            # Only the main thread runs signal handlers, and not while it is in native code.
            run_to_the_end(
                lambda: self._run_steps(0, len(self.steps), table),
                hurry=lambda: table.__setitem__(abi.CANCELLED, 1),
            )
        else:
            self._run_steps(0, len(self.steps), table)

    def _run_steps(self, first: int, count: int, table: abi.Table) -> None:
        commands = self._first_command + first * _COMMAND_BYTES
        finished = shared_pool().run(commands, count, ctypes.addressof(table), self.threads)
        if finished < count and table[abi.STATUS] == abi.HOST_FAILED:
            raise host_failure(table)
        if finished < count and not table[abi.CANCELLED]:
            step = self.steps[first + finished]
            check = checks_in(body_of(step))[table[abi.FAILED_CHECK]]
            raise failed_check(step, check, int(table[abi.FAILED_VALUE]), self._sizes_in(table))

    def _sizes_in(self, table: abi.Table) -> dict[Symbol, int]:
        return {size: int(table[self._slots[size]]) for size in self._symbols}

    def _plan_layout(self, sizes: Sizes) -> _Layout:
        known = dict(sizes)
        for size in self._symbols:
            if size not in known:  # a kernel will find it in the data, so plan for its bound
                assert size.high is not None
                known[size] = evaluate(size.high, known)
        *offsets, end = self._plan.offsets(known)
        scratch_bytes = max((evaluate(it, known) for it in self._scratch_needs), default=0)
        arena_bytes = end + scratch_bytes * self.threads
        output_bytes = sum(evaluate(output.type.nbytes, known) for output in self._outputs)
        if arena_bytes + output_bytes >= 2**63:
            require_memory(arena_bytes + output_bytes)
        table = self._blank_table.copy()
        table[self._places] = offsets
        table[abi.SCRATCH], table[abi.SCRATCH_BYTES] = end, scratch_bytes
        for size in self._symbols:
            table[self._slots[size]] = known[size]
        stored, shaped = (
            [tuple(evaluate(size, known) for size in it.shape) for it in values]
            for values in (self._outputs, self.graph.outputs)
        )
        is_long = evaluate(self._work, known) > _LONG_CALL
        return _Layout(table, arena_bytes, output_bytes, is_long, stored, shaped)


def _work_in(body: Graph) -> Size:
    """Roughly: enough to tell a long call from a short one."""
    # A host step must not run on the main thread, and a loop may go on for any time.
    if runs_on_host(body) or jumps_back(body):
        return int(_LONG_CALL) + 1
    return sum(
        node.op.multiplications(node.results[0].type, *(it.type for it in node.operands))
        + node.results[0].type.elements * _WORK_PER_ELEMENT
        for node in body.nodes
        if node.operands
    )


def _ready(argument: Array, parameter: Value) -> Array:
    """The argument as kernels read it: itself if it can be, and for state it must."""
    flags, is_state = argument.flags, isinstance(parameter.node.op, ops.State)
    is_ready = argument.dtype == parameter.type.dtype and flags.c_contiguous and flags.aligned
    if is_ready and (not is_state or flags.writeable):
        return argument
    if is_state:
        fix = f"pass a contiguous, writable tensor of {parameter.dtype.name}"
        raise InputError(f"input {label_of(parameter)!r} cannot be changed in place", fix=fix)
    require_memory(argument.size * parameter.dtype.itemsize)
    return argument.astype(parameter.dtype, "C")

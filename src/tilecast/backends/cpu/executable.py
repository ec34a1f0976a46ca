"""A graph as one command list, built once. A call only fills in a table of sizes and addresses."""

from __future__ import annotations

import ctypes
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.ceilings import measure_ceilings
from tilecast.backends.cpu.kernels.host import host_failure, host_kernel
from tilecast.backends.cpu.kernels.library import CompiledKernel, compile_kernel
from tilecast.backends.cpu.lowering.pipeline import lower
from tilecast.backends.cpu.pool import shared_pool
from tilecast.backends.cpu.table import CallLayout, TablePlan
from tilecast.backends.cpu.targets import Target
from tilecast.errors import InputError
from tilecast.inspection.compilation import in_this_compile
from tilecast.ir import ops
from tilecast.ir.dtypes import I64, Array
from tilecast.ir.graph import Graph, Node, Value
from tilecast.ir.ops.checks import checks_in
from tilecast.ir.ops.host import runs_on_host
from tilecast.ir.ops.jump import jumps_back
from tilecast.ir.ops.sources import label_of
from tilecast.ir.printer import describe
from tilecast.ir.sizes import Size, product
from tilecast.ir.storage import body_of
from tilecast.ir.structure import structure_of
from tilecast.passes.near_misses import describe_near_misses
from tilecast.runtime.concurrency import run_to_the_end
from tilecast.runtime.device_memory import HOST, DeviceMemory
from tilecast.runtime.failures import failed_check
from tilecast.runtime.machine import usable_cores
from tilecast.runtime.memory import Arenas, address_of, format_bytes, require_memory
from tilecast.runtime.options import Options
from tilecast.runtime.profile import Ceilings, StepTimes
from tilecast.runtime.remembered import made_from
from tilecast.runtime.signature import Sizes
from tilecast.runtime.weights.store import WeightStore

_REMEMBERED_SHAPES = 256
_COMMAND_BYTES = 16  # the address of a kernel, and that of its slots
# Work is counted in multiply-adds. A long call takes about a tenth of a second on one core.
_LONG_CALL, _WORK_PER_ELEMENT = 5e9, 20


class CpuExecutable:
    memory: DeviceMemory = HOST

    def __init__(
        self,
        graph: Graph,
        store: WeightStore,
        target: Target,
        options: Options,
        kernel_for: Callable[[Graph, Target], CompiledKernel] = compile_kernel,
    ) -> None:
        self.target, self.threads = target, int(options.threads or usable_cores())
        self._optimised = graph
        grids = store.sources.grids()
        self.graph, recipes = made_from(
            graph,
            ("lowered", target, replace(options, threads=None, check="off"), grids),
            lambda: lower(graph, target, options, grids),
            lambda made: [made[0], *made[1].values()],
        )
        self.steps = [node for node in self.graph.nodes if isinstance(node.op, ops.Fused)]
        found: dict[str, CompiledKernel] = {}  # layers repeat

        def kernel_of(body: Graph) -> CompiledKernel:
            if runs_on_host(body):
                return host_kernel(body)
            if (structure := structure_of(body)) not in found:
                found[structure] = kernel_for(body, target)
            return found[structure]

        with ThreadPoolExecutor(1) as helper:  # NumPy and LLVM both release the GIL
            preparing = helper.submit(in_this_compile(store.prepare), recipes, self.threads)
            self._kernels = kernels = [*map(kernel_of, map(body_of, self.steps))]
            self.weights = preparing.result()
        bodies = dict(zip(kernels, map(body_of, self.steps), strict=True))
        work = sum(_work_in(bodies[it]) * uses for it, uses in Counter(kernels).items())
        self._plan = TablePlan(self.graph, bodies, self.weights, self.threads)
        self._layout = lru_cache(_REMEMBERED_SHAPES)(partial(self._plan.lay_out, work))
        self._arenas = Arenas()
        self._slot_lists = [*map(self._plan.slots_of, self.steps, kernels)]
        pairs = zip(kernels, self._slot_lists, strict=True)
        self._commands = np.array([(it.address, address_of(slots)) for it, slots in pairs], I64)
        self._first_command = address_of(self._commands)
        shared_pool()

    def arena_bytes(self, sizes: Sizes) -> int:
        return self._layout(sizes).arena_bytes

    def ceilings(self) -> Ceilings:
        return measure_ceilings(self.target, self.threads)

    def explain(self) -> str:
        summary = (
            f"cpu, {self.target.name} tile, {self.threads} threads: {len(self.steps)} steps on "
            f"{len(set(self._kernels))} kernels, {format_bytes(self.weights.nbytes)} of weights"
        )
        steps = (f"{at:5} {describe(step)}" for at, step in enumerate(self.steps))
        return "\n".join([summary, *steps, *describe_near_misses(self._optimised)])

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        """`arguments` have the inputs' shapes, and any strides and convertible types."""
        return self._call(arguments, sizes, self._run_all)

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes:
        """Run the call one command at a time."""
        seconds, known = [0.0] * len(self.steps), dict(sizes)

        def run_each(table: abi.Table, layout: CallLayout) -> None:
            number = 0
            while number < len(self.steps):
                began = time.perf_counter()
                self._run_steps(number, 1, table, layout)
                seconds[number] += time.perf_counter() - began
                number += 1 + int(table[abi.SKIPPED])
            known.update(self._plan.sizes_in(table))

        self._call(arguments, sizes, run_each)
        return StepTimes(self.steps, seconds, known)

    def _call(
        self,
        arguments: Sequence[Array],
        sizes: Sizes,
        work: Callable[[abi.Table, CallLayout], None],
    ) -> list[Array]:
        """Have `work` run on the table of one call, and give the outputs that it points to."""
        layout = self._layout(sizes)
        buffers = [*map(_ready, arguments, self.graph.inputs)]
        arena = self._arenas.borrow(layout.arena_bytes, besides=layout.output_bytes)
        try:
            for storage, shape in zip(self._plan.stored_outputs, layout.stored_shapes, strict=True):
                buffers.append(np.empty(shape, storage.dtype))
            work(self._plan.filled(layout, arena, buffers), layout)
        finally:
            self._arenas.give_back(arena)
        shaped = zip(self._plan.returned, layout.output_shapes, strict=True)
        return [buffers[at].reshape(shape) for at, shape in shaped]

    def _run_all(self, table: abi.Table, layout: CallLayout) -> None:
        if layout.work > _LONG_CALL and threading.current_thread() is threading.main_thread():
            # Only the main thread runs signal handlers, and not while it is in native code.
            run_to_the_end(
                lambda: self._run_steps(0, len(self.steps), table, layout),
                hurry=lambda: table.__setitem__(abi.CANCELLED, 1),
            )
        else:
            self._run_steps(0, len(self.steps), table, layout)

    def _run_steps(self, first: int, count: int, table: abi.Table, layout: CallLayout) -> None:
        commands, address = self._first_command + first * _COMMAND_BYTES, ctypes.addressof(table)
        finished = shared_pool().run(commands, count, address, self.threads, layout.work)
        if finished < count and table[abi.STATUS] == abi.HOST_FAILED:
            raise host_failure(table)
        if finished < count and not table[abi.CANCELLED]:
            step = self.steps[first + finished]
            check = checks_in(body_of(step))[table[abi.FAILED_CHECK]]
            raise failed_check(
                step, check, int(table[abi.FAILED_VALUE]), self._plan.sizes_in(table)
            )


def _work_in(body: Graph) -> Size:
    """Roughly: enough to tell a long call from a short one."""
    # A host step must not run on the main thread, and a loop may go on for any time.
    if runs_on_host(body) or jumps_back(body):
        return int(_LONG_CALL) + 1
    return sum(
        node.op.multiplications(node.results[0].type, *(operand.type for operand in node.operands))
        + _elements_written(node) * _WORK_PER_ELEMENT
        for node in body.nodes
        if node.operands
    )


def _elements_written(node: Node) -> Size:
    if isinstance(node.op, ops.Put):  # a few rows of what may be a whole KV cache
        table, _, *indices = (operand.type for operand in node.operands)
        return product(node.op.written(table, *indices))
    return node.results[0].type.elements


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

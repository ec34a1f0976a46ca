"""Where sizes and addresses lie in a call's table, and what can be filled in before the call.

The table holds the header of `abi`, places in the arena, sizes, inputs, outputs, and weights.
"""

import ctypes
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.arena import ArenaPlan
from tilecast.backends.cpu.kernels.library import CompiledKernel
from tilecast.ir import ops
from tilecast.ir.dtypes import I64, Array
from tilecast.ir.graph import Graph, Node, Value
from tilecast.ir.ops.sources import label_of
from tilecast.ir.sizes import Size, Symbol, evaluate
from tilecast.ir.storage import storage_of
from tilecast.runtime.memory import Arena, address_of, require_memory
from tilecast.runtime.signature import Sizes
from tilecast.runtime.weights.store import PreparedWeights


@dataclass(frozen=True)
class CallLayout:
    """All that follows from one call's sizes."""

    table: Array  # with arena offsets, and no addresses of inputs or outputs yet
    arena_bytes: int
    output_bytes: int
    work: int
    stored_shapes: list[tuple[int, ...]]  # of the buffers that the outputs are stored in
    output_shapes: list[tuple[int, ...]]


class TablePlan:
    def __init__(
        self,
        graph: Graph,
        kernels: Collection[CompiledKernel],
        weights: PreparedWeights,
        threads: int,
    ) -> None:
        self._graph, self._threads, self._arena = graph, threads, ArenaPlan(graph, threads)
        self._scratch_needs = {it.scratch_bytes for it in kernels}
        self._symbols = sorted({size for kernel in kernels for size in kernel.sizes}, key=str)
        buffers = list(dict.fromkeys([*graph.inputs, *map(storage_of, graph.outputs)]))
        self.stored_outputs = buffers[len(graph.inputs) :]
        self._output_bytes = sum(it.type.nbytes for it in self.stored_outputs)
        self.returned = [buffers.index(storage_of(output)) for output in graph.outputs]
        weight_values = [node.result for node in graph.nodes if isinstance(node.op, ops.Weight)]

        self._places = slice(abi.HEADER_WORDS, abi.HEADER_WORDS + len(self._arena.places))
        named: list[Value | Symbol] = [*self._symbols, *buffers, *weight_values]
        self._slots = {it: slot for slot, it in enumerate(named, self._places.stop)}
        self._slots |= {it: self._places.start + at for it, at in self._arena.place_of.items()}
        first_buffer = self._places.stop + len(self._symbols)
        self._buffers = slice(first_buffer, first_buffer + len(buffers))

        self._blank = np.zeros(self._places.stop + len(named), I64)
        self._blank[abi.THREADS] = threads
        for weight in weight_values:
            self._blank[self._slots[weight]] = address_of(weights[label_of(weight)])
        self._table_type = ctypes.c_int64 * len(self._blank)

    def slots_of(self, step: Node, kernel: CompiledKernel) -> Array:
        named: list[Value | Symbol] = [
            *map(storage_of, (*step.operands, *step.results)),
            *kernel.sizes,
        ]
        return np.array([self._slots[it] for it in named], I64)

    def sizes_in(self, table: abi.Table) -> dict[Symbol, int]:
        return {size: int(table[self._slots[size]]) for size in self._symbols}

    def lay_out(self, work: Size, sizes: Sizes) -> CallLayout:
        known = dict(sizes)
        for size in self._symbols:
            if size not in known:  # a kernel will find it in the data, so plan for its bound
                assert size.high is not None
                known[size] = evaluate(size.high, known)
        *offsets, end = self._arena.offsets(known)
        scratch_bytes = max((evaluate(it, known) for it in self._scratch_needs), default=0)
        arena_bytes = end + scratch_bytes * self._threads
        output_bytes = evaluate(self._output_bytes, known)
        if arena_bytes + output_bytes >= 2**63:  # the table could not even hold the offsets
            require_memory(arena_bytes + output_bytes)
        table = self._blank.copy()
        table[self._places] = offsets
        table[abi.SCRATCH], table[abi.SCRATCH_BYTES] = end, scratch_bytes
        for size in self._symbols:
            table[self._slots[size]] = known[size]
        stored, shaped = (
            [tuple(evaluate(size, known) for size in value.shape) for value in values]
            for values in (self.stored_outputs, self._graph.outputs)
        )
        return CallLayout(table, arena_bytes, output_bytes, evaluate(work, known), stored, shaped)

    def filled(self, layout: CallLayout, arena: Arena, buffers: Sequence[Array]) -> abi.Table:
        """A call's own table. `buffers` are its inputs, and then its stored outputs."""
        if arena.prepared_for is not layout:
            placed = layout.table.copy()
            placed[self._places] += address_of(arena.block)
            placed[abi.SCRATCH] += address_of(arena.block)
            arena.prepared, arena.prepared_for = placed.tobytes(), layout
        table = self._table_type.from_buffer_copy(arena.prepared)
        table[self._buffers] = [*map(address_of, buffers)]
        return table

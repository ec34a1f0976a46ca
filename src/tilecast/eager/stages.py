"""The part of a trace that is one compiled program: all of it, unless ranks must talk."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tilecast.compiler import build
from tilecast.eager.buffers import Buffer, require_sizes
from tilecast.eager.memory import pinned
from tilecast.errors import InputError
from tilecast.frontends.builder.cells import Cell, graph_of
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Node, Pointwise, Value, rebuild
from tilecast.ir.ops.sources import label_of, weight_names
from tilecast.runtime.options import Options
from tilecast.runtime.weights.sources import Source, SourceWeights
from tilecast.runtime.weights.store import WeightStore


class Stage:
    """Reads and writes its buffers where they are. Matrices are packed again once they change."""

    def __init__(
        self,
        cells: Mapping[Buffer, Cell],
        arrays: Mapping[Buffer, Array],
        changing: Collection[Buffer],
        options: Options,
    ) -> None:
        device, *others = sorted({buffer.device for buffer in cells})
        if others:
            problem = f"a trace has tensors on {device} and on {others[0]}"
            raise InputError(problem, fix="record one trace for each device")
        graph = graph_of([*cells.values()], ())
        require_sizes(graph)
        pairs = zip(graph.inputs, cells, strict=True)
        steady = {it: buffer for it, buffer in pairs if buffer not in changing}
        graph = _with_weights(graph, steady.keys())
        names = set(weight_names(graph))
        self._packed = {
            name: it for value, it in steady.items() if (name := label_of(value)) in names
        }
        self._versions = {name: buffer.version for name, buffer in self._packed.items()}
        self._store = WeightStore(
            _Lent({name: Source(arrays[it]) for name, it in self._packed.items()})
        )
        self._arguments = [pinned(arrays[buffer]) for buffer in cells]
        self._written = [buffer for buffer, cell in cells.items() if cell.is_written]
        self.modules = {node.origin.module for node in graph.nodes}
        self.executable = build(graph, self._store, replace(options, device=device))

    def __call__(self) -> None:
        stale = {
            name: buffer.version
            for name, buffer in self._packed.items()
            if buffer.is_exposed or buffer.version != self._versions[name]
        }
        if stale:
            arrays = {name: self._store.sources[name] for name in stale}
            self._store.update(arrays, self.executable.threads)
            self._versions |= stale
        for buffer in self._written:
            buffer.version += 1
        self._store.lock.while_reading(self.executable.run, self._arguments, ())


class _Lent(SourceWeights):
    """The tensors' own storage, which already holds any new values."""

    def replace(self, tensors: Mapping[Source, Array]) -> None:
        pass


def _with_weights(graph: Graph, steady: Collection[Value]) -> Graph:
    """A product's right matrix becomes a weight if it follows from steady inputs alone.

    Other readers of those inputs keep them, so that no product is left to a recipe.
    """
    twins: dict[Value, Value] = {}

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        op, value = node.op, node.result
        is_light = isinstance(op, Pointwise | ops.View | ops.Concat | ops.Constant)
        if type(op) is ops.Input and value in steady:
            twins[value] = ops.Weight(op.label, op.dtype, op.shape)()
        elif is_light and not isinstance(op, ops.Check) and twins.keys() >= {*node.operands}:
            twins[value] = op(*(twins[operand] for operand in node.operands))
        elif isinstance(op, ops.MatMul) and (matrix := twins.get(node.operands[1])):
            is_one_matrix = all(size == 1 for size in matrix.shape[:-2])
            return op.apply(operands[0], matrix) if is_one_matrix else None
        return None

    return rebuild(graph, change)

"""A graph on a mesh. Rows run one program on their slices of the batch, and columns share it."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tilecast.backends.slicing import SlicedExecutable
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.pieces import pieces
from tilecast.passes.pipeline import optimise
from tilecast.passes.sharding.devices import all_columns
from tilecast.passes.sharding.partition import Partition
from tilecast.passes.sharding.report import column_bytes, describe_collectives
from tilecast.passes.sharding.samples import find_samples
from tilecast.runtime.memory import format_bytes
from tilecast.runtime.mesh import Mesh
from tilecast.runtime.options import Options
from tilecast.runtime.program import Executable
from tilecast.runtime.signature import Sizes
from tilecast.runtime.tensors import TorchArray, to_torch

Lowering: TypeAlias = Callable[[Graph, Options], Executable]  # takes an optimised graph


class MeshExecutable(SlicedExecutable):
    """Every device is in this process: all columns are one command list, which rows run in turn."""

    def __init__(self, graph: Graph, mesh: Mesh, options: Options, back_end: Lowering) -> None:
        self.mesh = mesh
        self.rows, self.columns = (1, *mesh.shape)[-2:]
        has_state = any(isinstance(value.op, ops.State) for value in graph.inputs)
        # Beam search moves state between samples, so rows can split it only if they share it.
        shares_memory = mesh._ranks is None and options.device == "cpu"
        may_split = self.rows > 1 and (shares_memory or not has_state)
        self.samples = samples = find_samples(optimise(graph)) if may_split else None
        graph = optimise(samples.graph if samples else graph, options.skipped_by)
        self.partition = Partition(graph, self.columns)
        super().__init__(back_end(self._local_graph(), options), lambda: samples, is_whole=False)

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        """Rows take their slices on the host, and the results go where the arguments were."""
        tensors = [to_torch(x) for x in arguments if isinstance(x, TorchArray)]
        if not (tensors and self.samples):
            return self._run(arguments, sizes)
        outputs = self._run([*map(np.asarray, arguments)], sizes)
        device = next((tensor.device for tensor in tensors if tensor.is_cuda), "cpu")
        return [TorchArray.of(to_torch(output).to(device)) for output in outputs]

    def explain(self) -> str:
        place = f"rank {self.mesh._ranks.own}" if self.mesh._ranks else "in one process"
        plan = (f"  {line}" for line in self._plan_lines())
        return "\n".join(
            [f"mesh {self.rows}x{self.columns}, {place}", *plan, self._inner.explain()]
        )

    def _local_graph(self) -> Graph:
        return all_columns(self.partition.graph)

    def _run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        return super().run(arguments, sizes)

    def _cut(self, batch: range, arena: Callable[[int], int]) -> list[range]:
        """A row's share may itself be too large."""
        within = super()._cut
        return [span for row in pieces(len(batch), self.rows) if row for span in within(row, arena)]

    def _plan_lines(self) -> Iterator[str]:
        if self.samples:
            yield f"rows: the batch is split, and {self.samples.count} counts one row's samples"
        elif self.rows > 1:
            yield "rows: the batch cannot be split, so each row does the same work"
        held = (column_bytes(self.partition, column) for column in range(self.columns))
        yield f"weights of each column, before packing: {', '.join(map(format_bytes, held))}"
        yield from describe_collectives(self.partition)

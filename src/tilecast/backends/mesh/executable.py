"""A graph on a mesh. Rows run one program on their slices of the batch, and columns share it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.pieces import pieces
from tilecast.ir.sizes import evaluate
from tilecast.options import Options
from tilecast.passes.pipeline import optimise
from tilecast.passes.samples import Samples, find_samples
from tilecast.passes.sharding.devices import all_columns
from tilecast.passes.sharding.partition import Partition
from tilecast.passes.sharding.report import column_bytes, describe_collectives
from tilecast.runtime.concurrency import ReadWriteLock
from tilecast.runtime.memory import format_bytes
from tilecast.runtime.mesh import Mesh
from tilecast.runtime.profile import Ceilings, StepTimes
from tilecast.runtime.program import Executable
from tilecast.runtime.signature import Sizes

BackEnd: TypeAlias = Callable[[Graph, Options], Executable]  # takes an optimised graph


class MeshExecutable:
    """Every device is in this process: all columns are one command list, which rows run in turn."""

    def __init__(self, graph: Graph, mesh: Mesh, options: Options, back_end: BackEnd) -> None:
        self.mesh, (self.rows, self.columns) = mesh, (1, *mesh.shape)[-2:]
        self.samples = self._find_samples(graph, options) if self.rows > 1 else None
        graph = self.samples.graph if self.samples else graph
        self.partition = Partition(optimise(graph, options), self.columns)
        self._inner = back_end(self._local_graph(), options)
        self.graph, self.threads = self._inner.graph, self._inner.threads
        # The same arrays behind a lock that is held from the first row to the last.
        self.weights = copy.copy(self._inner.weights)
        self.weights.lock = ReadWriteLock()

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        return self.weights.lock.while_reading(self._run, arguments, sizes)

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes:
        """With the whole batch in one row."""
        sizes = self._sizes_of(self._spans(sizes, 1)[0], sizes)
        return self.weights.lock.while_reading(self._inner.time_steps, arguments, sizes)

    def ceilings(self) -> Ceilings:
        return self._inner.ceilings()

    def arena_bytes(self, sizes: Sizes) -> int:
        return self._inner.arena_bytes(self._sizes_of(self._spans(sizes, self.rows)[0], sizes))

    def explain(self) -> str:
        place = f"rank {self.mesh.ranks.own}" if self.mesh.ranks else "in one process"
        plan = (f"  {line}" for line in self._plan_lines())
        return "\n".join(
            [f"mesh {self.rows}x{self.columns}, {place}", *plan, self._inner.explain()]
        )

    def _find_samples(self, graph: Graph, options: Options) -> Samples | None:
        return find_samples(optimise(graph, replace(options, skip_padding=False)))

    def _local_graph(self) -> Graph:
        return all_columns(self.partition.graph)

    def _run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        if self.samples is None:
            return self._inner.run(arguments, sizes)
        return self.samples.joined(
            [
                self._inner.run(self.samples.sliced(arguments, span), self._sizes_of(span, sizes))
                for span in self._spans(sizes, self.rows)
            ]
        )

    def _spans(self, sizes: Sizes, rows: int) -> list[range]:
        """The samples of each row that has work to do. The first always has."""
        batch = evaluate(self.samples.batch, dict(sizes)) if self.samples else 1
        return pieces(batch, rows)[: max(batch, 1)]

    def _sizes_of(self, span: range, sizes: Sizes) -> Sizes:
        own = {self.samples.count: len(span)} if self.samples else {}
        return tuple((dict(sizes) | own).items())

    def _plan_lines(self) -> Iterator[str]:
        if self.samples:
            yield f"rows: the batch is split, and {self.samples.count} counts one row's samples"
        elif self.rows > 1:
            yield "rows: the batch cannot be split, so each row does the same work"
        held = (column_bytes(self.partition, column) for column in range(self.columns))
        yield f"weights of each column, before packing: {', '.join(map(format_bytes, held))}"
        yield from describe_collectives(self.partition)

"""Runs a graph whose sizes come from data: each segment is planned once its sizes are known."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import Symbol, evaluate, symbols_in
from tilecast.passes.segments import segments_of
from tilecast.runtime.profile import Ceilings, StepTimes
from tilecast.runtime.program import Executable
from tilecast.runtime.signature import Sizes, all_guards_of
from tilecast.runtime.weights.store import PreparedWeights


class SegmentedExecutable:
    def __init__(self, graph: Graph, build: Callable[[Graph], Executable]) -> None:
        self._inputs, self._segments = graph.inputs, segments_of(graph)
        self._parts = parts = [build(segment.graph) for segment in self._segments]
        self._guards = [  # what the model itself states comes last in the graph, and says it best
            guard
            for guard in reversed(all_guards_of(graph))
            if symbols_in(guard.margin) & graph.found_sizes
        ]
        self._places = {size: node.origin for node in graph.nodes for size in node.op.defines}
        self.threads, self.memory = parts[0].threads, parts[0].memory
        self.graph = Graph((), tuple(value for part in parts for value in part.graph.outputs))
        self.weights = PreparedWeights(
            {
                f"{label} of {number}": prepared
                for number, part in enumerate(parts)
                for label, prepared in part.weights.by_label.items()
            }
        )

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        *_, (_, _, _, outputs) = self._run_each(arguments, sizes)
        return outputs

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes:
        runs = self._run_each(arguments, sizes)
        times = [part.time_steps(taken, known) for part, taken, known, _ in runs]
        return StepTimes(
            [step for part in times for step in part.steps],
            [seconds for part in times for seconds in part.seconds],
            {size: value for part in times for size, value in part.sizes.items()},
        )

    def ceilings(self) -> Ceilings:
        return self._parts[0].ceilings()

    def arena_bytes(self, sizes: Sizes) -> int:
        """Of the first segment, since those of the others follow from data."""
        return self._parts[0].arena_bytes(sizes)

    def explain(self) -> str:
        lines = []
        for segment, part in zip(self._segments, self._parts, strict=True):
            lines.append(part.explain())
            lines += (f"the data now gives the size {size}" for size in segment.finds)
        return "\n".join(lines)

    def _run_each(
        self, arguments: Sequence[Array], sizes: Sizes
    ) -> Iterator[tuple[Executable, list[Array], Sizes, list[Array]]]:
        """Each part as it has run, with its arguments, its sizes and its results."""
        values, known = dict(zip(self._inputs, arguments, strict=True)), dict(sizes)
        for segment, part in zip(self._segments, self._parts, strict=True):
            taken, own_sizes = [values[value] for value in segment.takes], tuple(known.items())
            results = part.run(taken, own_sizes)
            yield part, taken, own_sizes, results
            values.update(zip(segment.gives, results, strict=True))
            found = {size: int(np.asarray(values[it])) for size, it in segment.finds.items()}
            known |= found
            self._check(found, known)

    def _check(self, found: Mapping[Symbol, int], known: Mapping[Symbol, int]) -> None:
        for size, value in found.items():
            high = value if size.high is None else evaluate(size.high, known)
            unmet = [] if size.low <= value <= high else [f"{size.low} or more"]
            unmet += (
                guard.requirement
                for guard in self._guards
                if size in (symbols := symbols_in(guard.margin))
                and symbols <= known.keys()
                and evaluate(guard.margin, known) < 0
            )
            if unmet:
                problem = f"the inputs' values give the size {size} = {value}"
                raise InputError(problem, at=self._places[size], fix=f"the model needs {unmet[0]}")

"""One run of a graph, held against what its source gives for the same inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Protocol

import numpy as np

from tilecast.frontends.crosscheck.probes import Probe
from tilecast.frontends.crosscheck.rounding import jittered
from tilecast.ir import ops
from tilecast.ir.dtypes import F64, FLOATS, Array
from tilecast.ir.graph import Graph, Node, Value, rebuild
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.control import RegionRunner
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.tensors import is_tensor, to_numpy
from tilecast.runtime.tolerances import dtype_tolerance

_SPREADS = 4  # how many times the effect of the noise is put down to rounding
_HUGE = 1e30  # beyond this are masked scores and overflows, which need only keep their sign
_LOOP_NODES = 30_000  # that one run may take in loops; on new values, a loop may never end


class Reference(Protocol):
    """The model in its own framework. It takes an array for each of the graph's inputs."""

    def result(self, arrays: Sequence[Array]) -> Any: ...

    def module_results(self, arrays: Sequence[Array]) -> Mapping[str, Sequence[Array]]:
        """The tensors that each module gives, by its path."""

    def flatten(self, result: Any) -> tuple[list[Any], Any]:
        """The leaves of a result, and its structure."""


class TooManyTurns(Exception):
    """The graph loops for too long to be tried in NumPy."""


class Trial:
    """Some values of the graph, by default its outputs. Making one runs the graph."""

    def __init__(
        self, model: ImportedModel, probe: Probe, values: Sequence[Value] | None = None
    ) -> None:
        self._model, self._probe = model, probe
        self._graph = replace(model.graph, outputs=tuple(values)) if values else model.graph
        self._with_noise: dict[tuple[int, int], list[Array]] = {}
        self.arrays = self._run(self._graph)

    def difference(self, source: Reference, expected: object) -> str:
        """How the outputs differ from the source's result, in words; empty if they do not."""
        ours, our_structure = source.flatten(self._model.assemble(self.arrays))
        theirs, their_structure = source.flatten(expected)
        if our_structure != their_structure:
            return "the result has another structure"
        positions = {id(array): at for at, array in enumerate(self.arrays)}
        for number, (own, other) in enumerate(zip(ours, theirs, strict=True)):
            if id(own) in positions and is_tensor(other):
                problem = self.gap(positions[id(own)], to_numpy(other, "a result"))
            else:
                problem = "" if _is_same_plain(own, other) else "has another value"
            if problem:
                return f"{f'result {number}' if len(ours) > 1 else 'the result'} {problem}"
        return ""

    def gap(self, position: int, expected: Array) -> str:
        """How one value differs by more than rounding explains; empty if it does not."""
        actual = self.arrays[position]
        if actual.shape != expected.shape:
            return f"has shape {list(actual.shape)} in place of {list(expected.shape)}"
        if actual.dtype != expected.dtype:
            return f"is {actual.dtype.name} in place of {expected.dtype.name}"
        measure = _Measure(expected)
        distance = measure.distance(actual, expected)
        allowed = self._tolerance * measure.norm if actual.dtype in FLOATS else 0
        if distance <= allowed or any(
            distance <= allowed + _SPREADS * measure.distance(actual, noisy[position])
            for noisy in self._noisy_runs()
        ):
            return ""
        if distance == np.inf:
            return "is not finite"
        if actual.dtype not in FLOATS or not measure.norm:
            return f"differs in {np.count_nonzero(actual != expected)} of {actual.size} elements"
        return f"has a relative error of {distance / measure.norm:.2g}"

    @cached_property
    def _tolerance(self) -> float:
        dtypes = {result.dtype for node in self._model.graph.nodes for result in node.results}
        return dtype_tolerance(dtypes)

    def _noisy_runs(self) -> Iterator[list[Array]]:
        """Each is made only when it is first needed."""
        for noise in product((1, 2), (1, -1)):
            if noise not in self._with_noise:
                self._with_noise[noise] = self._run(jittered(self._graph, *noise))
            yield self._with_noise[noise]

    def _run(self, graph: Graph) -> list[Array]:
        if any(isinstance(node.op, ops.Control) for node in graph.nodes):
            graph = _with_bounded_loops(graph, [_LOOP_NODES])
        weight = self._model.weights.__getitem__
        return interpret(graph, self._probe.arrays, weight, self._probe.sizes)


class _Measure:
    """Euclidean distances, over the elements that are not NaN in the source's result."""

    def __init__(self, expected: Array) -> None:
        with np.errstate(all="ignore"):
            wide = np.asarray(expected, F64)
            self._is_known = ~np.isnan(wide)
            ordinary = np.abs(wide[np.abs(wide) < _HUGE])
        self._largest = ordinary.max(initial=0) or 1.0
        self.norm = float(np.linalg.norm(ordinary / self._largest))

    def distance(self, a: Array, b: Array) -> float:
        with np.errstate(all="ignore"):
            x, y = self._scaled(a), self._scaled(b)
            gaps = np.where(np.isnan(x) | np.isnan(y), np.inf, x - y)
            return float(np.linalg.norm(gaps[~(np.isnan(x) & np.isnan(y))]))

    def _scaled(self, array: Array) -> Array:
        wide = np.asarray(array, F64)[self._is_known]
        return np.where(np.abs(wide) >= _HUGE, 2 * np.sign(wide), wide / self._largest)


def _is_same_plain(ours: object, theirs: object) -> bool:
    return not (is_tensor(ours) or is_tensor(theirs)) and repr(ours) == repr(theirs)


@dataclass(frozen=True)
class _BoundedWhile(ops.While):
    nodes_left: list[int]  # shared by all the loops of a run

    def run(self, run_region: RegionRunner, *operands: Array) -> list[Array]:
        def counted(region: Graph, arguments: Sequence[Array]) -> list[Array]:
            self.nodes_left[0] -= len(region.nodes)
            if self.nodes_left[0] < 0:
                raise TooManyTurns
            return run_region(region, arguments)

        return super().run(counted, *operands)


def _with_bounded_loops(graph: Graph, nodes_left: list[int]) -> Graph:
    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if not isinstance(node.op, ops.Control):
            return None
        op = node.op.with_regions(lambda it: _with_bounded_loops(it, nodes_left))
        if isinstance(op, ops.While):
            op = _BoundedWhile(op.condition, op.body, nodes_left)
        return op.apply(*operands)

    return rebuild(graph, change)

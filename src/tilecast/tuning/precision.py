"""`precision="auto"`: the fastest mix of precisions whose error on the example is small enough."""

import glob
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np

from tilecast.errors import OptionError
from tilecast.ir import ops
from tilecast.ir.dtypes import F64, Array
from tilecast.ir.graph import Graph, Node, Value
from tilecast.ir.sizes import evaluate
from tilecast.passes.static import static_values
from tilecast.runtime.options import PRECISIONS, Options
from tilecast.runtime.program import Executable
from tilecast.runtime.signature import BoundCall

Precision: TypeAlias = str | Mapping[str, str]

AUTO, DEFAULT_TOLERANCE = "auto", 1e-2
_LEAST_TOLERANCE = 1e-6  # the order of a float32 sum alone changes results by about this
_MARGIN = 0.85  # other inputs have somewhat other errors
_TIMED_CALLS = 3


def checked_tolerance(tolerance: object) -> float:
    if not isinstance(tolerance, Real) or not 0 < float(tolerance) < 1:
        raise OptionError(f"tolerance is {tolerance!r}", fix="give a relative error, such as 1e-2")
    if float(tolerance) < _LEAST_TOLERANCE:
        problem = f"float32 itself misses a tolerance of {tolerance}"
        raise OptionError(problem, fix=f"give {_LEAST_TOLERANCE} or more")
    return float(tolerance)


class _Trial(NamedTuple):
    seconds: float
    error: float
    precision: Precision


@dataclass(frozen=True)
class PrecisionSearch:
    """Each precision is tried whole. Then layers move from the fastest that is accurate enough to
    the next faster one, those that err least for their work first, for as long as the error allows.
    """

    graph: Graph
    call: BoundCall
    options: Options
    build: Callable[[Graph, Options], Executable]

    def fastest_within(self, tolerance: float) -> Precision:
        exact = self._built(self.graph, "float32").run(self.call.arrays, self.call.sizes)
        limit = _MARGIN * tolerance
        whole = sorted(self._tried(precision, exact) for precision in PRECISIONS)
        at = next(
            at for at, it in enumerate(whole) if it.error <= limit or it.precision == "float32"
        )
        if at == 0:
            return whole[0].precision
        fine, coarse = whole[at], min(whole[:at], key=lambda it: it.error)
        layers = self._layers_by_merit(str(coarse.precision))

        def mix(count: int) -> dict[str, str]:
            chosen = (coarse if rank < count else fine for rank in range(len(layers)))
            own = {
                glob.escape(name): str(it.precision)
                for name, it in zip(layers, chosen, strict=True)
            }
            return {"*": str(fine.precision)} | dict(sorted(own.items()))

        def errs(count: int) -> bool:
            return not self._tried(mix(count), exact, calls=0).error <= limit

        count = bisect_left(range(1, len(layers) + 1), True, key=errs)
        is_faster = count and self._tried(mix(count), exact).seconds < fine.seconds
        return mix(count) if is_faster else fine.precision

    def _tried(
        self, precision: Precision, exact: Sequence[Array], calls: int = _TIMED_CALLS
    ) -> _Trial:
        executable, times = self._built(self.graph, precision), []
        outputs = executable.run(self.call.arrays, self.call.sizes)
        for _ in range(calls):
            began = time.perf_counter()
            executable.run(self.call.arrays, self.call.sizes)
            times.append(time.perf_counter() - began)
        return _Trial(min(times, default=0), max(map(_error, outputs, exact), default=0), precision)

    def _layers_by_merit(self, precision: str) -> list[str]:
        """Each product is measured alone, on what it reads in float32."""
        static = static_values(self.graph)
        products = [node for node in self.graph.nodes if _multiplies_weights(node, static)]
        if not products or self.graph.found_sizes:
            return []
        operands = replace(self.graph, outputs=tuple(node.operands[0] for node in products))
        # Padding cannot be skipped here, as a product alone has no mask.
        rows = self._built(operands, "float32", False).run(self.call.arrays, self.call.sizes)
        inputs = [
            ops.Input(f"{at}", it.dtype, it.shape)() for at, it in enumerate(operands.outputs)
        ]
        outputs = (
            node.with_operands([x, *node.operands[1:]]).result
            for node, x in zip(products, inputs, strict=True)
        )
        apart = Graph(tuple(inputs), tuple(outputs))
        exact, rounded = (
            self._built(apart, it, False).run(rows, self.call.sizes)
            for it in ("float32", precision)
        )

        variance, work = defaultdict[str, float](float), defaultdict[str, int](int)
        for node, error in zip(products, map(_error, rounded, exact), strict=True):
            count = node.op.multiplications(node.result.type, *(it.type for it in node.operands))
            variance[node.origin.module] += error**2
            work[node.origin.module] += evaluate(count, dict(self.call.sizes))
        return sorted(work, key=lambda name: variance[name] / max(work[name], 1))

    def _built(self, graph: Graph, precision: Precision, may_skip: bool = True) -> Executable:
        skips = self.options.skip_padding and may_skip
        return self.build(graph, replace(self.options, precision=precision, skip_padding=skips))


def _multiplies_weights(node: Node, static: set[Value]) -> bool:
    is_product = isinstance(node.op, ops.MatMul | ops.Convolution)
    return is_product and [it in static for it in node.operands] == [False, True]


def _error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = np.asarray(actual, F64), np.asarray(expected, F64)
    counted = np.abs(expected) < 1e30  # and not masked scores, or NaN
    error = np.linalg.norm(actual[counted] - expected[counted])
    return float(
        np.nan_to_num(
            error and error / np.maximum(np.linalg.norm(expected[counted]), 1e-300), nan=np.inf
        )
    )

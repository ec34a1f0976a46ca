"""Runs a batch in slices, where its arena would be too large and its samples are independent."""

import math
import weakref
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np

from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import as_symbol, evaluate
from tilecast.passes.pipeline import optimise
from tilecast.passes.sharding.samples import Samples, find_samples
from tilecast.runtime.memory import format_bytes, require_memory
from tilecast.runtime.memory_plan import plan_memory
from tilecast.runtime.profile import Ceilings, StepTimes
from tilecast.runtime.program import Executable
from tilecast.runtime.signature import Sizes

ARENA_LIMIT = 1_000_000_000  # for all samples but the first
# Slices that stay in cache are faster, unless reading the weights for each costs more.
_CACHED_BYTES = 48_000_000  # for each thread
_FEWEST_SLICES = 3  # fewer would not repay the proof

_REMEMBERED_SHAPES = 256
_LONG_AXIS = 1024  # stands in for an unknown size, to judge whether a fixed batch may be too large


@dataclass(frozen=True)
class Slices:
    samples: Samples
    spans: list[tuple[range, Sizes]]  # the samples of each slice, and the sizes that it runs at


def in_slices(graph: Graph, build: Callable[[Graph], Executable]) -> Executable:
    """`build(graph)`, in slices when need be. Only graphs that may need the proof pay for it.

    A fixed batch is built for any number of samples, so that one build serves every slice.
    """

    def prove() -> Samples | None:
        return find_samples(optimise(graph))

    batch = next((value.shape[0] for value in graph.inputs if value.rank), 1)
    if batch == 1 or any(isinstance(value.op, ops.State) for value in graph.inputs):
        return build(graph)
    if (symbol := as_symbol(batch)) and symbol.low <= 1:
        return SlicedExecutable(build(graph), prove, is_whole=True)
    if _may_be_large(graph) and (samples := prove()):
        return SlicedExecutable(build(samples.graph), lambda: samples, is_whole=False)
    return build(graph)


def _may_be_large(graph: Graph) -> bool:
    """Before fusion the plan is generous, but it lacks a back end's own buffers."""
    sizes = dict.fromkeys(graph.symbols, _LONG_AXIS)
    return plan_memory(graph).offsets(sizes)[-1] > ARENA_LIMIT / 2


class SlicedExecutable:
    def __init__(
        self, inner: Executable, prove: Callable[[], Samples | None], is_whole: bool
    ) -> None:
        """If `is_whole`, the inner executable takes a call's own sizes as they are."""
        self.graph, self.threads = inner.graph, inner.threads
        self.weights, self.memory = inner.weights, inner.memory
        self._inner, self._prove, self._is_whole = inner, cache(prove), is_whole
        self._room = min(max(_CACHED_BYTES * self.threads, self.weights.nbytes), ARENA_LIMIT)
        self._limit = min(_FEWEST_SLICES * self._room, ARENA_LIMIT)
        # A bound method would make a cycle, and keep the weights until the next full collection.
        plan = partial(SlicedExecutable._plan_slices, weakref.proxy(self))
        self._slices = lru_cache(_REMEMBERED_SHAPES)(plan)

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        if slices := self._slices(sizes):
            return self._run_slices(arguments, slices)
        return self._inner.run(arguments, sizes)

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes:
        """Of the first slice."""
        if slices := self._slices(sizes):
            span, sizes = slices.spans[0]
            arguments = slices.samples.sliced(arguments, span)
        return self._inner.time_steps(arguments, sizes)

    def ceilings(self) -> Ceilings:
        return self._inner.ceilings()

    def arena_bytes(self, sizes: Sizes) -> int:
        slices = self._slices(sizes)
        return self._inner.arena_bytes(slices.spans[0][1] if slices else sizes)

    def explain(self) -> str:
        if self._prove() is None:
            return self._inner.explain()
        summary, _, steps = self._inner.explain().partition("\n")
        note = f"a batch that needs over {format_bytes(self._limit)} of arena runs in slices"
        return f"{summary}; {note}\n{steps}"

    def _plan_slices(self, sizes: Sizes) -> Slices | None:
        """None leaves the call as it is."""
        is_small = self._is_whole and self._inner.arena_bytes(sizes) <= self._limit
        if is_small or (samples := self._prove()) is None:
            return None

        def sizes_for(count: int) -> Sizes:
            return tuple((dict(sizes) | {samples.count: count}).items())

        def arena(count: int) -> int:
            return self._inner.arena_bytes(sizes_for(count))

        batch = range(evaluate(samples.batch, dict(sizes)))
        if not batch:
            return None
        whole = dict(sizes_for(len(batch)))
        require_memory(sum(evaluate(output.type.nbytes, whole) for output in samples.graph.outputs))
        return Slices(samples, [(span, sizes_for(len(span))) for span in self._cut(batch, arena)])

    def _cut(self, batch: range, arena: Callable[[int], int]) -> list[range]:
        """`arena` gives the bytes that so many samples need."""
        most = bisect_right(range(1, len(batch) + 1), arena(1) + self._room, key=arena)
        even = math.ceil(len(batch) / math.ceil(len(batch) / most))
        return [batch[start : start + even] for start in range(0, len(batch), even)]

    def _run_slices(self, arguments: Sequence[Array], slices: Slices) -> list[Array]:
        """Each result goes straight to its place, so that the outputs are never held twice."""
        samples, batch = slices.samples, slices.spans[-1][0].stop
        outputs: list[Array] = []
        for span, sizes in slices.spans:
            parts = self._inner.run(samples.sliced(arguments, span), sizes)
            if len(span) == batch:
                return parts
            pairs = list(zip(parts, samples.output_axes, strict=True))
            if not outputs:
                require_memory(sum(part.nbytes for part in parts) * len(slices.spans))
                outputs = [_room_for(part, axis, batch, len(span)) for part, axis in pairs]
            for output, (part, axis) in zip(outputs, pairs, strict=True):
                if axis is not None:
                    first = part.shape[axis] // len(span) * span.start
                    output.swapaxes(0, axis)[first:][: part.shape[axis]] = part.swapaxes(0, axis)
        return outputs


def _room_for(part: Array, axis: int | None, batch: int, count: int) -> Array:
    """The whole output of which `part` holds `count` samples, unless all samples share it."""
    if axis is None:
        return part
    shape = list(part.shape)
    shape[axis] = shape[axis] // count * batch
    return np.empty(shape, part.dtype)

"""Times the steps of a call, and sets each against its work."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node, Value
from tilecast.ir.printer import work_of
from tilecast.ir.sizes import Symbol, evaluate
from tilecast.ir.storage import body_of
from tilecast.runtime.profile import Ceilings, Profile, Step, StepTimes

_LEAST_RUNS, _MOST_RUNS, _ENOUGH_SECONDS = 3, 51, 1.0


def measure(time_steps: Callable[[], StepTimes], ceilings: Ceilings) -> Profile:
    first = time_steps()  # warms the arena and the caches
    runs: list[Sequence[float]] = []
    deadline = time.perf_counter() + _ENOUGH_SECONDS
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < deadline):
        runs.append(time_steps().seconds)
    medians = map(statistics.median, zip(*runs, strict=True))
    steps = (_step(*pair, first.sizes, ceilings) for pair in zip(first.steps, medians, strict=True))
    return Profile(tuple(steps), ceilings)


def _step(node: Node, seconds: float, sizes: Mapping[Symbol, int], ceilings: Ceilings) -> Step:
    body = body_of(node)
    flops, computing = 0, 0.0
    for inner in body.nodes:
        count = inner.op.multiplications(inner.results[0].type, *(it.type for it in inner.operands))
        if count != 0:
            flops = 2 * evaluate(count, sizes)
            precision = inner.op.arithmetic(*(operand.type for operand in inner.operands))
            computing = flops / ceilings.flops[precision]

    moved = sum(evaluate(it.type.nbytes, sizes) for it in (*_parts_read(body), *node.results))
    shape = "x".join(str(evaluate(size, sizes)) for size in node.results[0].shape)
    ceiling = max(computing, moved / ceilings.bytes)
    return Step(f"{work_of(node)} -> {shape}", node.origin.module, seconds, flops, moved, ceiling)


def _parts_read(body: Graph) -> Iterator[Value]:
    """Each operand, or only the pieces of it where nothing but gathers and slices read it."""
    for value in body.inputs:
        readers = [node for node in body.nodes if value in node.operands]
        picks = (
            isinstance(it.op, ops.Gather | ops.Slice) and it.operands[0] is value for it in readers
        )
        yield from [it.result for it in readers] if readers and all(picks) else [value]

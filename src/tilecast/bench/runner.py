"""Sets the engines up one after another, then times them in interleaved rounds."""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tilecast.bench import contestant
from tilecast.bench.contestant import Entry, Memory
from tilecast.errors import Error, ModelError, first_line
from tilecast.ir.dtypes import Array

_SETTLE = 0.25  # seconds for the last engine's threads to stop spinning


@dataclass(eq=False)
class Result:
    entry: Entry
    failure: str = ""
    set_up_seconds: float = 0
    error: float = 0
    memory: Memory = field(default_factory=Memory)
    seconds: list[float] = field(default_factory=list)  # one for each round

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def lead_over(self, other: "Result") -> float:
        """Compared round by round, since the machine's speed drifts between rounds."""
        return statistics.median(b / a for a, b in zip(self.seconds, other.seconds, strict=True))


def run_benchmark(
    entries: Sequence[Entry], rounds: int, show: Callable[[str], None]
) -> list[Result]:
    """An entry that fails is reported as such, and the others go on."""
    show("running the source model")
    with _process() as (process, folder):
        try:
            expected = process.submit(contestant.expected_outputs, entries[0], folder).result()
        except Error:
            raise
        except Exception as error:
            raise ModelError(f"the model fails on this input: {first_line(error)}") from error

    results = [Result(entry) for entry in entries]
    with ExitStack() as stack:
        processes = {}
        for result in results:
            show(f"setting up {result.entry}")
            processes[result], folder = stack.enter_context(_process())
            with _noting_failure(result):
                start = processes[result].submit(contestant.start, result.entry, folder).result()
                result.set_up_seconds = start.seconds
                result.error = relative_error(expected, start.outputs)

        for number in range(rounds):
            show(f"round {number + 1} of {rounds}")
            first = number % len(results)
            for result in (it for it in (*results[first:], *results[:first]) if not it.failure):
                time.sleep(_SETTLE)
                with _noting_failure(result):
                    result.seconds.append(processes[result].submit(contestant.take_turn).result())
                    result.memory = processes[result].submit(contestant.memory).result()
    return results


def relative_error(expected: Sequence[Array], actual: Sequence[Array]) -> float:
    """norm(actual - expected) / norm(expected), for the worst output."""
    pairs = zip(expected, actual, strict=True)
    return float(
        np.max([np.linalg.norm(b - a.astype(float)) / np.linalg.norm(a) for a, b in pairs])
    )


@contextmanager
def _process() -> Iterator[tuple[ProcessPoolExecutor, Path]]:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(prefix="tilecast-bench-") as name:
        folder = Path(name)
        with ProcessPoolExecutor(1, context, contestant.isolate, (folder,)) as process:
            yield process, folder


@contextmanager
def _noting_failure(result: Result) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        result.failure = first_line(error)

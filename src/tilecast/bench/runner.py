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
from tilecast.bench.contestant import Memory
from tilecast.bench.workload import Workload
from tilecast.errors import Error, ModelError, first_line
from tilecast.ir.dtypes import Array

_SETTLE = 0.25  # seconds for the last engine's threads to stop spinning


@dataclass
class Result:
    engine: str
    failure: str = ""
    set_up_seconds: float = 0
    error: float = 0
    memory: Memory = field(default_factory=Memory)
    seconds: list[float] = field(default_factory=list)  # one for each round

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def slowdown(self, other: "Result") -> float:
        """Compared round by round, since the machine's speed drifts between rounds."""
        return statistics.median(a / b for a, b in zip(self.seconds, other.seconds, strict=True))


def run_benchmark(
    workload: Workload,
    engines: Sequence[str],
    threads: int,
    rounds: int,
    show: Callable[[str], None],
) -> list[Result]:
    """An engine that fails is reported as such, and the others go on."""
    show("running the source model")
    with _process() as (process, folder):
        try:
            expected = process.submit(
                contestant.expected_outputs, workload, threads, folder
            ).result()
        except Error:
            raise
        except Exception as error:
            raise ModelError(f"the model fails on this input: {first_line(error)}") from error

    results = {engine: Result(engine) for engine in engines}
    with ExitStack() as stack:
        processes = {}
        for engine, result in results.items():
            show(f"setting up {engine}")
            processes[engine], folder = stack.enter_context(_process())
            with _noting_failure(result):
                start = (
                    processes[engine]
                    .submit(contestant.start, engine, workload, threads, folder)
                    .result()
                )
                result.set_up_seconds, result.error = (
                    start.seconds,
                    relative_error(expected, start.outputs),
                )

        for number in range(rounds):
            show(f"round {number + 1} of {rounds}")
            first = number % len(results)
            for engine in (*engines[first:], *engines[:first]):
                if not results[engine].failure:
                    time.sleep(_SETTLE)
                    with _noting_failure(results[engine]):
                        results[engine].seconds.append(
                            processes[engine].submit(contestant.take_turn).result()
                        )
                        results[engine].memory = (
                            processes[engine].submit(contestant.memory).result()
                        )
    return list(results.values())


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

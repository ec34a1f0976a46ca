"""Clocks for the benchmarks in this folder."""

import statistics
import time
from collections.abc import Callable


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - began) / repeats


def medians(*calls: Callable[[], object], rounds: int, repeats: int = 1) -> list[float]:
    """Seconds for each call. They take turns, so that noise falls on all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            time.sleep(0.05)  # until the other one's threads have stopped spinning
            call()
            own.append(seconds(call, repeats))
    return [*map(statistics.median, times)]

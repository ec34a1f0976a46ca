"""One engine in a process of its own, where its memory and its threads meet no other's."""

import gc
import os
import resource
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from tilecast.bench.engines import ENGINES, NO_TELEMETRY, Job, Run
from tilecast.bench.workload import Workload
from tilecast.extras import require_extra
from tilecast.hub.loading import silence_transformers
from tilecast.ir.dtypes import Array

_SHORTEST_TURN = 0.3  # seconds; a quick model is called several times in one turn

_run: list[Run] = []  # the engine that this process holds


@dataclass(frozen=True)
class Entry:
    engine: str
    workload: Workload
    threads: int
    precision: str = "float32"
    skip_padding: bool = False

    def __str__(self) -> str:
        notes = "skip_padding" * self.skip_padding, "trimmed" * self.workload.trimmed
        return " ".join(filter(None, (self.engine, self.precision, *notes)))


@dataclass(frozen=True)
class Start:
    seconds: float  # from the loaded module to the first result
    outputs: list[Array]  # at real positions


@dataclass(frozen=True)
class Memory:
    resident: int = 0
    peak: int = 0


def isolate(folder: Path) -> None:
    """Start with cold caches, and keep the engine's chatter off the report."""
    os.environ.update(NO_TELEMETRY, TORCHINDUCTOR_CACHE_DIR=str(folder), TILECAST_CACHE=str(folder))
    with (folder / "log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())


def expected_outputs(entry: Entry, folder: Path) -> list[Array]:
    job = _load(Entry("torch", entry.workload, entry.threads), folder)
    return _at_real_positions(ENGINES["torch"].set_up(job)(), job)


def start(entry: Entry, folder: Path) -> Start:
    require_extra("bench", *ENGINES[entry.engine].packages)
    job = _load(entry, folder)
    began = time.perf_counter()
    _run.append(ENGINES[entry.engine].set_up(job))
    outputs = _run[0]()
    result = Start(time.perf_counter() - began, _at_real_positions(outputs, job))
    del job  # what stays resident is what the engine itself holds on to
    gc.collect()
    return result


def take_turn() -> float:
    """Seconds for one call."""
    times: list[float] = []
    while sum(times) < _SHORTEST_TURN:
        began = time.perf_counter()
        _run[0]()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def memory() -> Memory:
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return Memory(psutil.Process().memory_info().rss, peak)


def _load(entry: Entry, folder: Path) -> Job:
    silence_transformers()
    import torch

    torch.set_num_threads(entry.threads)
    module, inputs = entry.workload.load()
    for parameter in module.parameters():  # read a mapped checkpoint in before any clock starts
        parameter.detach().sum()
    return Job(module, inputs, entry.threads, entry.precision, entry.skip_padding, folder)


def _at_real_positions(outputs: Any, job: Job) -> list[Array]:
    arrays = [np.array(it.numpy() if hasattr(it, "numpy") else it) for it in outputs]
    mask = job.arrays.get("attention_mask")
    return [
        it[mask != 0] if mask is not None and it.shape[:2] == mask.shape else it for it in arrays
    ]

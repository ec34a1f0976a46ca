"""Sets one engine up, checks its results and times it. All of this runs in its own process."""

import gc
import math
import pickle
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import tilecast
from tilecast.bench.case import BenchCase, ModuleFile
from tilecast.bench.engines import engine_named
from tilecast.bench.engines.job import Job, Loaded, TimedCall
from tilecast.bench.onnx_file import OnnxFile
from tilecast.bench.referee import checked_part, on_host
from tilecast.bench.results import Contestant
from tilecast.bench.settings import Settings
from tilecast.bench.workload import HubModel
from tilecast.errors import Error
from tilecast.extras import require_extra
from tilecast.ir.dtypes import Array
from tilecast.runtime.system import peak_memory

_SHORTEST_TURN = 0.3  # seconds; a quick model is called several times in one turn


@dataclass
class Materials:
    """What all engines of an entry are given."""

    inputs: Path
    file: ModuleFile | None = None
    digest: str = ""  # of the PyTorch model
    expected: list[Array] | None = None  # of the checked samples
    calibration: Path | None = None


@dataclass(frozen=True)
class _Part:
    """A batch, or some of its rows with their padding cut off."""

    rows: Array | None
    arrays: dict[str, Array]


@dataclass
class Player:
    contestant: Contestant
    case: BenchCase
    settings: Settings
    folder: Path
    _calls: list[TimedCall] = field(default_factory=list)

    def start(self, materials: Materials) -> tuple[float, float | None]:
        """Seconds from the loaded model to the first result, and that result's error."""
        engine = engine_named(self.contestant.engine, self.case)
        require_extra("bench", *engine.packages)
        job = self._job(materials, engine.reads_stablehlo)
        parts = _parts(job.arrays, self.contestant.padding, self.settings.sub_batch)
        mask = job.arrays.get("attention_mask")

        began, outputs = time.perf_counter(), []
        for part in parts:
            self._calls.append(engine.set_up(replace(job, arrays=part.arrays)))
            outputs.append([*map(on_host, self._calls[-1]())])
        seconds = time.perf_counter() - began
        del job  # what stays resident is what the engine itself holds on to
        gc.collect()
        if materials.expected is None:
            return seconds, None
        return seconds, self._error(materials.expected, parts, outputs, mask)

    def take_turn(self) -> float:
        """Seconds for the whole batch."""
        timed = _on_the_gpus_clock if self.settings.device == "cuda" else _on_the_hosts_clock
        times: list[float] = []
        while sum(times) < _SHORTEST_TURN:
            times.append(timed(self._call_all))
        return statistics.median(times)

    def memory(self) -> tuple[int, int]:
        """Bytes resident, now and at their peak."""
        return psutil.Process().memory_info().rss, peak_memory()

    def _call_all(self) -> None:
        for call in self._calls:
            call()

    def _job(self, materials: Materials, reads_stablehlo: bool) -> Job:
        source = materials.file if reads_stablehlo else self._load(materials)
        assert source
        calibration = materials.calibration if self.contestant.is_calibrated else None
        return Job(
            source,
            _unpickled(materials.inputs),
            self.folder,
            self.settings.threads,
            self.settings.device,
            self.contestant.precision,
            self.contestant.padding == "skipped",
            _unpickled(calibration) if calibration else (),
        )

    def _load(self, materials: Materials) -> Loaded | OnnxFile:
        if isinstance(self.case.source, OnnxFile):
            return self.case.source
        assert isinstance(self.case.source, HubModel)
        module = self.case.source.load_quietly(self.settings.threads)
        for parameter in module.parameters():  # read a mapped checkpoint in before any clock starts
            parameter.detach().sum()
        return Loaded(module, materials.digest)

    def _error(
        self,
        expected: Sequence[Array],
        parts: Sequence[_Part],
        outputs: Sequence[Sequence[Array]],
        mask: Array | None,
    ) -> float:
        """Over real positions. A model in JAX gives only the first outputs of its PyTorch twin."""
        batch = self.case.batch
        if isinstance(self.case.source, HubModel):
            expected = expected[: len(outputs[0])]
        actual = list(outputs[0])
        if parts[0].rows is not None:
            actual = [np.zeros((batch, *it.shape[1:]), it.dtype) for it in expected]
            for part, pieces in zip(parts, outputs, strict=True):
                for whole, piece in zip(actual, pieces, strict=True):
                    whole[(part.rows, *map(slice, piece.shape[1:]))] = piece
        real = None if mask is None else checked_part(mask, batch) != 0

        def where_real(it: Array) -> Array:
            return it[real] if real is not None and it.shape[:2] == real.shape else it

        report = tilecast.compare(
            [where_real(it) for it in expected],
            [where_real(checked_part(it, batch)) for it in actual],
            tolerance=sys.float_info.max,
        )
        if problems := [tensor.problem for tensor in report.tensors if tensor.problem]:
            raise Error(f"its results are wrong: {problems[0]}")
        return 0 if math.isnan(report.relative_error) else report.relative_error


def _unpickled(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def _parts(arrays: dict[str, Array], padding: str, sub_batch: int) -> list[_Part]:
    """Cutting is left out of a peer's time, and so is putting the results back in order."""
    if padding not in ("trimmed", "sorted"):
        return [_Part(None, arrays)]
    mask = arrays["attention_mask"]
    order = np.argsort(np.count_nonzero(mask, axis=1), kind="stable")
    size = sub_batch if padding == "sorted" else len(order)
    parts = []
    for rows in np.split(order, range(size, len(order), size)):
        used = mask[rows].any(axis=0)
        cut = {
            name: it[rows] if name.startswith("decoder_") else it[rows].compress(used, axis=1)
            for name, it in arrays.items()
        }
        parts.append(_Part(rows, cut))
    return parts


def _on_the_hosts_clock(work: Callable[[], None]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _on_the_gpus_clock(work: Callable[[], None]) -> float:
    """An engine with a stream of its own, as XLA has, returns only once that is done."""
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3

"""A benchmark's results, and their JSON file.

The file holds these classes' fields by name, and every later release must read format 1: add
fields with defaults, and change none.
"""

import json
import statistics
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Final, Literal

import numpy as np

from tilecast.bench.documents import checked, read_json, write_text
from tilecast.errors import FileError

FORMAT: Final = 1
QUANTISED = "8bit", "int8", "4bit"  # of tilecast's precisions


@dataclass(frozen=True)
class Contestant:
    engine: str
    precision: str = "float32"
    padding: str = "kept"  # or "skipped" by tilecast, or by hand: "trimmed" or "sorted"

    @property
    def is_own(self) -> bool:
        return self.engine.startswith("tilecast")

    @property
    def is_quantised(self) -> bool:
        return self.precision in QUANTISED or self.precision.startswith(("int8", "Q"))

    @property
    def is_calibrated(self) -> bool:
        return self.precision == "int8" and not self.is_own

    def __str__(self) -> str:
        note = {"kept": "", "skipped": "skip_padding"}.get(self.padding, self.padding)
        return f"{self.engine} {self.precision} {note}".rstrip()


@dataclass
class Run:
    contestant: Contestant
    version: str = ""
    failure: str = ""
    seconds: list[float] = field(
        default_factory=list
    )  # one for each round; in generation, for a token
    set_up_seconds: float = 0
    resident_bytes: int = 0
    peak_bytes: int = 0
    error: float | None = None  # None if there was nothing to check against
    least_tolerance: float = 0  # for a model that itself rounds coarsely
    prompt_seconds: list[float] = field(default_factory=list)  # in generation, as are the next two
    divergence: float | None = None  # from float32, in nats a token
    weight_bytes: int = 0

    @property
    def prompt(self) -> "Run":
        """The same run, with the times of its prompt."""
        return replace(self, seconds=self.prompt_seconds)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def quartiles(self) -> tuple[float, float]:
        low, high = np.quantile(self.seconds, [0.25, 0.75])
        return float(low), float(high)

    def lead_over(self, other: "Run") -> float:
        """Compared round by round, since the machine's speed drifts between rounds."""
        return statistics.median(b / a for a, b in zip(self.seconds, other.seconds, strict=False))

    def is_within(self, tolerance: float) -> bool:
        return self.error is None or self.error <= tolerance


@dataclass
class Entry:
    name: str
    family: str
    batch: int
    tags: list[str] = field(default_factory=list)
    skipped: str = ""  # the reason
    failure: str = ""  # of the whole entry, before any engine ran
    reference: str = ""  # what the errors are measured against
    runs: list[Run] = field(default_factory=list)
    prompt_tokens: int = 0  # above 0 in generation

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.seconds and not run.failure]


@dataclass
class Results:
    __pydantic_config__: ClassVar = {"allow_inf_nan": False}

    format: Literal[1]
    began: str
    machine: str
    device: str
    threads: int
    tolerances: dict[str, float]  # the error allowed at each of tilecast's precisions
    entries: list[Entry]
    jobs: int = 1  # engines that were set up at once, which lengthens each one's set-up

    def tolerance_of(self, run: Run) -> float:
        """A peer's coarser modes may have as much as tilecast's coarsest."""
        coarsest = max(self.tolerances.values(), default=0)
        return max(self.tolerances.get(run.contestant.precision, coarsest), run.least_tolerance)

    def has_passed(self, entry: Entry) -> bool:
        """Whether tilecast finished it, with the right results, unless it was skipped."""
        own = [run for run in entry.runs if run.contestant.is_own]
        faults = (run.failure or not run.is_within(self.tolerance_of(run)) for run in own)
        return not (entry.failure or any(faults))

    def save(self, path: Path) -> None:
        write_text(path, json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def read(path: Path) -> "Results":
        results = checked(Results, read_json(path), FORMAT, path)
        for entry in results.entries:
            times = (time for run in entry.runs for time in (*run.seconds, *run.prompt_seconds))
            if entry.batch < 1 or any(time <= 0 for time in times):
                raise FileError(
                    f"{entry.name!r} has a batch or a time that is not above 0", at=path
                )
            is_whole = (run.prompt_seconds and run.divergence is not None for run in entry.finished)
            if entry.prompt_tokens and not all(is_whole):
                raise FileError(f"{entry.name!r} lacks a prompt's times or a divergence", at=path)
        return results

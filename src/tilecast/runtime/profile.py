"""Where a call's time goes, by kernel and by module."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilecast.errors import FileError
from tilecast.ir.graph import Node
from tilecast.ir.sizes import Symbol

_ROWS_SHOWN = 20


@dataclass(frozen=True)
class StepTimes:
    steps: Sequence[Node]
    seconds: Sequence[float]
    sizes: Mapping[Symbol, int]  # those that came from data included


@dataclass(frozen=True)
class Ceilings:
    """The most that the device was measured to do in a second."""

    flops: Mapping[str, float]  # by precision
    bytes: float  # read from main memory; data in cache can go faster


@dataclass(frozen=True)
class Step:
    kernel: str
    module: str
    seconds: float
    flops: int  # of its products
    bytes: int  # of its operands and results
    ceiling_seconds: float


@dataclass(frozen=True)
class Profile:
    """Each step's median time over several calls."""

    steps: tuple[Step, ...]
    ceilings: Ceilings

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the steps in Chrome's trace format, which Perfetto also opens."""
        if not isinstance(path, str | os.PathLike):
            raise FileError(f"the path is {type(path).__name__}", fix="give the name of a file")
        events, start = [], 0.0
        for step in self.steps:
            facts = {"module": step.module, "flops": step.flops, "bytes": step.bytes}
            span = {"ph": "X", "pid": 0, "tid": 0, "ts": start * 1e6, "dur": step.seconds * 1e6}
            events.append({"name": step.kernel, "args": facts, **span})
            start += step.seconds
        try:
            Path(path).write_text(json.dumps({"traceEvents": events}))
        except (OSError, ValueError) as error:  # a NUL in the path is the latter
            reason = getattr(error, "strerror", error)
            raise FileError(f"cannot write the trace: {reason}", at=path) from None

    def __repr__(self) -> str:
        rates = [
            f"{rate / 1e9:.0f} GFLOP/s at {name}" for name, rate in self.ceilings.flops.items()
        ]
        return "\n".join(
            [
                f"{self.seconds * 1e3:.2f} ms in {len(self.steps)} steps",
                f"ceilings: {', '.join(rates)}, {self.ceilings.bytes / 1e9:.0f} GB/s from memory",
                *self._table("kernel", lambda step: step.kernel),
                *self._table("module", lambda step: re.sub(r"\b\d+\b", "*", step.module)),
            ]
        )

    def _table(self, heading: str, group_of: Callable[[Step], str]) -> Iterable[str]:
        groups = defaultdict(list)
        for step in (it for it in self.steps if it.seconds):  # a branch may never be taken
            groups[group_of(step) or "(model)"].append(step)
        totals = sorted(
            (_total(name, steps) for name, steps in groups.items()), key=lambda it: -it.seconds
        )
        yield f"\n       ms  share  steps  GFLOP/s    GB/s  ceiling  {heading}"
        for it in totals[:_ROWS_SHOWN]:
            flops = f"{it.flops / it.seconds / 1e9:.0f}" if it.flops else ""
            time_taken = f"{it.seconds * 1e3:9.3f} {it.seconds / self.seconds:6.1%}"
            rates = f"{flops:>8} {it.bytes / it.seconds / 1e9:7.1f}"
            reached = it.ceiling_seconds / it.seconds
            yield f"{time_taken} {len(groups[it.kernel]):6} {rates} {reached:8.0%}  {it.kernel}"
        if rest := totals[_ROWS_SHOWN:]:
            yield f"{sum(it.seconds for it in rest) * 1e3:9.3f} in {len(rest)} more"


def _total(name: str, steps: Sequence[Step]) -> Step:
    fields = "seconds", "flops", "bytes", "ceiling_seconds"
    return Step(name, name, *(sum(getattr(step, field) for step in steps) for field in fields))

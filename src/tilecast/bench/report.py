"""An entry's results as a table and a few sentences, for a terminal or a page."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Column, Table

from tilecast.bench.baseline import changes
from tilecast.bench.results import Entry, Results, Run
from tilecast.runtime.memory import format_bytes

LABELS = "engine", "version"
FIGURES = "median ms", "quartiles", "relative", "set-up s", "resident", "peak", "error"


def print_entry(entry: Entry, results: Results, baseline: Results | None, console: Console) -> None:
    if entry.runs:
        console.print(f"{entry.name}, {conditions(results)}")
    if entry.finished:
        columns = (Column(it, justify="right") for it in FIGURES)
        table = Table(*LABELS, *columns, box=None, pad_edge=False)
        for row in rows(entry):
            table.add_row(*row)
        console.print(table)
    for remark in remarks(entry, results, baseline):
        console.print(remark if entry.runs else f"{entry.name} {remark}")


def conditions(results: Results) -> str:
    return f"{results.threads} threads" if results.device == "cpu" else results.device


def rows(entry: Entry) -> list[tuple[str, ...]]:
    return [
        (
            str(run.contestant),
            run.version,
            _milliseconds(run.median),
            "-".join(map(_milliseconds, run.quartiles)),
            f"{entry.finished[0].lead_over(run):.2f}",
            f"{run.set_up_seconds:.1f}",
            format_bytes(run.resident_bytes),
            format_bytes(run.peak_bytes),
            "unchecked" if run.error is None else f"{run.error:.1e}",
        )
        for run in entry.finished
    ]


def remarks(entry: Entry, results: Results, baseline: Results | None) -> Iterator[str]:
    if entry.skipped:
        yield f"skipped: {entry.skipped}"
    if entry.failure:
        yield f"failed: {entry.failure}"
    for run in entry.runs:
        if run.failure:
            yield f"{run.contestant} failed: {run.failure}"
        elif not run.is_within(tolerance := results.tolerance_of(run)):
            yield f"{run.contestant} is outside its error bound of {tolerance:g}"
    for run in entry.finished:
        if run.contestant.engine == "tilecast":
            yield from _verdicts(run, entry, results.tolerance_of(run))
    if baseline and entry.finished:
        yield from _against_baseline(baseline, entry)


def _against_baseline(baseline: Results, entry: Entry) -> Iterator[str]:
    if not (found := changes(baseline, entry)):
        yield "the baseline has no such run of tilecast"
    for change in found:
        remark = f"{change.run.contestant} takes {change.ratio:.2f} times the baseline's time"
        yield f"REGRESSION: {remark}" if change.is_regression else remark


def _verdicts(ours: Run, entry: Entry, tolerance: float) -> Iterator[str]:
    """A peer is a rival only if it is as accurate as tilecast must be."""
    rivals = [it for it in entry.finished if not it.contestant.is_own and it.is_within(tolerance)]
    for padding in dict.fromkeys(it.contestant.padding for it in rivals):
        rival = min((it for it in rivals if it.contestant.padding == padding), key=ours.lead_over)
        yield f"{_lead(ours, rival)}, the fastest within {tolerance:g}"
    for twin in (it for it in entry.finished if it.contestant.is_own and it is not ours):
        if twin.contestant.precision == ours.contestant.precision:
            yield _lead(ours, twin)


def _lead(ours: Run, other: Run) -> str:
    return f"{ours.contestant} is {ours.lead_over(other):.2f} times as fast as {other.contestant}"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{1 if seconds >= 0.01 else 3}f}"

"""An entry's results as a table and a few sentences, for a terminal or a page."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Column, Table

from tilecast.bench.baseline import changes
from tilecast.bench.results import Entry, Results, Run
from tilecast.runtime.memory import format_bytes

LABELS = "engine", "version"
_FIGURES = "median ms", "quartiles", "relative", "set-up s", "resident", "peak", "error"
_OF_GENERATION = "prompt /s", "quartiles", "decoding /s", "quartiles", "set-up s", "weights", "KL"
# The mode of llama.cpp that stores as many bits as each of tilecast's precisions.
_COUNTERPARTS = {"8bit": "Q8_0", "int8": "Q8_0", "4bit": "Q4_0"}


def print_entry(entry: Entry, results: Results, baseline: Results | None, console: Console) -> None:
    if entry.runs:
        console.print(f"{entry.name}, {conditions(results)}")
    if entry.finished:
        columns = (Column(it, justify="right") for it in figures(entry))
        table = Table(*LABELS, *columns, box=None, pad_edge=False)
        for row in rows(entry):
            table.add_row(*row)
        console.print(table)
    for remark in remarks(entry, results, baseline):
        console.print(remark if entry.runs else f"{entry.name} {remark}")


def conditions(results: Results) -> str:
    return f"{results.threads} threads" if results.device == "cpu" else results.device


def figures(entry: Entry) -> tuple[str, ...]:
    """The titles of the columns after the `LABELS`."""
    return _OF_GENERATION if entry.prompt_tokens else _FIGURES


def rows(entry: Entry) -> list[tuple[str, ...]]:
    if entry.prompt_tokens:
        return [_row_of_generation(run, entry.prompt_tokens) for run in entry.finished]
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
            yield f"{run.contestant} is outside its error bound of {tolerance:.2g}"
    for run in entry.finished:
        if run.contestant.engine == "tilecast" and entry.prompt_tokens:
            yield from _verdicts_of_generation(run, entry)
        elif run.contestant.engine == "tilecast":
            yield from _verdicts(run, entry, results.tolerance_of(run))
            yield from _against_quantised(run, entry)
    if baseline and entry.finished:
        yield from _against_baseline(baseline, entry)


def _against_baseline(baseline: Results, entry: Entry) -> Iterator[str]:
    if not (found := changes(baseline, entry)):
        yield "the baseline has no such run of tilecast"
    for change in found:
        remark = f"{change.run.contestant} takes {change.ratio:.2f} times the baseline's time"
        remark += " for the prompt" if change.is_of_prompt else ""
        yield f"REGRESSION: {remark}" if change.is_regression else remark


def _verdicts(ours: Run, entry: Entry, tolerance: float) -> Iterator[str]:
    """A peer is a rival only if it is as accurate as tilecast must be."""
    rivals = [it for it in entry.finished if not it.contestant.is_own and it.is_within(tolerance)]
    for padding in dict.fromkeys(it.contestant.padding for it in rivals):
        rival = min((it for it in rivals if it.contestant.padding == padding), key=ours.lead_over)
        yield f"{_lead(ours, rival)}, the fastest within {tolerance:.2g}"
    for twin in (it for it in entry.finished if it.contestant.is_own and it is not ours):
        if twin.contestant.precision == ours.contestant.precision:
            yield _lead(ours, twin)


def _against_quantised(ours: Run, entry: Entry) -> Iterator[str]:
    """People deploy these whatever their error, so they count whatever it is."""
    peers = (run for run in entry.finished if not run.contestant.is_own)
    rivals = [run for run in peers if run.contestant.is_quantised]
    if rivals and ours.contestant.is_quantised:
        rival = min(rivals, key=ours.lead_over)
        share = _share(ours.error, rival.error, "error")
        yield f"{_lead(ours, rival)}, the fastest quantised peer{share}"


def _verdicts_of_generation(ours: Run, entry: Entry) -> Iterator[str]:
    precision = ours.contestant.precision
    for other in entry.finished:
        alike = (
            (precision,) if other.contestant.is_own else ("float32", _COUNTERPARTS.get(precision))
        )
        if other is not ours and other.contestant.precision in alike:
            prompt = ours.prompt.lead_over(other.prompt)
            remark = f"{_lead(ours, other)} in decoding, and {prompt:.2f} in the prompt"
            if other.contestant.is_quantised:
                remark += _share(ours.divergence, other.divergence, "KL")
                remark += _share(ours.weight_bytes, other.weight_bytes, "bytes")
            yield remark


def _share(ours: float | None, theirs: float | None, what: str) -> str:
    return f", with {ours / theirs:.2f} of its {what}" if ours is not None and theirs else ""


def _row_of_generation(run: Run, prompt_tokens: int) -> tuple[str, ...]:
    def rates(timed: Run, tokens: int) -> tuple[str, str]:
        low, high = timed.quartiles
        return f"{tokens / timed.median:.1f}", f"{tokens / high:.1f}-{tokens / low:.1f}"

    return (
        str(run.contestant),
        run.version,
        *rates(run.prompt, prompt_tokens),
        *rates(run, 1),
        f"{run.set_up_seconds:.1f}",
        format_bytes(run.weight_bytes),
        f"{run.divergence:.2e}",
    )


def _lead(ours: Run, other: Run) -> str:
    return f"{ours.contestant} is {ours.lead_over(other):.2f} times as fast as {other.contestant}"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{1 if seconds >= 0.01 else 3}f}"

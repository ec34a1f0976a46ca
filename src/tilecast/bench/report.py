"""A benchmark's results, for a terminal."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version

import numpy as np
from rich.console import Console
from rich.table import Column, Table

from tilecast.bench.engines import ENGINES
from tilecast.bench.runner import Result
from tilecast.runtime.memory import format_bytes

_COLUMNS = "median ms", "quartiles", "relative", "set-up s", "resident", "peak", "error"


def print_report(
    results: Sequence[Result], tolerances: Mapping[str, float], console: Console
) -> None:
    """`tolerances` holds the error that a peer may have, to be a rival at each precision."""
    finished = [result for result in results if not result.failure]
    columns = (Column(it, justify="right") for it in _COLUMNS)
    table = Table("engine", "version", *columns, box=None, pad_edge=False)
    for result in finished:
        low, high = np.quantile(result.seconds, [0.25, 0.75]) * 1e3
        table.add_row(
            str(result.entry),
            version(ENGINES[result.entry.engine].packages[0]).split("+")[0],
            f"{result.median * 1e3:.1f}",
            f"{low:.1f}-{high:.1f}",
            f"{finished[0].lead_over(result):.2f}",
            f"{result.set_up_seconds:.1f}",
            format_bytes(result.memory.resident),
            format_bytes(result.memory.peak),
            f"{result.error:.1e}",
        )
    console.print(table)
    for result in results:
        if result.failure:
            console.print(f"{result.entry} failed: {result.failure}")

    peers = [result for result in finished if result.entry.engine != "tilecast"]
    for ours in (result for result in finished if result not in peers):
        tolerance = tolerances[ours.entry.precision]
        if not ours.error <= tolerance:
            console.print(f"{ours.entry} is outside its error bound of {tolerance:g}")
        for trimmed in (False, True):
            rivals = [
                it for it in peers if it.error <= tolerance and it.entry.workload.trimmed == trimmed
            ]
            if rivals:
                rival = min(rivals, key=ours.lead_over)
                lead = f"{ours.lead_over(rival):.2f} times as fast"
                console.print(
                    f"{ours.entry} is {lead} as {rival.entry}, the fastest within {tolerance:g}"
                )

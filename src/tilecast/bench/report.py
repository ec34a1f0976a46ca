"""A benchmark's results, for a terminal."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
from rich.console import Console
from rich.table import Column, Table

from tilecast.bench.engines import ENGINES
from tilecast.bench.runner import Result
from tilecast.runtime.memory import format_bytes

_COLUMNS = "median ms", "quartiles", "relative", "set-up s", "resident", "peak", "error"


def print_report(results: Sequence[Result], console: Console) -> None:
    finished = [result for result in results if not result.failure]
    table = Table(
        "engine", *(Column(it, justify="right") for it in _COLUMNS), box=None, pad_edge=False
    )
    for result in finished:
        low, high = np.quantile(result.seconds, [0.25, 0.75]) * 1e3
        table.add_row(
            f"{result.engine} {version(ENGINES[result.engine].packages[0]).split('+')[0]}",
            f"{result.median * 1e3:.1f}",
            f"{low:.1f}-{high:.1f}",
            f"{result.slowdown(finished[0]):.2f}",
            f"{result.set_up_seconds:.1f}",
            format_bytes(result.memory.resident),
            format_bytes(result.memory.peak),
            f"{result.error:.1e}",
        )
    console.print(table)
    for result in results:
        if result.failure:
            console.print(f"{result.engine} failed: {result.failure}")

    if len(finished) > 1 and finished[0].engine == "tilecast":
        ours, *peers = finished
        rival = min(peers, key=lambda peer: peer.slowdown(ours))
        lead = f"{rival.slowdown(ours):.2f} times as fast"
        console.print(f"tilecast is {lead} as the fastest peer, {rival.engine}")

"""The report's plots, each an SVG image as a URL. Engines keep their colours throughout."""

from __future__ import annotations

import base64
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tilecast.bench.results import Entry, Results, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "osD^vP"
_LEAST_ERROR = 1e-8  # where a logarithmic axis shows none at all


def against_batch(entries: Sequence[Entry], results: Results, labels: Sequence[str]) -> str:
    """Latency and throughput. Engines that are wrong are left out."""
    from matplotlib import ticker

    lines: dict[str, dict[int, Run]] = defaultdict(dict)
    for entry in sorted(entries, key=lambda entry: entry.batch):
        for run in entry.finished:
            if run.is_within(results.tolerance_of(run)) and not entry.prompt_tokens:
                lines[str(run.contestant)][entry.batch] = run
    batches = sorted({batch for line in lines.values() for batch in line})

    def draw(figure: Figure) -> None:
        latency, throughput = figure.subplots(1, 2, sharex=True)
        for label, line in lines.items():
            style = _style(labels.index(label))
            latency.plot([*line], [run.median * 1e3 for run in line.values()], **style)
            throughput.plot([*line], [batch / run.median for batch, run in line.items()], **style)
        for axes, title in ((latency, "latency, ms"), (throughput, "samples a second")):
            axes.set(xscale="log", xlabel="batch", title=title)
            axes.set_xticks(batches, [*map(str, batches)])
            axes.set_xticks([], minor=True)
        latency.set_yscale("log")
        low, high = latency.get_ylim()
        latency.set_ylim(low / 1.5, high * 1.5)
        latency.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        latency.yaxis.set_major_formatter("{x:,g}")
        latency.set_yticks([], minor=True)
        throughput.set_ylim(0, throughput.get_ylim()[1] * 1.05)
        figure.legend(latency.lines, [*lines], loc="outside right upper", frameon=False)

    return _image(draw) if lines else ""


def against_error(entry: Entry, labels: Sequence[str]) -> str:
    """A point for each engine and precision, if there are several precisions. Top left is best."""
    tokens = entry.prompt_tokens
    errors = [(run, run.divergence if tokens else run.error) for run in entry.finished]
    points = [(run, max(error, _LEAST_ERROR)) for run, error in errors if error is not None]
    speeds: dict[str, Callable[[Run], float]] = (
        {
            "prompt, tokens a second": lambda run: tokens / run.prompt.median,
            "decoding, tokens a second": lambda run: 1 / run.median,
        }
        if tokens
        else {"samples a second": lambda run: entry.batch / run.median}
    )

    def draw(figure: Figure) -> None:
        measure = "KL divergence, nats a token" if tokens else "relative error"
        for number, (title, speed) in enumerate(speeds.items(), 1):
            axes = figure.add_subplot(1, len(speeds), number, title=title, xlabel=measure)
            for run, error in points:
                style = _style(labels.index(str(run.contestant)))
                axes.semilogx(error, speed(run), linestyle="", markersize=9, **style)
            axes.set_ylim(0, max(speed(run) for run, _ in points) * 1.1)
        names = [str(run.contestant) for run, _ in points]
        figure.legend(axes.lines, names, loc="outside right upper", frameon=False)

    return _image(draw) if len({run.contestant.precision for run, _ in points}) > 1 else ""


def _style(number: int) -> dict[str, Any]:
    return {"color": f"C{number % 10}", "marker": _MARKERS[number % len(_MARKERS)]}


def _image(draw: Callable[[Figure], None]) -> str:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    image = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        draw(figure := Figure(figsize=(11, 3.6), layout="constrained"))
        for axes in figure.axes:
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

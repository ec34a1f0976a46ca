"""Results as one HTML file, which needs no script and nothing from elsewhere."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tilecast.bench import report
from tilecast.bench.documents import write_text
from tilecast.bench.results import Entry, Results, Run
from tilecast.extras import require_extra

_TEMPLATE = Path(__file__).with_name("page.html")
_MARKERS = "osD^vP"


def require_packages() -> None:
    require_extra("bench", "jinja2", "matplotlib")


def write_page(results: Results, baseline: Results | None, path: Path) -> None:
    import jinja2

    families: dict[str, list[Entry]] = defaultdict(list)
    for entry in results.entries:
        families[entry.family].append(entry)
    runs = (run for entry in results.entries for run in entry.finished)
    labels = list(dict.fromkeys(str(run.contestant) for run in runs))
    template = jinja2.Template(_TEMPLATE.read_text(), autoescape=True, trim_blocks=True)
    text = template.render(
        results=results,
        families=families,
        report=report,
        baseline=baseline,
        chart=lambda entries: _chart(entries, results, labels),
    )
    write_text(path, text)


def _chart(entries: Sequence[Entry], results: Results, labels: Sequence[str]) -> str:
    """An SVG image as a URL. Engines keep their colours, and wrong ones are left out."""
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    lines: dict[str, dict[int, Run]] = defaultdict(dict)
    for entry in sorted(entries, key=lambda it: it.batch):
        for run in entry.finished:
            if run.is_within(results.tolerance_of(run)):
                lines[str(run.contestant)][entry.batch] = run
    if not lines:
        return ""
    batches = sorted({batch for line in lines.values() for batch in line})

    with rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        figure = Figure(figsize=(11, 3.6), layout="constrained")
        latency, throughput = figure.subplots(1, 2, sharex=True)
        for label, line in lines.items():
            number = labels.index(label)
            style = {"color": f"C{number % 10}", "marker": _MARKERS[number % len(_MARKERS)]}
            latency.plot([*line], [run.median * 1e3 for run in line.values()], **style)
            throughput.plot([*line], [batch / run.median for batch, run in line.items()], **style)
        for axes, title in ((latency, "latency, ms"), (throughput, "samples a second")):
            axes.set(xscale="log", xlabel="batch", title=title)
            axes.set_xticks(batches, [*map(str, batches)])
            axes.set_xticks([], minor=True)
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
        latency.set_yscale("log")
        low, high = latency.get_ylim()
        latency.set_ylim(low / 1.5, high * 1.5)
        latency.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        latency.yaxis.set_major_formatter("{x:,g}")
        latency.set_yticks([], minor=True)
        throughput.set_ylim(0, throughput.get_ylim()[1] * 1.05)
        figure.legend(latency.lines, [*lines], loc="outside right upper", frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

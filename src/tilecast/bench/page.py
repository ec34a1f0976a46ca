"""Results as one HTML file, which needs no script and nothing from elsewhere."""

from collections import defaultdict
from pathlib import Path

from tilecast.bench import charts, report
from tilecast.bench.documents import write_text
from tilecast.bench.results import Entry, Results
from tilecast.extras import require_extra

_TEMPLATE = Path(__file__).with_name("page.html")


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
        against_batch=lambda entries: charts.against_batch(entries, results, labels),
        against_error=lambda entry: charts.against_error(entry, labels),
    )
    write_text(path, text)

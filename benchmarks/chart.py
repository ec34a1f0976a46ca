"""Draws docs/performance.svg from the first table in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
MARKERS = {
    "tilecast": "o",
    "OpenVINO": "s",
    "ONNX Runtime": "^",
    "torch.compile": "x",
    "XLA": "+",
    "IREE": "1",
}
REFERENCE = "torch eager"  # errors are measured from it, so it is drawn as a line
PANELS = 3


def table() -> list[list[str]]:
    rows = re.search(r"(^\|.*\n)+", (DOCS / "performance.md").read_text(), re.MULTILINE)[0]
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows.splitlines()]


def points_of(engine: str, rows: list[list[str]], column: int) -> dict[str, tuple[float, float]]:
    """The error and the calls a second, by precision."""
    own = (row for row in rows if row[0].startswith(engine) and row[column])
    cells = {row[0].removeprefix(f"{engine} "): row[column].split(",") for row in own}
    return {name: (float(error), 1e3 / float(ms)) for name, (ms, error) in cells.items()}


def main() -> None:
    titles, *rows = table()
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "chart"}
    figure, panels = plt.subplots(1, PANELS, figsize=(10, 3.8), layout="constrained")
    for column, axes in enumerate(panels, 1):
        for number, (engine, marker) in enumerate(MARKERS.items()):
            points, is_ours = points_of(engine, rows, column), engine == "tilecast"
            errors, rates = ([point[axis] for point in points.values()] for axis in (0, 1))
            axes.plot(errors, rates, marker + "-" * is_ours, color=f"C{number}", label=engine)
            for name, place in points.items() if is_ours else ():
                axes.annotate(name, place, (0, 6), textcoords="offset points", ha="center")
        ((_, rate),) = points_of(REFERENCE, rows, column).values()
        axes.axhline(rate, color="grey", linestyle=":", label=REFERENCE)
        axes.set(title=titles[column], xscale="log", xlabel="relative error", xlim=(5e-8, 1))
        axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("calls a second")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()

"""Draws docs/performance.svg from the table against int8 in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
ENGINES = {"tilecast": "o", "OpenVINO": "s", "ONNX Runtime": "^"}  # with their markers
PANELS = 3


def table() -> list[list[str]]:
    section = (DOCS / "performance.md").read_text().partition("## Against int8")[2]
    rows = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]


def main() -> None:
    titles, *rows = table()
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "chart"}
    figure, panels = plt.subplots(1, PANELS, figsize=(10, 3.4), layout="constrained")
    for column, axes in enumerate(panels, 1):
        for engine, marker in ENGINES.items():
            points = {
                row[0].removeprefix(f"{engine} "): [*map(float, row[column].split(","))]
                for row in rows
                if row[0].startswith(engine) and row[column]
            }
            errors, rates = zip(*((error, 1e3 / ms) for ms, error in points.values()), strict=True)
            is_ours = engine == "tilecast"
            axes.plot(errors, rates, marker + "-" * is_ours, label=engine)
            for name, *place in zip(points, errors, rates, strict=True) if is_ours else ():
                axes.annotate(name, place, (0, 6), textcoords="offset points", ha="center")
        axes.set(title=titles[column], xscale="log", xlabel="relative error", xlim=(5e-8, 1))
        axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("calls a second")
    panels[0].legend(frameon=False, loc="lower left")
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()

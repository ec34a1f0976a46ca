"""Draws docs/performance.svg from the first table of docs/performance.md. Needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| (.+?) \|.*\*\*([\d.]+)x\*\*.*\*\*([\d.]+)x\*\*", re.MULTILINE)


def main() -> None:
    names, *leads = zip(*ROW.findall((DOCS / "performance.md").read_text()), strict=True)
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(9, 0.55 * len(names) + 1), layout="constrained")
    for offset, precision, lead in zip((-0.2, 0.2), ("float32", "16bit"), leads, strict=True):
        places = [row + offset for row in range(len(names))]
        bars = axes.barh(places, [*map(float, lead)], 0.38, label=precision)
        axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel("times as fast as the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()

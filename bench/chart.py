"""Draws a run's ratios as a bar chart: python bench/chart.py [RESULTS.json] [-o CHART.png]"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.transforms import blended_transform_factory

from report import Row

RESULTS = Path(__file__).parent / "results"
FASTER, SLOWER, GREY = "#2b7bba", "#d1603d", "#666666"


def draw(rows: list[Row], machine: str) -> Figure:
    rows = sorted(rows, key=lambda row: row.ratio)
    ratios = [row.ratio for row in rows]
    figure = Figure(figsize=(10, 1.2 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    # On a log axis, bars that start at 1 give "twice as fast" and "half as fast" one length.
    axes.set_xscale("log")
    colours = [FASTER if ratio >= 1 else SLOWER for ratio in ratios]
    axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], 0.62, left=1, color=colours)

    margin = blended_transform_factory(axes.transAxes, axes.transData)
    for y, row in enumerate(rows):
        axes.text(-0.01, y, row.workload, transform=margin, ha="right", va="bottom", size=9.5)
        peer = f"against {row.peer}"
        axes.text(-0.01, y - 0.05, peer, transform=margin, ha="right", va="top", size=8, c=GREY)
        label = f"{row.ratio:.{2 if row.ratio < 2 else 1}f}x"
        axes.text(max(row.ratio, 1) * 1.03, y, label, va="center", size=9.5)

    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set(xlim=(min(1, ratios[0]) * 0.95, max(2, ratios[-1]) * 1.4), yticks=[])
    axes.set_ylim(-0.6, len(rows) - 0.4)
    axes.minorticks_off()
    axes.axvline(1, color=GREY, linewidth=0.8)
    axes.grid(axis="x", color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.set_title("fastload's speed over its peer's (ratio of medians)", loc="left", weight="bold")
    axes.set_xlabel(machine, size=8, color=GREY)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, help="default: the newest run")
    parser.add_argument("-o", "--output", type=Path, help="default: beside the results")
    parser.add_argument("--all", action="store_true", help="also rows that have no target")
    args = parser.parse_args()
    path = args.results or max(RESULTS.glob("2*.json"), default=None)
    if path is None:
        parser.error("no results yet: run `make bench`")
    results = json.loads(path.read_text())
    rows = [Row(**row) for row in results["rows"] if args.all or row["target"]]
    if not rows:
        parser.error(f"{path} has no row to draw; try --all")
    output = args.output or path.with_suffix(".png")
    draw(rows, results["machine"]).savefig(output, dpi=130, bbox_inches="tight", pad_inches=0.2)
    print(output)


if __name__ == "__main__":
    main()

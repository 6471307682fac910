"""One SVG for each group of cases: every library's time, in its best variant, over rondo's, by size."""

import math
from pathlib import Path

from cases import GROUPS
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from ratios import Outcome
from tables import format_size

PEERS = ["Open MPI 4", "Open MPI 5", "UCC", "MPICH", "Intel MPI", "Gloo"]


def draw(axes: Axes, outcome: Outcome) -> None:
    sizes = list(outcome.ratios)
    labels = [format_size(size).replace(" ", "\n") for size in sizes]
    axes.plot(labels, [1] * len(sizes), color="black", linewidth=2, marker="o", markersize=3, label="rondo")
    for peer in (each for each in PEERS if each in outcome.libraries):
        variants = [each for each in outcome.libraries if each.startswith(peer)]
        ratios = [min(outcome.times[each, size] for each in variants) / outcome.times["rondo", size] for size in sizes]
        axes.plot(
            labels, ratios, color=f"C{PEERS.index(peer)}", marker="osD^vPX"[PEERS.index(peer)], markersize=4, label=peer
        )
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(color="0.9")
    axes.set_title(f"{outcome.case.title}\n{outcome.distance}", fontsize="medium")


def write(outcomes: list[Outcome], folder: Path) -> None:
    """Each case is shown at the distance at which it has the most sizes."""
    for group in GROUPS:
        cases = dict.fromkeys(each.case for each in outcomes if each.case.group == group and each.ratios)
        if not cases:
            continue
        columns = 3 if len(cases) in (5, 6) else 2
        rows = math.ceil(len(cases) / columns)
        figure = Figure((10, 0.5 + 3 * rows), layout="constrained")
        for place, case in enumerate(cases, 1):
            fullest = max((each for each in outcomes if each.case == case), key=lambda each: len(each.ratios))
            draw(figure.add_subplot(rows, columns, place), fullest)
        lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
        figure.axes[columns - 1 if len(cases) > 1 else 0].legend(
            handles=list(lines.values()), loc=(1.03, 0), fontsize="small"
        )
        figure.supylabel("time over rondo's (higher is slower)", fontsize="medium")
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rondo"}):
            figure.savefig(folder / f"{group}.svg", metadata={"Date": None, "Creator": None})

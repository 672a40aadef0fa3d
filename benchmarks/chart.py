"""Draws each cell's ratio to its best peer."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.results import Cell


def draw(path: Path, cells: Sequence[Cell], labels: dict[str, str]) -> None:
    figure = Figure((7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    kernels = list(dict.fromkeys(cell.kernel for cell in cells))
    for row, kernel in enumerate(kernels):
        ratios = [c.ratio_to_best for c in cells if c.kernel == kernel and c.ratio_to_best]
        axes.barh(row, (mean := geometric_mean(ratios)) - 1, 0.7, left=1, color="#9db8e8")
        axes.plot(ratios, [row] * len(ratios), ".", color="#102a6e", markersize=4)
        axes.text(1.01, row, f"{mean:.1f}x", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5x", "1x", "2x", "4x", "8x"])
    axes.minorticks_off()
    axes.set_yticks(range(len(kernels)), [labels[kernel] for kernel in kernels])
    axes.invert_yaxis()
    axes.set_xlabel("Speed over the best peer (dots: inputs; bars: geometric mean)")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None})

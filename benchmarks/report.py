"""The printed table, its summary, and the same in JSON."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from benchmarks.bandwidth import LARGE_BYTES
from benchmarks.inputs import HELD_OUT
from benchmarks.kernels import RIVALS
from benchmarks.libraries import OURS
from benchmarks.results import Cell

WORST_CELLS = 10

ROW = "{:<12} {:<14} {:>10}  {:<10} {:>9} {:>8} {:>9}"
HEADER = ROW.format("kernel", "input", "ours (ms)", "best peer", "(ms)", "vs best", "vs SciPy")
MEAN_ROW = "{:<12} {:>5} {:>8} {:>7} {:>9} {:>9} {:>10}"


def milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e3:.4f}"


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def row(cell: Cell) -> str:
    columns = ROW.format(
        cell.kernel,
        cell.input,
        "FAILED" if OURS in cell.failures else milliseconds(cell.seconds(OURS)),
        cell.best_peer or "-",
        milliseconds(cell.seconds(cell.best_peer)),
        ratio(cell.ratio_to_best),
        ratio(cell.ratio_to_scipy),
    )
    return f"{columns} *" if cell.disturbed else columns


def summary(cells: Sequence[Cell], bandwidth: float) -> Iterator[str]:
    compared = [cell for cell in cells if cell.ratio_to_best]
    if compared:
        yield from ("", "Geometric means (above 1, Sparsum is faster)", *means(compared, bandwidth))
        yield f"Bandwidth is the share of {bandwidth / 1e9:.1f} GB/s, in cells too large to cache"
        worst = sorted(compared, key=lambda cell: cell.ratio_to_best)[:WORST_CELLS]
        yield from ("", "Worst cells", HEADER, *map(row, worst))
    if to_scipy := [cell.ratio_to_scipy for cell in cells if cell.ratio_to_scipy]:
        slower = sum(value < 1 for value in to_scipy)
        yield from ("", f"Slower than SciPy in {slower} of {len(to_scipy)} cells")
    if disturbed := sum(cell.disturbed for cell in cells):
        yield from ("", f"* Threads waited for a core in {disturbed} cells; run those again")
    if failed := list(failures(cells)):
        yield from ("", "Failures (left out of the ratios)", *failed)


def means(cells: Sequence[Cell], bandwidth: float) -> Iterator[str]:
    yield MEAN_ROW.format(
        "kernel", "cells", "vs best", "worst", "held out", "vs SciPy", "bandwidth"
    )
    for kernel in dict.fromkeys(cell.kernel for cell in cells):
        yield mean_row(kernel, [cell for cell in cells if cell.kernel == kernel], bandwidth)
    if untuned := [cell for cell in cells if cell.kernel not in RIVALS]:
        yield mean_row("all untuned", untuned, bandwidth)


def mean_row(label: str, cells: Sequence[Cell], bandwidth: float) -> str:
    large = (cell for cell in cells if cell.least_bytes > LARGE_BYTES)
    figures = (
        mean(cell.ratio_to_best for cell in cells),
        min(cell.ratio_to_best for cell in cells),
        mean(cell.ratio_to_best for cell in cells if cell.input in HELD_OUT),
        mean(cell.ratio_to_scipy for cell in cells),
        mean(cell.least_bytes / cell.seconds(OURS) / bandwidth for cell in large),
    )
    return MEAN_ROW.format(label, len(cells), *map(ratio, figures))


def mean(ratios: Iterable[float | None]) -> float | None:
    known = [value for value in ratios if value]
    return geometric_mean(known) if known else None


def failures(cells: Sequence[Cell]) -> Iterator[str]:
    for cell in cells:
        for library, failure in cell.failures.items():
            yield f"{library}, {cell.kernel} on {cell.input}: {failure}"


def write_json(path: Path, setup: dict[str, object], cells: Sequence[Cell]) -> None:
    derived = ("best_peer", "ratio_to_best", "ratio_to_scipy", "disturbed")
    records = [asdict(cell) | {name: getattr(cell, name) for name in derived} for cell in cells]
    path.write_text(json.dumps(setup | {"cells": records}, indent=1) + "\n")

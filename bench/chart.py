"""Draws each workload's speed-up over NumPy, for lazyjit and its peers."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from bench.measure import Measurement

# A mark stands for the best of its engines: label, engines, marker, colour.
MARKS = [
    ("lazyjit", ["lazyjit"], "o", "#d55e00"),
    ("jax.jit", ["jax"], "s", "#0072b2"),
    ("torch.compile", ["torch"], "^", "#009e73"),
    ("numba.njit", ["njit", "njit-par"], "D", "#cc79a7"),
    ("numexpr", ["numexpr"], "x", "#666666"),
]


def draw(rows: list[Measurement], machine: str, path: Path) -> None:
    rows = sorted(rows, key=lambda row: row.speedup("lazyjit"))
    figure = Figure(figsize=(8, 1.6 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for label, engines, marker, colour in MARKS:
        ran = {y: [e for e in engines if e in row.seconds] for y, row in enumerate(rows)}
        points = {y: rows[y].speedup(*names) for y, names in ran.items() if names}
        if points:
            mean = geometric_mean(points.get(y, 1) for y in ran)
            size, layer = (48, 3) if label == "lazyjit" else (20, 2)
            label = f"{label} {mean:.1f}\N{MULTIPLICATION SIGN}"
            axes.scatter(
                points.values(),
                points.keys(),
                size,
                colour,
                marker=marker,
                label=label,
                zorder=layer,
            )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:.4g}\N{MULTIPLICATION SIGN}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(rows)), [row.name for row in rows], fontsize=9)
    axes.set_ylim(-0.7, len(rows) - 0.3)
    axes.set_xlabel(f"Speed-up over NumPy (no mark: the peer has no result)\n{machine}", fontsize=9)
    axes.grid(color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        loc="outside upper center",
        ncols=len(MARKS),
        frameon=False,
        fontsize=9,
        title="Geometric means",
        columnspacing=1,
        handletextpad=0.1,
    )
    # The same figures then give the same file.
    with mpl.rc_context({"svg.hashsalt": "lazyjit"}):
        figure.savefig(path, metadata={"Date": None})

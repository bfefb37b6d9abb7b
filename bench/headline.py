"""One table of whole-array code, loops, library calls and a script run once, from their suites."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean, median

from bench.engines import PEERS
from bench.measure import Measurement
from bench.report import Row, ratio, table
from lazyjit.quantities import duration

SUITES = ("everyday", "textbook", "libraries", "start")
_HEADER = ("code", "programs", "over NumPy", "the least", "over the best peer", "first call")


def _line(name: str, rows: Sequence[Measurement]) -> list[object]:
    speedups = [row.speedup("lazyjit") for row in rows]
    peers = {engine for row in rows for engine in (*row.seconds, *row.faults)} & PEERS.keys()
    leads = (row.speedup("lazyjit") / row.speedup("numpy", *peers) for row in rows)
    lead = ratio(geometric_mean(leads)) if peers else "-"
    first_call = duration(median(row.first_call["lazyjit"] for row in rows))
    return [
        name,
        len(rows),
        ratio(geometric_mean(speedups)),
        ratio(min(speedups)),
        lead,
        first_call,
    ]


def _loop(row: Row) -> Measurement:
    seconds = {engine: row[engine] for engine in ("numpy", "lazyjit", "njit")}
    return Measurement(row["name"], row["kind"], seconds, {"lazyjit": row["first call"]})


def _scripts(rows: Sequence[Row]) -> Iterator[list[object]]:
    for row in rows:
        if "numpy" in row:
            speedup = ratio(row["numpy"] / row["seconds"])
            yield [f"A script run once: {row['name']}", 1, speedup, "", "-", ""]


def markdown(rows: Mapping[str, Sequence[Row]]) -> str:
    """From the rows of each of the suites."""
    lines = [
        _line("Whole arrays", [Measurement(**row) for row in rows["everyday"]]),
        _line("Loops over elements and rows", list(map(_loop, rows["textbook"]))),
        _line("Calls into SciPy and scikit-learn", [Measurement(**x) for x in rows["libraries"]]),
        *_scripts(rows["start"]),
    ]
    caption = "Speed-ups once warm are geometric means, and first calls are medians."
    return f"## headline\n\n{table(caption, _HEADER, lines)}"

"""Record every thread's events over a block, and sum them up in tables."""

from __future__ import annotations

import json
import linecache
import os
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from lazyjit import events
from lazyjit.profiler import chrome
from lazyjit.profiler.table import Table
from lazyjit.profiler.timeline import Span, StepSpan, outside_kernels, phases, spans
from lazyjit.quantities import duration, size

MOST_EVENTS = 1_000_000  # a few hundred megabytes, and more than a trace viewer opens


class PhaseRow(NamedTuple):
    phase: str
    seconds: float
    share: float


class KernelRow(NamedTuple):
    name: str
    launches: int
    seconds: float
    bytes_moved: int
    gb_per_second: float


class LineRow(NamedTuple):
    filename: str
    line: int
    seconds: float
    source: str


class OperationRow(NamedTuple):
    op_name: str
    kernel_sequence: tuple[str, ...]
    occurrence_count: int
    avg_op_launch_delay: float  # microseconds, as in HolisticTraceAnalysis
    avg_runtime_delay: float


class _Occurrence(NamedTuple):
    kernels: list[str]
    launch_delay: int
    runtime_delay: int


class Profile:
    """What ran in a `profile()` block. Print it, or ask for one table."""

    def __init__(self) -> None:
        self._heard: dict[threading.Thread, list[events.Event]] = defaultdict(list)
        self._count = 0
        self._analysed: tuple[int, dict[threading.Thread, list[Span]]] = 0, {}

    def _listen(self, event: events.Event) -> None:
        self._count += 1
        if self._count <= MOST_EVENTS:
            self._heard[threading.current_thread()].append(event)

    def _threads(self) -> dict[threading.Thread, list[Span]]:
        if (count := self._count) != self._analysed[0]:
            heard = self._heard.copy()
            self._analysed = count, {thread: spans(own.copy()) for thread, own in heard.items()}
        return self._analysed[1]

    def _spans(self) -> Iterator[Span]:
        return (span for thread in self._threads().values() for span in thread)

    def _steps(self) -> Iterator[StepSpan]:
        return (span for span in self._spans() if isinstance(span, StepSpan))

    def by_phase(self) -> Table[PhaseRow]:
        """The split among tracing, compiling, kernels, fallbacks and the rest, over all threads."""
        times = phases(self._spans())
        total = times.total() or 1
        return Table(
            (PhaseRow(phase, time / 1e9, time / total) for phase, time in times.most_common()),
            {
                "<Phase": lambda row: row.phase,
                "Time": lambda row: duration(row.seconds),
                "Share": lambda row: f"{row.share:.1%}",
            },
        )

    def by_kernel(self) -> Table[KernelRow]:
        """Each kernel and library call, the slowest first."""
        groups = defaultdict(list)
        for step in self._steps():
            groups[step.name].append(step)
        rows = []
        for name, steps in groups.items():
            time = sum(step.end - step.start for step in steps)
            moved = sum(step.summary.traffic for step in steps)
            rows.append(KernelRow(name, len(steps), time / 1e9, moved, moved / max(time, 1)))
        return Table(
            sorted(rows, key=lambda row: -row.seconds),
            {
                "<Kernel": lambda row: row.name,
                "Launches": lambda row: f"{row.launches:,}",
                "Time": lambda row: duration(row.seconds),
                "Mean": lambda row: duration(row.seconds / row.launches),
                "Moved": lambda row: size(row.bytes_moved),
                "GB/s": lambda row: f"{row.gb_per_second:.1f}",
            },
        )

    def by_line(self) -> Table[LineRow]:
        """Time in kernels, fallbacks and foreign calls. A kernel's is shared by estimated cost."""
        times: dict[tuple[str, int], float] = defaultdict(float)
        for step in self._steps():
            for site, share in step.summary.shares:
                times[site[1:]] += step.own * share
        for call, time in outside_kernels(self._spans()).items():
            times[call[1:]] += time
        rows = (
            LineRow(*line, time / 1e9, linecache.getline(*line).strip())
            for line, time in times.items()
        )
        return Table(
            sorted(rows, key=lambda row: -row.seconds),
            {
                "<Line": lambda row: events.place(events.Site("", row.filename, row.line)),
                "Time": lambda row: duration(row.seconds),
                "<Source": lambda row: row.source,
            },
        )

    def op_kernels_and_delay(self, op_name_pattern: str = "") -> Table[OperationRow]:
        """Each operation whose name contains the pattern: its kernels, count and mean delays.

        The delays, in microseconds, are from the operation to its first launch, and from that
        launch to the kernel's start.
        """
        found: dict[str, dict[tuple[int, int], _Occurrence]] = defaultdict(dict)
        for step in self._steps():
            for (site, _), issued in zip(step.summary.shares, step.issued, strict=True):
                if op_name_pattern in site.operation:
                    first = _Occurrence([], step.launched - issued, step.start - step.launched)
                    occurrence = found[site.operation].setdefault((step.graph, id(site)), first)
                    occurrence.kernels.append(step.name)
        rows = (
            OperationRow(
                name,
                tuple(dict.fromkeys(k for each in occurrences.values() for k in each.kernels)),
                len(occurrences),
                fmean(each.launch_delay for each in occurrences.values()) / 1e3,
                fmean(each.runtime_delay for each in occurrences.values()) / 1e3,
            )
            for name, occurrences in found.items()
        )
        return Table(
            sorted(rows, key=lambda row: -row.occurrence_count),
            {
                "<Operation": lambda row: row.op_name,
                "Count": lambda row: f"{row.occurrence_count:,}",
                "To launch": lambda row: duration(row.avg_op_launch_delay / 1e6),
                "To start": lambda row: duration(row.avg_runtime_delay / 1e6),
                "<Kernels": lambda row: " -> ".join(row.kernel_sequence),
            },
        )

    def export_chrome_trace(self, path: str | os.PathLike[str], hta: bool = False) -> None:
        """Write a trace for Perfetto, or with `hta` for HolisticTraceAnalysis too."""
        threads = [(thread.name, found) for thread, found in self._threads().items()]
        Path(path).write_text(json.dumps(chrome.trace(threads, hta)))

    def table(self) -> str:
        """The tables by phase, by kernel and by line."""
        return "\n\n".join(map(repr, self._tables()))

    __repr__ = table

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self._tables())

    def _tables(self) -> list[Table[PhaseRow] | Table[KernelRow] | Table[LineRow]]:
        return list(filter(None, [self.by_phase(), self.by_kernel(), self.by_line()]))


@contextmanager
def profile() -> Iterator[Profile]:
    """Time everything that lazyjit does in the block, on all threads."""
    recording = Profile()
    with events.listening(recording._listen):
        yield recording
    if recording._count > MOST_EVENTS:
        message = f"the profile holds only the first {MOST_EVENTS:,} of {recording._count:,} events"
        warnings.warn(message, stacklevel=3)

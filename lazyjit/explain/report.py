"""An explanation's contents, and how it looks in a terminal and in a notebook."""

from __future__ import annotations

import html
import linecache
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lazyjit.events import Site, place
from lazyjit.explain.listings import GRAPH_FORMATS, listing
from lazyjit.ir.dump import printable
from lazyjit.ir.loops import Kernel
from lazyjit.quantities import counted, duration, size
from lazyjit.runtime.records import Executed

_LIBRARY_CALLS = "Library calls (not fused: as fast as without lazyjit)"
_WIDTH = 100
_MOST_ITEMS = 20  # of a section; the attributes hold them all


@dataclass(frozen=True)
class Finding:
    """Something that happened `count` times at a line."""

    site: Site | None
    reason: str
    remedy: str = ""
    count: int = 1
    seconds: float = 0  # in all, for a fallback or a foreign call


@dataclass
class KernelReport:
    """A kernel or a library call, over all its launches from the same lines."""

    name: str
    operations: tuple[Site, ...]
    backend: str
    kernel: Kernel | None = field(repr=False)
    launches: int = 0
    bytes_moved: int = 0
    seconds: float = 0

    def listing(self, stage: str = "loops") -> str:
        """Its code: "loops"; "llvm" or "assembly" on the CPU; "cuda" or "ptx" on CUDA."""
        if self.kernel is None:
            raise ValueError(f"{self.name} is not generated code")
        return listing(self.kernel, self.backend, stage)


class _Row(NamedTuple):
    depth: int
    text: str
    code: str = ""


@dataclass(repr=False)
class Explanation:
    """What one call did. Print it, or read its parts."""

    result: Any
    function: Site
    mode: str  # traced, replayed or eager
    seconds: float
    phases: dict[str, float]  # seconds in each of the profiler's phases
    kernels: list[KernelReport]
    fallbacks: list[Finding]
    foreign_calls: list[Finding]
    syncs: list[Finding]  # those before the return: the graph breaks
    refusals: list[Finding]
    compiles: list[Finding]
    replay_obstacles: list[Finding]
    loops: list[Finding]
    retraces: list[Finding]
    _graphs: list[Executed]

    @property
    def replayable(self) -> bool:
        return self.mode != "eager" and not self.replay_obstacles

    def dump_ir(self, format: str = "text") -> str:
        """The call's graphs as "text" or "dot", or its kernels in a format of `listing`."""
        if format in GRAPH_FORMATS:
            dumps = [GRAPH_FORMATS[format](run.graph, run.sites) for run in self._graphs]
        else:
            dumps = [report.listing(format) for report in self.kernels if report.kernel]
        return "\n\n".join(dict.fromkeys(dumps))

    def __repr__(self) -> str:
        lines: list[str] = []
        for depth, text, code in self._rows():
            indent = "  " * depth
            lines += [""] * (depth == 0 and bool(lines))
            lines += textwrap.wrap(
                printable(f"{text}  {code}"),
                _WIDTH,
                initial_indent=indent,
                subsequent_indent=indent + "  ",
                break_on_hyphens=False,
                break_long_words=False,
            )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        blocks = []
        for depth, text, code in self._rows():
            style = f"margin-left:{1.5 * depth}em" if depth else "font-weight:bold;margin-top:.6em"
            source = f" <code>{html.escape(code)}</code>" if code else ""
            blocks.append(f'<div style="{style}">{html.escape(text)}{source}</div>')
        return f"<div>{''.join(blocks)}</div>"

    def _rows(self) -> Iterator[_Row]:
        how = "left to NumPy" if self.mode == "eager" else self.mode
        yield _Row(
            0, f"{self.function[0]} at {place(self.function)}: {how}, {duration(self.seconds)}"
        )
        generated = [report for report in self.kernels if report.kernel]
        libraries = [report for report in self.kernels if not report.kernel]
        counts = {
            "graph": len(self._graphs),
            "kernel": len(generated),
            **({"library call": len(libraries)} if libraries else {}),
            "fallback": sum(finding.count for finding in self.fallbacks),
            "graph break": sum(finding.count for finding in self.syncs),
        }
        if self.mode != "eager" or self._graphs:
            yield _Row(1, ", ".join(counted(count, noun) for noun, count in counts.items()))
            times = (f"{phase} {duration(seconds)}" for phase, seconds in self.phases.items())
            yield _Row(1, ", ".join(times))
        for title, reports in (("Kernels", generated), (_LIBRARY_CALLS, libraries)):
            slowest = sorted(reports, key=lambda report: -report.seconds)
            shown = reports if len(reports) <= _MOST_ITEMS else slowest
            yield from _section(title, [list(_kernel_rows(report)) for report in shown])
        without_replay = "NumPy runs it" if self.mode == "eager" else "every call traces the body"
        for title, findings in (
            ("Loops", self.loops),
            ("Not fused", self.refusals),
            ("Fallbacks", self.fallbacks),
            ("Foreign calls (not traced: as fast as without lazyjit)", self.foreign_calls),
            ("Graph breaks", self.syncs),
            ("Traced again", self.retraces),
            ("Compiles", self.compiles),
            (f"Replay: no, {without_replay}", self.replay_obstacles),
        ):
            yield from _section(title, _finding_rows(findings))
        if self.replayable:
            which = "this call skipped" if self.mode == "replayed" else "a call like this will skip"
            yield _Row(0, f"Replay: yes, {which} the function's body")


def _section(title: str, items: list[list[_Row]]) -> Iterator[_Row]:
    if items:
        yield _Row(0, title)
    for rows in items[:_MOST_ITEMS]:
        yield from rows
    if len(items) > _MOST_ITEMS:
        yield _Row(1, f"and {len(items) - _MOST_ITEMS:,} more")


def _line_row(depth: int, site: Site) -> _Row:
    return _Row(depth, place(site), linecache.getline(site[1], site[2]).strip())


def _kernel_rows(report: KernelReport) -> Iterator[_Row]:
    facts = [counted(report.launches, "launch"), duration(report.seconds)]
    facts += [f"{size(report.bytes_moved)} moved"] * bool(report.bytes_moved)
    yield _Row(1, f"{report.name}: {', '.join(facts)}")
    by_line: dict[Site, Counter[str]] = {}
    for operation, filename, line in report.operations:
        by_line.setdefault(Site("", filename, line), Counter())[operation] += 1
    for site, names in by_line.items():
        yield _line_row(2, site)
        yield _Row(3, ", ".join(name + f" x{n}" * (n > 1) for name, n in names.items()))


def _finding_rows(findings: list[Finding]) -> list[list[_Row]]:
    items = []
    remedies = {""}
    lines = [finding.site[1:] if finding.site else None for finding in findings]
    for finding, line, previous in zip(findings, lines, [None, *lines], strict=False):
        rows = [_line_row(1, finding.site)] if finding.site and line != previous else []
        depth = 2 if finding.site else 1
        facts = [f"{finding.count:,} times"] * (finding.count > 1)
        facts += [duration(finding.seconds)] * (finding.seconds > 0)
        rows.append(_Row(depth, finding.reason + f" ({', '.join(facts)})" * bool(facts)))
        if finding.remedy not in remedies:
            remedies.add(finding.remedy)
            rows.append(_Row(depth, f"Remedy: {finding.remedy}"))
        items.append(rows)
    return items

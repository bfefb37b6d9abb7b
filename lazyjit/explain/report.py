"""An explanation's contents, and how it looks in a terminal and in a notebook."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lazyjit.events import Site, place
from lazyjit.explain.listings import GRAPH_FORMATS
from lazyjit.explain.parts import Finding, KernelReport
from lazyjit.explain.rows import Row, finding_section, kernel_section, line_row
from lazyjit.explain.verdicts import Verdict
from lazyjit.ir.dump import printable
from lazyjit.quantities import counted, duration
from lazyjit.runtime.records import Executed

_WIDTH = 100
_BEFORE_A_UNIT, _JOINER = re.compile(r"(?<=\d) (?=[num]?s\b)"), "\0"  # where no line may break
_PACES = {
    "faster": "Likely faster than NumPy",
    "slower": "Likely slower than NumPy",
    "about the same": "About as fast as NumPy",
}


@dataclass(repr=False)
class Explanation:
    """What one call did. Print it, or read its parts."""

    result: Any
    function: Site
    mode: str  # traced, replayed or eager
    seconds: float
    phases: dict[str, float]  # seconds in each of the profiler's phases
    verdict: Verdict
    largest_cost: Finding | None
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
    _has_built: bool  # whether it compiled a kernel, or loaded one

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
            indent, line = "  " * depth, printable(f"{text}  {code}".rstrip())
            lines += [""] * (depth == 0 and bool(lines))
            if code:  # its start is enough to know it by
                line = indent + line
                lines.append(line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "...")
                continue
            wrapped = textwrap.wrap(
                _BEFORE_A_UNIT.sub(_JOINER, line),
                _WIDTH if depth else len(line),
                initial_indent=indent,
                subsequent_indent=indent + "  ",
                break_on_hyphens=False,
                break_long_words=False,
            )
            lines += (part.replace(_JOINER, " ") for part in wrapped)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        blocks = []
        for depth, text, code in self._rows():
            style = f"margin-left:{1.5 * depth}em" if depth else "font-weight:bold;margin-top:.6em"
            source = f" <code>{html.escape(code)}</code>" if code else ""
            blocks.append(f'<div style="{style}">{html.escape(text)}{source}</div>')
        return f"<div>{''.join(blocks)}</div>"

    def _summary(self) -> Iterator[Row]:
        how = self.mode
        if self.mode == "eager":
            how = "partly left to NumPy" if self._graphs else "left to NumPy"
        yield Row(
            0, f"{self.function[0]} at {place(self.function)}: {how}, {duration(self.seconds)}"
        )
        is_first = self.mode == "traced" and (self.replayable or self._has_built)
        when = " from the next call on" * is_first
        yield Row(1, f"{_PACES[self.verdict.pace]}{when}: {self.verdict.reason}")
        if cost := self.largest_cost:
            inside = f" (in {place(cost.inside)})" * bool(cost.inside)
            yield Row(1, f"Largest cost: {cost.reason}{inside}, {duration(cost.seconds)}")
            if cost.site:
                yield line_row(2, cost.site)
        generated = sum(report.kernel is not None for report in self.kernels)
        libraries = len(self.kernels) - generated
        counts = {
            "graph": len(self._graphs),
            "kernel": generated,
            **({"library call": libraries} if libraries else {}),
            "fallback": sum(finding.count for finding in self.fallbacks),
            "graph break": sum(finding.count for finding in self.syncs),
        }
        if self.mode != "eager" or self._graphs:
            yield Row(1, ", ".join(counted(count, noun) for noun, count in counts.items()))
            yield Row(1, ", ".join(f"{phase} {duration(x)}" for phase, x in self.phases.items()))

    def _rows(self) -> Iterator[Row]:
        yield from self._summary()
        yield from kernel_section("Kernels", [x for x in self.kernels if x.kernel])
        libraries = [report for report in self.kernels if not report.kernel]
        yield from kernel_section(
            "Library calls (not fused: as fast as without lazyjit)", libraries
        )
        # A fallback breaks the graph, which goes without saying.
        lines = {finding.line for finding in self.fallbacks if finding.site}
        breaks = [finding for finding in self.syncs if finding.line not in lines]
        without_replay = "every call traces the body"
        if self.mode == "eager":
            without_replay = "every call runs the body" if self._graphs else "NumPy runs it"
        is_planned = "compiling" in self.phases
        remedies: set[str] = set()
        for title, findings in (
            ("Loops", self.loops),
            ("Fallbacks", self.fallbacks),
            ("Foreign calls (not traced: as fast as without lazyjit)", self.foreign_calls),
            ("Graph breaks", breaks),
            ("Not fused", self.refusals),
            ("Traced again", self.retraces),
            (
                "Compiles" if self._has_built else "New plans" if is_planned else "Earlier calls",
                self.compiles,
            ),
            (f"Replay: no, {without_replay}", self.replay_obstacles),
        ):
            yield from finding_section(title, findings, remedies)
        if self.replayable:
            which = "this call skipped" if self.mode == "replayed" else "a call like this will skip"
            yield Row(0, f"Replay: yes, {which} the function's body")

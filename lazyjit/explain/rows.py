"""Lay out the sections of an explanation as short lists of rows, the dearest items first."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lazyjit.events import Site, place
from lazyjit.explain.parts import Finding, KernelReport
from lazyjit.quantities import counted, duration, size

# The attributes hold them all.
_MOST_ITEMS, _MOST_LINES, _MOST_OPERATIONS = 3, 6, 8


class Row(NamedTuple):
    depth: int
    text: str
    code: str = ""


def line_row(depth: int, site: Site) -> Row:
    return Row(depth, place(site), linecache.getline(site[1], site[2]).strip())


def _rest(count: int, seconds: float) -> Iterator[Row]:
    if count > 0:
        yield Row(1, f"and {count:,} more" + f", {duration(seconds)}" * (seconds > 0))


def kernel_section(title: str, reports: Sequence[KernelReport]) -> Iterator[Row]:
    if len(reports) > _MOST_ITEMS:
        reports = sorted(reports, key=lambda report: -report.seconds)
    if reports:
        yield Row(0, title)
    for report in reports[:_MOST_ITEMS]:
        facts = [counted(report.launches, "launch"), duration(report.seconds)]
        facts += [f"{size(report.bytes_moved)} moved"] * bool(report.bytes_moved)
        yield Row(1, f"{report.name}: {', '.join(facts)}")
        yield from _operation_rows(report.operations, _MOST_LINES // min(len(reports), _MOST_ITEMS))
    rest = reports[_MOST_ITEMS:]
    yield from _rest(len(rest), sum(report.seconds for report in rest))


def _operation_rows(operations: Sequence[Site], most: int) -> Iterator[Row]:
    """The lines that have the most operations, in their order."""
    by_line: dict[Site, Counter[str]] = {}
    for operation, filename, line in operations:
        by_line.setdefault(Site("", filename, line), Counter())[operation] += 1
    busiest = sorted(by_line, key=lambda site: -by_line[site].total())[:most]
    for site in filter(busiest.__contains__, by_line):
        words = [name + f" x{n}" * (n > 1) for name, n in by_line[site].items()]
        yield line_row(2, site)
        yield Row(
            3, ", ".join(words[:_MOST_OPERATIONS] + ["..."] * (len(words) > _MOST_OPERATIONS))
        )
    if len(by_line) > len(busiest):
        yield Row(2, f"and {counted(len(by_line) - len(busiest), 'more line')}")


def described(finding: Finding) -> str:
    facts = [f"in {place(finding.inside)}"] * bool(finding.inside)
    facts += [f"{finding.count:,} times"] * (finding.count > 1)
    facts += [duration(finding.seconds)] * (finding.seconds > 0)
    return finding.reason + f" ({', '.join(facts)})" * bool(facts)


def finding_section(title: str, findings: Sequence[Finding], remedies: set[str]) -> Iterator[Row]:
    """`remedies` are those that have been shown already, which are not shown again."""
    if len(findings) > _MOST_ITEMS:
        findings = sorted(findings, key=lambda finding: (-finding.seconds, -finding.count))
    if findings:
        yield Row(0, title)
    previous = None
    for finding in findings[:_MOST_ITEMS]:
        line = finding.site[1:] if finding.site else None
        if finding.site and line != previous:
            yield line_row(1, finding.site)
        previous, depth = line, 2 if finding.site else 1
        yield Row(depth, described(finding))
        if finding.remedy and finding.remedy not in remedies:
            remedies.add(finding.remedy)
            yield Row(depth, f"Remedy: {finding.remedy}")
    rest = findings[_MOST_ITEMS:]
    yield from _rest(len(rest), sum(finding.seconds for finding in rest))

"""Turn one thread's events into spans of time, each with the part that is its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lazyjit import events
from lazyjit.events import Event, Site
from lazyjit.runtime.attribution import Summary, executions
from lazyjit.runtime.records import Planned, last_site

_CALL_PHASES = {"traced": "tracing", "replayed": "replaying", "eager": "eager calls"}


@dataclass(slots=True)
class Span:
    phase: str
    name: str
    site: Site | None
    start: int
    end: int
    own: int = field(init=False)  # nanoseconds outside the spans that it holds


@dataclass(slots=True)
class StepSpan(Span):
    summary: Summary
    launched: int
    issued: tuple[int, ...]  # when each operation of the summary was called
    graph: int  # the start of its graph's run, which identifies that


def spans(heard: list[Event]) -> list[Span]:
    """In order of start, the outer before the inner."""
    found = sorted([*_host_spans(heard), *_graph_spans(heard)], key=lambda s: (s.start, -s.end))
    holders: list[Span] = []
    for span in found:
        while holders and holders[-1].end < span.end:
            holders.pop()
        span.own = span.end - span.start
        if holders:
            holders[-1].own -= span.own
        holders.append(span)
    return found


def phases(found: Iterable[Span]) -> Counter[str]:
    """The nanoseconds in each phase. The main four are always there."""
    times = Counter(dict.fromkeys(("tracing", "compiling", "kernels", "fallbacks"), 0))
    for span in found:
        times[span.phase] += span.own
    return times


def is_outside_kernels(span: Span) -> bool:
    """Whether it is a fallback or a foreign call."""
    return span.phase in ("fallbacks", "foreign calls") and type(span) is Span


def outside_kernels(found: Iterable[Span]) -> Counter[Site]:
    """The nanoseconds of each fallback and foreign call."""
    times: Counter[Site] = Counter()
    for span in found:
        if span.site and is_outside_kernels(span):
            times[span.site] += span.own
    return times


def _host_spans(heard: list[Event]) -> Iterator[Span]:
    fallbacks = {event.site for event in heard if isinstance(event, events.Fallback)}
    for event in heard:
        match event:
            case events.Called(site, mode, start, end):
                yield Span(_CALL_PHASES[mode], site[0], site, start, end)
            case events.Fallback(site, _, start, end):
                yield Span("fallbacks", f"numpy::{site[0]}", site, start, end)
            case events.ForeignCall(site, start, end) if site in fallbacks:
                yield Span("fallbacks", f"numpy::{site[0]}", site, start, end)
            case events.ForeignCall(site, start, end):
                yield Span("foreign calls", site[0], site, start, end)
            case Planned(sites, _, start, end):
                yield Span("compiling", "compile graph", last_site(sites), start, end)
            case events.KernelBuilt(digest, source, start, end):
                verb = "compile" if source == "compiled" else "load"
                yield Span("compiling", f"{verb} kernel {digest[:8]}", None, start, end)


def _graph_spans(heard: list[Event]) -> Iterator[Span]:
    recorded = {id(e.site): e.time for e in heard if isinstance(e, events.Recorded)}
    for run, steps in executions(heard):
        yield Span("launching", "run graph", last_site(run.sites), run.start, run.end)
        for summary, launched, start, end in steps:
            phase = "kernels" if summary.kernel else "library calls" if run.plan else "fallbacks"
            # A replay calls no operation, so its delays count from the start of the graph.
            issued = tuple(recorded.get(id(site), run.start) for site, _ in summary.shares)
            site = max(summary.shares, key=lambda share: share[1])[0] if summary.shares else None
            yield StepSpan(
                phase, summary.name, site, start, end, summary, launched, issued, run.start
            )
        for summary, *_ in steps if recorded else ():
            for site, _ in summary.shares:
                recorded.pop(id(site), None)

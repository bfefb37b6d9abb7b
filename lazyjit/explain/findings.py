"""Make one real call, and gather what its events say into an explanation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from threading import get_ident
from time import perf_counter_ns
from typing import TypeVar

from lazyjit import events
from lazyjit.events import Event, Site
from lazyjit.explain.report import Explanation, Finding, KernelReport
from lazyjit.profiler.timeline import outside_kernels, phases, spans
from lazyjit.quantities import counted, duration
from lazyjit.remedies import Remedy, remedy_for
from lazyjit.runtime import cache
from lazyjit.runtime.attribution import executions
from lazyjit.runtime.records import Executed, Planned, last_site

E = TypeVar("E", bound=Event)
_OF_BREAK, _OF_FALLBACK = Remedy.OTHER_BREAK.value, Remedy.OTHER_FALLBACK.value


def explain(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> Explanation:
    heard: list[Event] = []
    thread = get_ident()

    def listen(event: Event) -> None:
        if get_ident() == thread and not isinstance(event, events.Recorded):
            heard.append(event)

    def all_of(kind: type[E]) -> list[E]:
        return [event for event in heard if isinstance(event, kind)]

    with events.listening(listen):
        start = perf_counter_ns()
        result = function(*args, **kwargs)
        end = perf_counter_ns()
    # Called from inside another traced function, this one joins that call and ends none.
    name = getattr(function, "__qualname__", repr(function))
    call = [events.Called(Site(name, "", 0), "traced", start, end), *all_of(events.Called)][-1]
    graphs = all_of(Executed)
    timeline = spans(heard)
    outside = {site: time / 1e9 for site, time in outside_kernels(timeline).items()}
    fallbacks = [
        replace(finding, seconds=outside.pop(finding.site, 0)) if finding.site else finding
        for finding in _merged(_fallbacks(all_of(events.Fallback), graphs))
    ]
    foreign = [Finding(site, f"{site[0]}()", seconds=time) for site, time in outside.items()]
    # What a fallback causes on its line goes when the fallback does, and needs no other remedy.
    explained = {finding.site[1:] for finding in fallbacks if finding.site}

    def unless_explained(site: Site | None, remedy: str) -> str:
        return "" if site and site[1:] in explained else remedy

    syncs = (
        Finding(e.site, e.reason, unless_explained(e.site, remedy_for(e.reason, _OF_BREAK)))
        for e in all_of(events.Synced)
        if not e.final
    )
    obstacles = (
        Finding(e.site, e.reason, unless_explained(e.site, e.remedy))
        for e in (*all_of(events.GaveUp), *all_of(events.Unreplayable))
    )
    compiles = [*_compiles(all_of(Planned), all_of(events.KernelBuilt)), *_variants(graphs, heard)]
    return Explanation(
        result=result,
        function=call.site,
        mode=call.mode,
        seconds=(end - start) / 1e9,
        phases={phase: time / 1e9 for phase, time in phases(timeline).items() if time},
        kernels=_kernels(heard),
        fallbacks=fallbacks,
        foreign_calls=sorted(foreign, key=lambda finding: -finding.seconds),
        syncs=_merged(syncs),
        refusals=_merged(_refusals(graphs)),
        compiles=_merged(compiles),
        replay_obstacles=_merged(obstacles),
        loops=_merged(
            Finding(e.site, f"{e.mode}: {e.reason}" if e.reason else e.mode) for e in _loops(heard)
        ),
        retraces=_merged(Finding(None, e.reason) for e in all_of(events.Retraced)),
        _graphs=graphs,
    )


def _fallbacks(operations: list[events.Fallback], graphs: list[Executed]) -> Iterator[Finding]:
    for event in operations:
        name = event.site[0]
        reason = event.reason if name in event.reason else f"{name}: {event.reason}"
        yield Finding(event.site, reason, remedy_for(event.reason, _OF_FALLBACK))
    for run in graphs:
        if run.failure:
            yield Finding(last_site(run.sites), run.failure)


def _loops(heard: list[Event]) -> list[events.LoopRan]:
    """By line. A loop whose unrolling was given up is shown only as it then ran."""
    found = [event for event in heard if isinstance(event, events.LoopRan)]
    if any(isinstance(event, events.GaveUp) for event in heard):
        others = {event.site for event in found if event.mode != "unrolled"}
        is_plain = not any(isinstance(event, Executed) for event in heard)
        found = [e for e in found if e.mode != "unrolled" or not (is_plain or e.site in others)]
    return sorted(found, key=lambda event: event.site[1:])


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    return [replace(finding, count=count) for finding, count in Counter(findings).items()]


def _kernels(heard: list[Event]) -> list[KernelReport]:
    reports: dict[object, KernelReport] = {}
    for run, steps in executions(heard):
        for summary, _, start, end in steps:
            operations = tuple(site for site, _ in summary.shares)
            report = reports.setdefault(
                (summary.name, operations),
                KernelReport(summary.name, operations, run.backend, summary.kernel),
            )
            report.launches += 1
            report.bytes_moved += summary.traffic
            report.seconds += (end - start) / 1e9
    return list(reports.values())


def _refusals(graphs: list[Executed]) -> Iterator[Finding]:
    for run in graphs:
        for refusal in run.plan.refusals if run.plan else ():
            site = run.sites[refusal.position]
            name = site.operation if site else "a value"
            yield Finding(site, f"{name} is stored: {refusal.reason}")


def _compiles(misses: list[Planned], built: list[events.KernelBuilt]) -> Iterator[Finding]:
    if not misses:
        return
    compiled = sum(kernel.source == "compiled" for kernel in built)
    seconds = sum(miss.end - miss.start for miss in misses) / 1e9
    yield Finding(
        None,
        f"{counted(len(misses), 'new graph')}, {counted(compiled, 'kernel')} compiled, "
        f"{len(built) - compiled} loaded from disk: {duration(seconds)}",
    )
    for miss in misses:
        if miss.change:
            yield Finding(miss.change.site, f"what changed: {miss.change.what}", miss.change.remedy)


def _variants(graphs: list[Executed], heard: list[Event]) -> Iterator[Finding]:
    """For graphs that hit the cache: whether earlier calls compiled the same lines many ways."""
    missed = {id(event.sites) for event in heard if isinstance(event, Planned)}
    now = {run.graph for run in graphs}
    for run in {run.graph: run for run in reversed(graphs)}.values():
        if id(run.sites) in missed:
            continue
        if others := [old for old in cache.on_same_lines(run.sites) if old.graph not in now]:
            change = cache.difference(others[0], run.backend, run.graph, run.sites)
            earlier = f"earlier calls compiled these lines {counted(len(others), 'other way')}"
            yield Finding(change.site, f"{earlier}; since the last, {change.what}", change.remedy)

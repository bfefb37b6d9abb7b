"""Make one real call, and gather what its events say into an explanation."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import get_ident
from time import perf_counter_ns, process_time
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from lazyjit import events
from lazyjit.events import Event, Site
from lazyjit.explain import verdicts
from lazyjit.explain.parts import Finding, KernelReport
from lazyjit.explain.report import Explanation
from lazyjit.explain.verdicts import Verdict
from lazyjit.profiler.timeline import Span, is_outside_kernels, phases, spans
from lazyjit.quantities import counted, duration
from lazyjit.remedies import Remedy, remedy_for
from lazyjit.runtime import cache
from lazyjit.runtime.attribution import executions
from lazyjit.runtime.records import Executed, Planned, last_site

E = TypeVar("E", bound=Event)
_OF_BREAK, _OF_FALLBACK = Remedy.OTHER_BREAK.value, Remedy.OTHER_FALLBACK.value
_WITHOUT_EFFECT = (events.Synced, events.LoopRan, Planned, events.KernelBuilt)
_MOST_WRAPPERS = 16


def explain(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> Explanation:
    heard: list[Event] = []
    thread = get_ident()

    def listen(event: Event) -> None:
        if get_ident() != thread or isinstance(event, events.Recorded):
            return
        if isinstance(event, events.Abandoned):
            _forget_attempt(heard)
        heard.append(event)

    with events.listening(listen):
        used, start = process_time(), perf_counter_ns()
        result = function(*args, **kwargs)
        end, used = perf_counter_ns(), process_time() - used
    # Called from inside another traced function, this one joins that call and ends none.
    calls = _all_of(events.Called, heard)
    mode = calls[-1].mode if calls else "traced"
    graphs, built = _all_of(Executed, heard), _all_of(events.KernelBuilt, heard)
    timeline = spans(heard)
    times = {phase: time / 1e9 for phase, time in phases(timeline).items() if time}
    fallbacks, foreign = _outside_kernels(heard, timeline)
    # What a fallback causes on its line goes when the fallback does, and needs no other remedy.
    explained = {finding.line for finding in fallbacks if finding.site}

    def unless_explained(findings: Iterable[Finding]) -> list[Finding]:
        return _merged(replace(x, remedy="") if x.line in explained else x for x in findings)

    setbacks = *_all_of(events.GaveUp, heard), *_all_of(events.Unreplayable, heard)
    obstacles = unless_explained(_found(e.site, e.reason, e.remedy) for e in setbacks)
    kernels, loops = _kernels(heard), _loops(heard)
    is_replayable = mode != "eager" and not obstacles
    return Explanation(
        result=result,
        function=_definition(function),
        mode=mode,
        seconds=(end - start) / 1e9,
        phases=times,
        verdict=_verdict(mode, verdicts.undisturbed(times, used), heard, is_replayable),
        largest_cost=_largest_cost(times, kernels, [*fallbacks, *foreign], mode),
        kernels=kernels,
        fallbacks=fallbacks,
        foreign_calls=foreign,
        syncs=unless_explained(_breaks(heard, mode)),
        refusals=_merged(_refusals(graphs)),
        compiles=_merged([*_compiles(_all_of(Planned, heard), built), *_variants(graphs, heard)]),
        replay_obstacles=obstacles,
        loops=_merged(
            _found(e.site, f"{e.mode}: {e.reason}" if e.reason else e.mode) for e in loops
        ),
        retraces=_merged(Finding(None, e.reason) for e in _all_of(events.Retraced, heard)),
        _graphs=graphs,
        _has_built=bool(built),
    )


def _all_of(kind: type[E], heard: list[Event]) -> list[E]:
    return [event for event in heard if isinstance(event, kind)]


def _forget_attempt(heard: list[Event]) -> None:
    """Drop what an abandoned trace said. It had no effect, so nothing else came in between."""
    kept = []
    while heard and isinstance(heard[-1], _WITHOUT_EFFECT):
        if isinstance(event := heard.pop(), Planned | events.KernelBuilt):
            kept.append(event)
    heard += reversed(kept)


def _wrapped(function: Any) -> Any:
    """The function to which a wrapper passes its calls on, if it is one."""
    if isinstance(function, partial):
        return function.func
    if isinstance(function, MethodType):
        return function.__func__
    if (inner := getattr(function, "__wrapped__", None)) or type(function) is not FunctionType:
        return inner
    # Without `functools.wraps`, a wrapper takes any arguments and closes over one function.
    with suppress(ValueError):  # a cell is empty
        held = [cell.cell_contents for cell in function.__closure__ or ()]
        functions = [x for x in held if type(x) is FunctionType and x is not function]
        if function.__code__.co_flags & inspect.CO_VARARGS and len(functions) == 1:
            return functions[0]
    return None


def _definition(function: Any) -> Site:
    """The name and the `def` of the function that the user wrote, inside any wrappers."""
    for _ in range(_MOST_WRAPPERS):
        if (inner := _wrapped(function)) is None:
            break
        function = inner
    is_python = type(function) is FunctionType
    code = getattr(function if is_python else type(function).__call__, "__code__", None)
    if not isinstance(code, CodeType):
        return Site(getattr(function, "__qualname__", repr(function)), "", 0)
    return Site(code.co_qualname, code.co_filename, code.co_firstlineno)


def _users(site: Site) -> Site:
    """The same operation, on the user's line."""
    return Site(site[0], *site.entry[1:]) if isinstance(site, events.LibrarySite) else site


def _found(site: Site | None, reason: str, remedy: str = "") -> Finding:
    """A finding at the user's line. Inside a library, they can follow no remedy."""
    if isinstance(site, events.LibrarySite):
        return Finding(_users(site), reason, inside=Site(*site))
    return Finding(site, reason, remedy)


def _outside_kernels(
    heard: list[Event], timeline: list[Span]
) -> tuple[list[Finding], list[Finding]]:
    """The fallbacks and the foreign calls, with their times."""
    nanoseconds: Counter[tuple[Site | None, Site | None]] = Counter()
    for span in filter(is_outside_kernels, timeline):
        where = _found(span.site, "")
        nanoseconds[where.site, where.inside] += span.own
    seconds = {where: time / 1e9 for where, time in nanoseconds.items()}
    fallbacks = [
        replace(finding, seconds=seconds.pop((finding.site, finding.inside), 0))
        for finding in _merged(_fallbacks(heard))
    ]
    foreign = [
        Finding(site, f"{site[0]}()", seconds=time, inside=inside)
        for (site, inside), time in seconds.items()
        if site
    ]
    return fallbacks, sorted(foreign, key=lambda finding: -finding.seconds)


def _fallbacks(heard: list[Event]) -> Iterator[Finding]:
    for event in _all_of(events.Fallback, heard):
        name = event.site[0]
        reason = event.reason if name in event.reason else f"{name}: {event.reason}"
        yield _found(event.site, reason, remedy_for(event.reason, _OF_FALLBACK))
    for run in _all_of(Executed, heard):
        if run.failure:
            yield _found(last_site(run.sites), run.failure)


def _breaks(heard: list[Event], mode: str) -> Iterator[Finding]:
    for event in _all_of(events.Synced, heard):
        if not event.final:
            yield _found(event.site, event.reason, remedy_for(event.reason, _OF_BREAK))
    # A replay keeps no reasons, but each graph before its last one ends in a break.
    if mode == "replayed" and len(_all_of(events.Called, heard)) == 1:
        for run in _all_of(Executed, heard)[:-1]:
            yield _found(
                last_site(run.sites), "Python needs the values that are computed up to here"
            )


def _verdict(
    mode: str, times: dict[str, float], heard: list[Event], is_replayable: bool
) -> Verdict:
    graphs = _all_of(Executed, heard)
    if any(loop.mode == "compiled" for loop in _all_of(events.LoopRan, heard)) and mode == "eager":
        return Verdict("faster", "a Python loop runs as machine code")
    if mode == "eager" and not graphs:
        return Verdict("about the same", "it is the undecorated function that runs")
    extra = verdicts.overhead(times, len(graphs), is_replayable)
    launches = len(_all_of(events.StepRan, heard))
    return verdicts.judge(times, launches, extra, verdicts.numpy_seconds(graphs))


def _largest_cost(
    times: dict[str, float], kernels: list[KernelReport], calls: list[Finding], mode: str
) -> Finding | None:
    """Launching and replaying are left out, for listening to them takes longer than they do."""
    costs = [
        replace(x, reason=f"{x.site[0]}(), which is not fused", remedy="") for x in calls if x.site
    ]
    for report in kernels:
        lines = Counter(site[1:] for site in report.operations)
        site = Site("", *lines.most_common(1)[0][0]) if lines else None
        costs.append(Finding(site, report.name, seconds=report.seconds))
    phases = {"tracing": "tracing", "compiling": "planning and compiling"}
    if costs or mode != "eager":
        phases["eager calls"] = "the part that is left to NumPy"
    costs += [Finding(None, name, seconds=times[x]) for x, name in phases.items() if x in times]
    return max(costs, key=lambda cost: cost.seconds, default=None)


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
            operations = tuple(_users(site) for site, _ in summary.shares)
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
            yield _found(site, f"{name} is stored: {refusal.reason}")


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
            yield _found(miss.change.site, f"what changed: {miss.change.what}", miss.change.remedy)


def _variants(graphs: list[Executed], heard: list[Event]) -> Iterator[Finding]:
    """For graphs that hit the cache: whether earlier calls compiled the same lines many ways."""
    missed = {id(event.sites) for event in heard if isinstance(event, Planned)}
    now = {run.graph for run in graphs}
    for run in {run.graph: run for run in reversed(graphs)}.values():
        # A library's lines serve many callers.
        if id(run.sites) in missed or events.LibrarySite in map(type, run.sites):
            continue
        if others := [old for old in cache.on_same_lines(run.sites) if old.graph not in now]:
            change = cache.difference(others[0], run.backend, run.graph, run.sites)
            earlier = f"earlier calls compiled these lines {counted(len(others), 'other way')}"
            yield _found(change.site, f"{earlier}; since the last, {change.what}", change.remedy)

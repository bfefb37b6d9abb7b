"""Describe a plan's steps in the user's terms, and pair each with its timing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from lazyjit.events import Event, Site, StepRan
from lazyjit.ir.graph import Graph
from lazyjit.ir.loops import Kernel
from lazyjit.ir.nodes import Map
from lazyjit.ir.plan import Launch, Step
from lazyjit.runtime.records import Executed, Sites

_MOST_NAMED = 4  # operations in a kernel's name; its digest tells kernels apart


@dataclass(frozen=True)
class Summary:
    """A description of a launch, of a library call, or of a whole graph that ran in NumPy."""

    name: str
    kernel: Kernel | None
    traffic: int
    shares: tuple[tuple[Site, float], ...]  # each operation, and its estimated part of the time


class Timed(NamedTuple):
    summary: Summary
    launched: int
    start: int
    end: int


def _shares(graph: Graph, sites: Sites, origins: Iterable[int]) -> tuple[tuple[Site, float], ...]:
    # By identity: two additions on one line have equal sites.
    costs: dict[int, tuple[Site, int]] = {}
    for position in sorted(origins):
        entry, site = graph.entries[position], sites[position]
        if site and entry.operands:
            size = max(prod(entry.shape), prod(graph.entries[entry.operands[0]].shape), 1)
            cost = size * (1 + (entry.op.formula.routine.cost if type(entry.op) is Map else 0))
            costs[id(site)] = site, cost + costs.get(id(site), (site, 0))[1]
    total = sum(cost for _, cost in costs.values())
    return tuple((site, cost / total) for site, cost in costs.values())


def summarise(graph: Graph, sites: Sites, step: Step) -> Summary:
    shares = _shares(graph, sites, step.origins)
    if not isinstance(step, Launch):
        windows = step.out, *step.operands
        traffic = sum(prod(window.shape) * window.dtype.itemsize for window in windows)
        return Summary(f"library_{step.call.primitive.name}", None, traffic, shares)
    costliest = sorted(shares, key=lambda share: -share[1])
    kept = list(dict.fromkeys(site.operation for site, _ in costliest))[:_MOST_NAMED]
    words = dict.fromkeys(site.operation for site, _ in shares if site.operation in kept)
    name = re.sub(r"\W", "_", "_".join(["fused", *(words or ["copy"]), step.kernel.digest[:8]]))
    return Summary(name, step.kernel, step.traffic, shares)


def executions(heard: Iterable[Event]) -> Iterator[tuple[Executed, list[Timed]]]:
    """Each graph that one thread ran, with its steps."""
    summaries: dict[tuple[int, int], Summary] = {}  # replays repeat the same list of sites
    ran: list[StepRan] = []
    for event in heard:
        if isinstance(event, StepRan):
            ran.append(event)
        elif isinstance(event, Executed):
            yield event, list(_timed(event, ran, summaries))
            ran.clear()


def _timed(
    run: Executed, ran: list[StepRan], summaries: dict[tuple[int, int], Summary]
) -> Iterator[Timed]:
    if run.plan is None:
        shares = _shares(run.graph, run.sites, range(len(run.sites)))
        yield Timed(Summary("numpy_graph", None, 0, shares), run.start, run.start, run.end)
        return
    # Earlier steps are of a run that raised, and later ones are `verify` at work.
    for step in [step for step in ran if step.launched >= run.start][: len(run.plan.steps)]:
        key = id(run.sites), step.number
        if key not in summaries:
            summaries[key] = summarise(run.graph, run.sites, run.plan.steps[step.number])
        yield Timed(summaries[key], step.launched, step.start, step.end)

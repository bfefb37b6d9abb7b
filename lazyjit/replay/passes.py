"""Passes over a script's steps. Each gives new steps that behave as the old ones do."""

from __future__ import annotations

import builtins
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from lazyjit.backends.interface import ABSENT
from lazyjit.frontend.concrete.addresses import are_mapped_apart
from lazyjit.frontend.concrete.ndarrays import WARNS_ON_WRITE
from lazyjit.replay import ir
from lazyjit.replay.ir import Local, ReplayStep, Script

GlobalBinding = tuple[Any, str, object]  # a namespace, a name, and its value there or ABSENT


def drop_dead_values(body: Sequence[ReplayStep]) -> list[ReplayStep]:
    """Remove the values that no step uses, and release each array before the next graph runs."""
    own = {variable for step in body for variable in ir.defined_by(step)}
    live: set[Local] = set()
    kept: list[ReplayStep] = []
    graph_follows = False
    for step in reversed(body):
        if type(step) is ir.Let and step.target not in live:
            continue
        dying = dict.fromkeys(v for v in ir.variables_in(step) if v in own and v not in live)
        if dying and graph_follows:
            kept.append(ir.Release(tuple(dying)))
        kept.append(step)
        live.update(dying)
        graph_follows |= isinstance(step, ir.RunGraph | ir.HostCall)
    return kept[::-1]


def slice_for(prologue: Sequence[ReplayStep], wanted: set[Local]) -> set[Local]:
    """These variables, and all those from which they are fetched or computed."""
    needed = set(wanted)
    for step in reversed(prologue):
        if type(step) is ir.Let and step.target in needed:
            needed.update(ir.variables_in(step.source))
    return needed


def can_merge_array_guards(prologue: Sequence[ReplayStep]) -> bool:
    """Whether every array is one that a backend's compiled guard knows."""
    plain = {s.subject for s in prologue if type(s) is ir.TypeIs and s.kind.value is np.ndarray}
    return all(
        step.subject in plain and not (step.access or 0) & WARNS_ON_WRITE
        for step in prologue
        if type(step) is ir.ArrayLayout
    )


def merge_array_guards(
    prologue: Sequence[ReplayStep], array_guard: Callable[..., Callable[..., bool]]
) -> list[ReplayStep]:
    """Test the types, layouts and overlaps of all the arrays in one compiled call, at the end."""
    layouts = {step.subject: step for step in prologue if type(step) is ir.ArrayLayout}
    before: list[ReplayStep] = []
    after: list[ReplayStep] = []
    apart: Sequence[int] = ()
    for step in prologue:
        if type(step) is ir.Overlaps and not step.expected:
            apart = step.written
        elif type(step) is ir.Overlaps:
            after.append(step)
        elif not (isinstance(step, (ir.TypeIs, ir.ArrayLayout)) and step.subject in layouts):
            before.append(step)
    rows = [(x.dtype.value, x.shape, x.strides, bool(x.access)) for x in layouts.values()]
    test = array_guard(rows, apart, are_apart=partial(are_mapped_apart, apart))
    return [*before, ir.Holds(ir.Computed(ir.Literal(test), tuple(layouts))), *after]


def extract_bindings(script: Script) -> tuple[list[ReplayStep], list[GlobalBinding]]:
    """Take out the guards that a global is one very object, for a compiled guard to make."""
    uses = Counter(chain.from_iterable(map(ir.used_by, chain(*script))))
    loads: dict[ir.Expression, ir.Global] = {
        step.target: step.source
        for step in script.prologue
        if type(step) is ir.Let and type(step.source) is ir.Global and uses[step.target] == 1
    }
    bindings: list[GlobalBinding] = []
    bound: set[object] = set()
    for step in script.prologue:
        match step:
            case ir.Identical(x, ir.Literal() as found) | ir.Equal(x, found, "") if x in loads:
                namespace, name, is_builtin = loads[x]
                bindings.append((namespace.value, name, ABSENT if is_builtin else found.value))
                bindings += [(vars(builtins), name, found.value)] * is_builtin
                bound.add(x)
    return [step for step in script.prologue if bound.isdisjoint(ir.variables_in(step))], bindings


def after_last_exit(body: Sequence[ReplayStep], steps: Sequence[ReplayStep]) -> list[ReplayStep]:
    """Insert steps at the first point from which the body cannot be left."""
    exits = (type(step) is ir.Fork or getattr(step, "exit", None) for step in body)
    start = max((n + 1 for n, exit in enumerate(exits) if exit), default=0)
    return [*body[:start], *steps, *body[start:]]


def launch_directly(body: Sequence[ReplayStep]) -> list[ReplayStep]:
    return [step._replace(is_direct=True) if type(step) is ir.RunGraph else step for step in body]

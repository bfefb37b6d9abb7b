"""Give a plan the flags through which its kernels report floating-point faults."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from lazyjit.ir import builder, faults, reducers
from lazyjit.ir.detectors import of_reducer
from lazyjit.ir.faults import Detector, Found, Watch
from lazyjit.ir.graph import Graph, Output, capture
from lazyjit.ir.nodes import Data, Node
from lazyjit.ir.plan import Chain, FaultCheck, Launch, LibraryCall, Machine, Plan, Step, Window
from lazyjit.schedule.faults.watching import Probe, watched
from lazyjit.schedule.memory.placement import Placement

Placer = Callable[[Graph, Machine], Placement]


def with_flags(plan: Plan, troubled: frozenset[Chain] | None) -> Plan:
    slot = plan.inputs + len(plan.buffers)
    meanings: list[tuple[Found, ...] | Chain] = []
    starts: dict[tuple[object, ...], int] = {}  # the launches of one spec often share theirs

    def flagging(launch: Launch) -> Launch:
        numbers: dict[tuple[Detector, tuple[int, ...]], int] = {}
        probes = [Probe(*x[:2], numbers.setdefault(x[1:], len(numbers))) for x in launch.checks]
        digest, positions = launch.kernel.digest, [subject[1] for subject in numbers]
        numbered = (x.number for x in troubled or () if x.kernel == digest)
        chains = None if troubled is None else frozenset(numbered)
        kernel, flags = watched(launch.kernel, tuple(probes), chains)
        own = tuple(
            Chain(digest, flag)
            if isinstance(flag, int)
            else tuple(Found(position, flag[1]) for position in positions[flag[0]])
            for flag in flags
        )
        if own not in starts:
            starts[own] = len(meanings)
            meanings.extend(own)
        pointers = (*launch.pointers, (slot, starts[own]))
        return replace(launch, kernel=kernel, pointers=pointers, checks=())

    steps = tuple(flagging(x) if isinstance(x, Launch) and x.checks else x for x in plan.steps)
    return replace(plan, steps=steps, flags=tuple(meanings))


def inspect_products(
    placement: Placement, place: Placer, machine: Machine, troubled: frozenset[Chain] | None
) -> None:
    """Follow each watched matrix product by launches that look at its result.

    BLAS's flags are those of one of its threads, and the other ways to multiply have none.
    """

    def inspection(step: LibraryCall) -> Iterator[Step]:
        assert step.call.watch is not None
        windows = step.out, *step.operands
        forms = tuple(replace(window, slot=0, offset=0) for window in windows)
        inner = _inspection(forms[:1], step.call.watch, place, machine)
        screens = {x.kernel.digest for x in inner.steps if isinstance(x, Launch)}
        if troubled is None or any(chain.kernel in screens for chain in troubled):
            inner = _inspection(forms, step.call.watch, place, machine)
            yield step
        else:
            yield replace(step, screens=len(inner.steps))
        first = len(placement.memories) - inner.inputs
        places = [(window.slot, window.offset) for window in windows[: inner.inputs]]
        places += [(first + k, 0) for k in range(inner.inputs, len(inner.memories))]
        placement.memories += inner.memories[inner.inputs :]
        for launch in inner.steps:
            assert isinstance(launch, Launch)
            pointers = tuple((places[k][0], places[k][1] + at) for k, at in launch.pointers)
            checks = tuple(FaultCheck(*check[:2], step.watched) for check in launch.checks)
            yield replace(launch, pointers=pointers, checks=checks, origins=step.origins)

    steps, placement.steps = placement.steps, []
    for step in steps:
        is_watched = isinstance(step, LibraryCall) and step.call.watch and step.call.watch.detector
        placement.steps += (
            inspection(step) if isinstance(step, LibraryCall) and is_watched else [step]
        )


@lru_cache(256)
def _inspection(
    windows: tuple[Window, ...], watch: Watch, place: Placer, machine: Machine
) -> Placement:
    """The steps for a product's result alone, or for that and its two operands."""
    out, *operands = map(_data, windows)
    dtype, axes = out.dtype, tuple(range(len(out.shape)))
    add = reducers.of_ufunc(np.add, dtype)
    assert add is not None
    if not operands:
        total = builder.reduce(add, (out,), axes, 0, watch._replace(detector=of_reducer(add)))
        return place(capture([Output(total)]).graph, machine)
    worsts = [
        _stretched(builder.reduce(faults.worst(dtype), (operand,), (axis,)), out)
        for operand, axis in zip(operands, (axes[-1], axes[-2]), strict=True)
    ]
    seen = watch._replace(detector=faults.of_accumulation(dtype, 2, 2, by_parts=False))
    node = builder.mapped(faults.passing(dtype, dtype, dtype), (*worsts, out), out.shape, seen)
    return place(capture([Output(builder.reduce(add, (node,), axes))]).graph, machine)


def _data(window: Window) -> Node:
    strides = tuple(stride // window.dtype.itemsize for stride in window.strides)
    return builder.node(Data(strides), (), window.shape, window.dtype)


def _stretched(node: Node, like: Node) -> Node:
    return builder.view(node, builder.identity(node.shape), like.shape)

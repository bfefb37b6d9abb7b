"""Give a plan the flags through which its kernels report floating-point faults."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from lazyjit.ir import builder, faults, reducers
from lazyjit.ir.detectors import of_reducer
from lazyjit.ir.faults import Found, Watch
from lazyjit.ir.graph import Graph, Output, capture
from lazyjit.ir.nodes import Data, Node
from lazyjit.ir.plan import Check, Launch, LibraryCall, Machine, Plan, Step, Window
from lazyjit.schedule.placement import Placement
from lazyjit.schedule.watching import Probe, watched

Placer = Callable[[Graph, Machine], Placement]
# A screened plan's kernels share these, one for each result of a detector. An exact plan leaves
# them unused, so that neither's report can be taken for the other's.
_SCREEN_FLAGS = 3


def with_flags(plan: Plan, *, is_exact: bool) -> Plan:
    slot = plan.inputs + len(plan.buffers)
    meanings: list[tuple[Found, ...]] = [()] * _SCREEN_FLAGS
    starts: dict[tuple[object, ...], int] = {}  # the launches of one task mostly share theirs

    def flagging(launch: Launch) -> Launch:
        subjects = tuple(dict.fromkeys(check[1:] for check in launch.checks))
        offsets, own = {}, list[tuple[Found, ...]]()
        for detector, positions in subjects if is_exact else ():
            offsets[detector, positions] = len(own)
            own += [tuple(Found(k, kind) for k in positions) for kind in detector.kinds]
        if subjects not in starts:
            starts[subjects] = len(meanings) if is_exact else 0
            meanings.extend(own)
        probes = tuple(Probe(x.value, x.detector, offsets.get(x[1:], 0)) for x in launch.checks)
        kernel = watched(launch.kernel, probes, is_exact=is_exact)
        pointers = (*launch.pointers, (slot, starts[subjects]))
        return replace(launch, kernel=kernel, pointers=pointers, checks=())

    steps = tuple(flagging(x) if isinstance(x, Launch) and x.checks else x for x in plan.steps)
    return replace(plan, steps=steps, flags=tuple(meanings) if starts else ())


def inspect_products(placement: Placement, place: Placer, machine: Machine, is_exact: bool) -> None:
    """Follow each watched matrix product by launches that look at its result.

    BLAS's flags are those of one of its threads, and the other ways to multiply have none.
    """

    def inspection(step: LibraryCall) -> Iterator[Step]:
        assert step.call.watch is not None
        windows = step.out, *step.operands
        forms = tuple(
            replace(window, slot=0, offset=0) for window in windows[: 3 if is_exact else 1]
        )
        inner = _inspection(forms, step.call.watch, place, machine)
        first = len(placement.memories) - inner.inputs
        places = [(window.slot, window.offset) for window in windows[: inner.inputs]]
        places += [(first + k, 0) for k in range(inner.inputs, len(inner.memories))]
        placement.memories += inner.memories[inner.inputs :]
        for launch in inner.steps:
            assert isinstance(launch, Launch)
            pointers = tuple((places[k][0], places[k][1] + at) for k, at in launch.pointers)
            checks = tuple(Check(*check[:2], step.watched) for check in launch.checks)
            yield replace(launch, pointers=pointers, checks=checks, origins=step.origins)

    steps, placement.steps = placement.steps, []
    for step in steps:
        placement.steps.append(step)
        if isinstance(step, LibraryCall) and step.call.watch and step.call.watch.detector:
            placement.steps += inspection(step)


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

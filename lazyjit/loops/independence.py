"""Prove that the turns of a flow's outermost loop do not depend on each other.

They must carry no variable, and each array that they write must be touched only at an index of the
turn's own, along one axis. Whether two arrays overlap is found out when the loop runs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lazyjit.loops import routes
from lazyjit.loops.flow import TURNS, Perform, Term
from lazyjit.loops.heap import Heap, Route
from lazyjit.loops.hoisting import TURN_NUMBER, Form, Invariant, Linear, LoopForms, is_counted
from lazyjit.loops.inference import Inference
from lazyjit.loops.kinds import ArrayKind, Fixed, within
from lazyjit.loops.rules.rows import Deferred
from lazyjit.loops.spelling import IN_PLACE

_LAYOUT = ("shape", "size", "ndim")


class Slab(NamedTuple):
    """The part of an array that belongs to a turn."""

    axis: int
    position: Linear


Origin = tuple[Route, Slab | None]  # an array from outside, and all of it or a turn's slab


def _is_own(form: Form) -> bool:
    """Whether an index differs in every turn."""
    if not isinstance(form, Linear) or not form.varies:
        return False
    if form.op in ("add", "sub"):
        varying = [x for x in form.operands if isinstance(x, Linear) and x.varies]
        return len(varying) == 1 and _is_own(varying[0])
    return form.op != "mul"


def _value(form: Any, turn: int, found: Mapping[Route, Any]) -> int:
    if isinstance(form, Invariant):
        return int(found[form.holder])  # type: ignore[index]
    match form.op, form.operands:
        case "literal", [number]:
            return int(number)
        case "turns", _:
            return turn
        case "item", [items]:
            return int(found[items.holder].start + turn * found[items.holder].step)
    a, b = (_value(operand, turn, found) for operand in form.operands)
    return {"add": a + b, "sub": a - b, "mul": a * b}[form.op]


def _overlaps_itself(array: np.ndarray) -> bool:
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False


class Independence(NamedTuple):
    sequences: tuple[Route, ...]  # the shortest of which ends the loop
    written: dict[Route, Slab]

    def turns(self, found: Mapping[Route, Any]) -> int:
        return min(len(found[route]) for route in self.sequences)

    def slabs(self, turns: range, heap: Heap) -> list[np.ndarray] | None:
        """Views of all that these turns may write. None if other turns might touch that too."""
        arrays, views = [x for x in heap.objects if type(x) is np.ndarray], []
        for route, (axis, position) in self.written.items():
            array = heap.found[route]
            first, second, last = (
                _value(position, k, heap.found) for k in (turns[0], turns[0] + 1, turns[-1])
            )
            low, high = sorted((first, last))
            is_shared = sum(np.may_share_memory(array, other) for other in arrays) != 1
            if low < 0 or high >= array.shape[axis] or is_shared or _overlaps_itself(array):
                return None
            views.append(
                array.swapaxes(0, axis)[low : high + 1 : abs(second - first)][
                    :: 1 if second > first else -1
                ]
            )
        return views


class _Origins:
    """Finds which arrays from outside each variable may refer to, and how each is used."""

    def __init__(self, inference: Inference) -> None:
        self._inference, self._outside = inference, inference.survey.outside
        self.forms = LoopForms(inference, 0)
        self._held: dict[Term, set[Origin]] = defaultdict(set)
        self.used, self.written = set[Origin](), set[Origin]()
        self.has_other_effect = False
        before = -1
        while before < (before := sum(map(len, self._held.values()))):
            for number in self.forms.numbers:
                if isinstance(step := inference.flow.steps[number], Perform):
                    self._visit(number, step)

    def _at(self, route: Route) -> set[Origin]:
        first = self._outside.firsts.get(route)
        kinds = self._outside.kinds[first] if first else ()
        has_array = any(isinstance(part, ArrayKind) for kind in kinds for part in within(kind))
        return {(first, None)} if first and has_array else set()

    def _of(self, term: Term) -> set[Origin]:
        is_outside = isinstance(term, str) and term not in self._inference.flow.assigned
        return self._at(Route(None, "variable", term)) if is_outside else self._held[term]

    def _indexed(self, number: int, step: Perform) -> set[Origin]:
        array = self.forms.of(step.operands[0])
        if isinstance(array, Invariant) and isinstance(array.kind, ArrayKind) and not array.skipped:
            assert isinstance(array.holder, Route)
            if step.operation == "item_at" and self.forms.of(step.operands[1]) is TURN_NUMBER:
                return {(array.holder, Slab(0, TURN_NUMBER))}
            for axis, (form, _) in self.forms.indices(number).items():
                if isinstance(form, Linear) and _is_own(form):
                    return {(array.holder, Slab(axis, form))}
        return self._of(step.operands[0])

    def _reads_no_element(self, step: Perform) -> bool:
        callee = self.forms.of(step.operands[0]) if step.operation == "call" else None
        if isinstance(callee, Invariant) and isinstance(callee.kind, Fixed):
            return self._outside.facts.get((callee.kind.route, routes.identity)) is len
        return step.operation in ("copy", "bound", "has_item") or (
            step.operation == "attribute" and step.detail in _LAYOUT
        )

    def _visit(self, number: int, step: Perform) -> None:
        effects = self._inference.all_effects(number)
        origins = list(map(self._of, step.operands))
        is_indexing = step.operation in ("item", "item_at", "set_item")
        is_store = step.operation == "set_item" or step.operation.startswith(IN_PLACE)
        if is_indexing:
            origins[0] = self._indexed(number, step)
        if not self._reads_no_element(step):
            self.used.update(*origins)
        if any(each.changes for each in effects):
            self.written |= origins[0] if is_store else set()
            self.has_other_effect |= not is_store
        for each in effects if step.target else ():
            kinds = (kind for kind in each.results if not isinstance(kind, Deferred))
            if each.route:
                self._held[str(step.target)] |= self._at(each.route)
            elif not each.is_fresh and any(
                isinstance(x, ArrayKind) for k in kinds for x in within(k)
            ):
                self._held[str(step.target)].update(
                    *origins[: 1 if is_indexing or is_store else None]
                )


def independence_of(inference: Inference) -> Independence | None:
    flow, outside = inference.flow, inference.survey.outside
    if not is_counted(inference, 0) or flow.live[0] & flow.assigned != {TURNS} or outside.stored:
        return None
    origins, sequences = _Origins(inference), []
    for number in origins.forms.numbers:
        step = flow.steps[number]
        if isinstance(step, Perform) and step.operation == "has_item" and TURNS in step.operands:
            sequences.append(Route(None, "variable", step.operands[0]))
    written = {route: slab for route, slab in origins.written if slab}
    is_disjoint = all(written.get(route, slab) == slab for route, slab in origins.used)
    if origins.has_other_effect or len(written) < len(origins.written) or not is_disjoint:
        return None
    if not written or any(route not in outside.firsts for route in sequences):
        return None
    return Independence(tuple(sequences), written)

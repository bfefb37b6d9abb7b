"""Find the checks of an innermost `for` loop that one test before its first turn can stand for.

A sum of multiples of the turn's number moves one way. If it fits an int64, or an axis, in the first
turn and in the last, it does so in every turn between.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from lazyjit.ir.maths.floats import at_most, unsigned
from lazyjit.ir.scalar import Scalar
from lazyjit.loops.emitter import NEVER, Emitter, word
from lazyjit.loops.flow import Known, Perform, Term, Turn, Unless, target_of
from lazyjit.loops.frame import Holder
from lazyjit.loops.heap import Route
from lazyjit.loops.inference import Inference
from lazyjit.loops.kinds import INT, NUMBERS, ArrayKind, NumberKind, Record, ValueKind
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import indexing
from lazyjit.loops.rules.python_numbers import CHECKED
from lazyjit.loops.values import TypedValue

_WORDS = (INT, NUMBERS[np.int64])


class Invariant(NamedTuple):
    """What a holder has throughout the loop. For an array, it may be a view of its later axes."""

    holder: Holder
    kind: ValueKind
    skipped: int = 0


class Linear(NamedTuple):
    """An integer: "literal", "turns", an "item" of a range, or "add", "sub" or "mul" of two."""

    op: str
    operands: tuple[Any, ...] = ()
    varies: bool = False


Form = Invariant | Linear | list[Any] | None  # a list is a tuple's; None is anything else
TURN_NUMBER = Linear("turns", varies=True)


def _is_integer(form: Form) -> bool:
    return isinstance(form, Linear) or (isinstance(form, Invariant) and form.kind in _WORDS)


def _varies(form: Form) -> bool:
    return isinstance(form, Linear) and form.varies


class LoopForms:
    """What each variable holds in a turn of one `for` loop, where that has a simple form."""

    def __init__(self, inference: Inference, top: int) -> None:
        self._inference, flow = inference, inference.flow
        turn, first = flow.steps[top : top + 2]
        assert isinstance(turn, Turn) and isinstance(first, Perform)
        self.numbers = [k for k in range(top + 1, turn.end) if k in inference.types]
        self._assignments = Counter(target_of(flow.steps[k]) for k in self.numbers)
        self._types, self.turns = inference.types[top], str(first.operands[1])
        self._forms: dict[Term, Form] = {self.turns: TURN_NUMBER}
        self.sums: dict[int, Linear] = {}  # by step
        for number in self.numbers:
            step = flow.steps[number]
            if isinstance(step, Perform) and step.target and step.target not in flow.live[top]:
                is_single = self._assignments[step.target] == 1
                self._forms[step.target] = self._result(number, step) if is_single else None

    def _held(self, route: Route) -> Form:
        outside = self._inference.survey.outside
        if (first := outside.firsts.get(route)) is None or first in outside.stored:
            return None
        return Invariant(first, outside.kinds[first][0])

    def of(self, term: Term) -> Form:
        if isinstance(term, Known):
            is_small = type(term.value) is int and abs(term.value) < 2**62
            return Linear("literal", (term.value,)) if is_small else None
        if term in self._forms or self._assignments[term]:
            return self._forms.get(term)
        if term not in self._inference.flow.assigned:
            return self._held(Route(None, "variable", term))
        # Types that differ only in name share their registers.
        kinds = self._types.get(term, ())
        is_known = len(kinds) == 1 or (kinds and all(kind in _WORDS for kind in kinds))
        return Invariant(term, kinds[0]) if is_known else None

    def _result(self, number: int, step: Perform) -> Form:
        effects = self._inference.all_effects(number)
        if any(each.refusal or each.changes for each in effects):
            return None
        if len(effects) == 1 and effects[0].route:
            return self._held(effects[0].route)
        forms = list(map(self.of, step.operands))
        match step.operation, forms:
            case "copy" | "sequence", [form]:
                return form
            case "tuple", _:
                return forms
            case "unpack", [list() as items]:
                return items
            case "item", [list() as items, Linear("literal", (at,))] if 0 <= at < len(items):
                return items[at]  # type: ignore[no-any-return]
            case "item_at", [Invariant(kind=Record(type=kind)) as items, _] if kind is range:
                return Linear("item", (items,), True) if forms[1] is TURN_NUMBER else None
            case "item", [Invariant(kind=ArrayKind(ndim=ndim)) as array, key] if _is_integer(key):
                is_view = array.skipped + 1 < ndim
                return array._replace(skipped=array.skipped + 1) if is_view else None
            case name, [a, b] if name in CHECKED and _is_integer(a) and _is_integer(b):
                if name != "Mult" or not (_varies(a) and _varies(b)):
                    self.sums[number] = Linear(CHECKED[name], (a, b), _varies(a) or _varies(b))
                return self.sums.get(number)
        return None

    def indices(self, number: int) -> dict[int, tuple[Form, Invariant]]:
        """The step's simple indices by their axes, each with the array from that axis on."""
        step = self._inference.flow.steps[number]
        if not isinstance(step, Perform) or step.operation not in ("item", "set_item"):
            return {}
        array, key = map(self.of, step.operands[:2])
        if not (isinstance(array, Invariant) and isinstance(array.kind, ArrayKind)):
            return {}
        for variant in self._inference.variants(number):
            keys = variant.get(str(step.operands[1]), INT)
            for each in keys.members if getattr(keys, "type", None) is tuple else [keys]:
                if not isinstance(each, NumberKind) and getattr(each, "type", None) is not slice:
                    return {}
        forms = key if isinstance(key, list) else [key]
        return {
            axis: (form, array._replace(skipped=array.skipped + axis))
            for axis, form in enumerate(forms[: array.kind.ndim - array.skipped])
            if _is_integer(form)
        }


def is_counted(inference: Inference, top: int) -> bool:
    """Whether machine code reaches the top of a `for` loop there."""
    first = inference.flow.steps[top + 1]
    return top in inference.types and getattr(first, "operation", "") == "has_item"


@dataclass
class Hoisted:
    turns: str
    sequences: list[Invariant]  # the shortest of which ends the loop
    sums: dict[int, Linear]
    ending: int = 0  # the step that follows the last turn
    counted: set[int] = field(default_factory=set)  # the steps that ask for another item
    is_light: bool = False  # whether each turn takes a bounded time
    tests: dict[tuple[Form, Invariant], None] = field(default_factory=dict)
    proved: set[tuple[int, int]] = field(default_factory=set)  # steps and axes


def _is_from_the_end(form: Form) -> bool:
    return isinstance(form, Linear) and form.op == "literal" and form.operands[0] < 0


def hoist(inference: Inference, top: int) -> Hoisted | None:
    steps = inference.flow.steps
    if not is_counted(inference, top):
        return None
    forms = LoopForms(inference, top)
    if any(isinstance(steps[number], Turn) for number in forms.numbers):
        return None
    hoisted, furthest = Hoisted(forms.turns, [], forms.sums), 0
    for number in forms.numbers:
        step = steps[number]
        if isinstance(step, Perform) and step.operation == "has_item":
            items = forms.of(step.operands[0])
            if not isinstance(items, Invariant) or not (
                isinstance(items.kind, ArrayKind) or getattr(items.kind, "type", None) is range
            ):
                return None
            hoisted.sequences.append(items)
            hoisted.counted.add(number)
        elif isinstance(step, Unless) and number - 1 in hoisted.counted:
            hoisted.ending = step.goal
        else:
            # A step that some turns skip may be guarded, as in `if i > 0: a[i - 1]`.
            if furthest <= number:
                tests = forms.indices(number).values()
                hoisted.tests |= {test: None for test in tests if not _is_from_the_end(test[0])}
            ways = inference.ways(number)
            furthest = max([furthest, *(way if way > number else len(steps) for way in ways)])
    effects = (each for number in forms.numbers for each in inference.all_effects(number))
    hoisted.is_light = not any(each.is_heavy for each in effects)
    if Surprise.WRAPS in inference.premises.lessons.expected:
        hoisted.tests, hoisted.sums = {}, {}
    for number in forms.numbers:
        found = forms.indices(number).items()
        hoisted.proved |= {(number, axis) for axis, test in found if test in hoisted.tests}
    return hoisted


def write_test(
    code: Emitter, hoisted: Hoisted, value_of: Callable[[Holder, ValueKind], TypedValue]
) -> tuple[Scalar, Scalar]:
    """The loop's number of turns, and whether some check would fail in those that are left."""

    def length(items: Invariant) -> Scalar:
        value = value_of(items.holder, items.kind)
        if isinstance(items.kind, ArrayKind):
            return indexing.strided(value).shape[items.skipped]
        return indexing.range_length(value)

    first = value_of(hoisted.turns, INT).scalar
    (end,) = code.fix(reduce(at_most, map(length, hoisted.sequences)))
    (last,) = code.fix(end - 1)
    failures: list[Scalar] = []

    @cache
    def at(form: Invariant | Linear, is_last: bool) -> Scalar:
        if isinstance(form, Invariant):
            return value_of(form.holder, form.kind).scalar
        if is_last and not form.varies:
            return at(form, False)
        match form.op, form.operands:
            case "literal", [value]:
                return word(value)
            case "turns", _:
                return last if is_last else first
            case "item", [items]:
                turns = at(TURN_NUMBER, is_last)
                return code.fix(indexing.range_item(value_of(items.holder, items.kind), turns))[0]
        result, wrapped = code.checked(form.op, *(at(x, is_last) for x in form.operands))
        failures.append(wrapped)
        return result

    for is_last in (False, True):
        for total in hoisted.sums.values():
            at(total, is_last)
        for index, axis in hoisted.tests:
            if _varies(index) or not is_last:
                failures.append(unsigned(at(index, is_last)) >= unsigned(length(axis)))  # type: ignore[arg-type]
    return end, reduce(or_, failures, NEVER) & (first < end)

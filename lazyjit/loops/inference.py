"""Find the types that each variable may have before each step, by rehearsing the steps' rules.

A variable may have several. A step then has a variant for each combination of its operands' types.
"""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterator, Mapping
from itertools import product
from math import prod

from lazyjit.loops.flow import Flow, Jump, Perform, Refused, Turn, Unless, Verbatim, reads
from lazyjit.loops.frame import FrameLayout
from lazyjit.loops.kinds import UNTOUCHED, Fixed, Kinds
from lazyjit.loops.lessons import Lessons, Surprise
from lazyjit.loops.rehearsing import Effects, rehearse
from lazyjit.loops.routes import Cells
from lazyjit.loops.step_context import Premises, Variant, is_passing
from lazyjit.loops.surroundings import Survey

Types = dict[str, Kinds]

_MOST_VARIANTS = 32  # of one step
_MOST_KINDS = 24  # of one variable
_MOST_ROUNDS = 12  # each follows a new type for an attribute, a global or a list's items


class Inference:
    def __init__(self, flow: Flow, cells: Cells, ours: frozenset[str], lessons: Lessons) -> None:
        self.flow, self.survey = flow, Survey(flow, cells)
        self.premises = Premises(flow, ours, lessons, self.survey, set(), {})
        self.types: dict[int, Types] = {}  # before each step that machine code reaches
        tops = [number for number, step in enumerate(flow.steps) if isinstance(step, Turn)]
        self.entries = tops if Surprise.RESUMES in lessons.expected else [0]
        self._layout = FrameLayout()  # for rehearsals
        self._effects: dict[tuple[int, Kinds], Effects] = {}
        self._has_fused_wrongly = False

    def variants(self, number: int) -> list[Variant]:
        types, step = self.types[number], self.flow.steps[number]
        terms = step.operands if isinstance(step, Perform) else reads(step)[:1]
        names = list(
            dict.fromkeys(term for term in terms if isinstance(term, str) and term in types)
        )
        if prod(len(types[name]) for name in names) > _MOST_VARIANTS:
            raise Refused("its variables take too many types")
        return [
            dict(zip(names, kinds, strict=True))
            for kinds in product(*map(types.__getitem__, names))
        ]

    def effects(self, number: int, variant: Variant) -> Effects:
        key = number, tuple(variant.values())
        if (effects := self._effects.get(key)) is None:
            self._note_holder(number)
            effects = self._effects[key] = rehearse(self.premises, self._layout, number, variant)
            if effects.changes:
                self.premises.changing.add(number)
        return effects

    def all_effects(self, number: int) -> list[Effects]:
        if not isinstance(self.flow.steps[number], Perform):
            return []
        return [self.effects(number, variant) for variant in self.variants(number)]

    def _note_holder(self, number: int) -> None:
        name = self.flow.steps[number].place.function
        for kind in self.types[number].get(name, ()):
            if isinstance(kind, Fixed):
                self.premises.holders[name] = kind.route

    def groups(self, number: int) -> list[list[Variant]]:
        """The variants, with those that need the same machine code together, and refusals last."""
        variants = self.variants(number)
        found: dict[Hashable, list[Variant]] = {}
        shapes = [tuple(kind.parts for kind in variant.values()) for variant in variants]
        for variant, shape in zip(variants, shapes, strict=True):
            effects = self.effects(number, variant)
            key: Hashable = effects.is_unsampled if effects.refusal else (shape, effects.results)
            if not effects.refusal and shapes.count(shape) > 1:
                key = key, effects.transcript()
            found.setdefault(key, []).append(variant)
        return [found[key] for key in sorted(found, key=lambda key: type(key) is bool)]

    def ways(self, number: int) -> list[int]:
        """The steps to which machine code can go on from this one."""
        match step := self.flow.steps[number]:
            case Perform():
                return [number + 1] * any(each.results for each in self.all_effects(number))
            case Unless(test=test, goal=goal):
                truths = {getattr(kind, "truth", None) for kind in self.types[number][test]}
                return [number + 1] * (truths != {False}) + [goal] * (truths != {True})
        return list(self.flow.successors(number)) if isinstance(step, Jump | Turn) else []

    def _after(self, number: int) -> Iterator[tuple[int, Types]]:
        types, step = self.types[number], self.flow.steps[number]
        if not isinstance(step, Perform):
            yield from ((following, types) for following in self.ways(number))
        elif kinds := tuple(
            dict.fromkeys(kind for each in self.all_effects(number) for kind in each.results)
        ):
            after = types | {step.target: kinds} if step.target else types
            if number in self.premises.changing:  # an expression must not be deferred past it
                waiting = self.flow.live[number + 1] & after.keys()
                self._has_fused_wrongly |= any(is_passing(k) for x in waiting for k in after[x])
            yield number + 1, after

    def _join(self, number: int, arriving: Mapping[str, Kinds]) -> bool:
        flow, is_new = self.flow, number not in self.types
        types = self.types.setdefault(number, {})
        is_entry, live = number in self.entries, flow.live[number]
        for name in sorted((live & flow.assigned) | flow.kept) if is_new else types:
            old, new = types.get(name), arriving.get(name, ())
            if old is new:
                continue
            if old is not None or (is_entry and name not in live):
                new = tuple(dict.fromkeys((*(old or (UNTOUCHED,) * (name not in live)), *new)))
            if len(new) > _MOST_KINDS:
                raise Refused("its variables take too many types")
            is_new |= old is None or len(new) > len(old)
            types[name] = new
        return is_new

    def _spread(self, number: int, seed: Mapping[str, Kinds]) -> None:
        waiting = [number] if self._join(number, seed) else []
        while waiting:
            for following, types in self._after(heapq.heappop(waiting)):
                if self._join(following, types) and following not in waiting:
                    heapq.heappush(waiting, following)

    def run(self, seeds: Mapping[int, Types]) -> None:
        """The seeds are types that variables have been seen to have at the tops of turns."""
        for _ in range(_MOST_ROUNDS):
            self.survey.is_stale = self._has_fused_wrongly = False
            self.types.clear()
            self._effects.clear()
            for number, seed in sorted(seeds.items()):
                is_whole = self.flow.live[number] & self.flow.assigned <= seed.keys()
                if number in self.entries and (is_whole or number in self.types):
                    self._spread(number, seed)
            if not (self.survey.is_stale or self._has_fused_wrongly):
                return
        raise Refused("its attributes or lists take too many types")

    def refusal(self, number: int) -> str | None:
        step = self.flow.steps[number]
        if isinstance(step, Verbatim):
            return f"it has {step.what}"
        return next((each.refusal for each in self.all_effects(number) if each.refusal), None)

    def hides_state(self) -> bool:
        """Whether other code could see that a value is stale, while machine code holds it."""
        return bool(self.survey.outside.stored or self.flow.exposed & self.flow.assigned)

    def is_unsampled(self, number: int) -> bool:
        return any(each.is_unsampled for each in self.all_effects(number))

    def obstacle(self, top: int = 0) -> tuple[int, str] | None:
        """A step that keeps every turn of a loop from ending in machine code, and why.

        So does an inner loop that has such a step, and that no turn can avoid.
        """
        turn, found = self.flow.steps[top], None
        assert isinstance(turn, Turn)
        reached = [top]
        for number in reached:
            is_inner = number != top and isinstance(self.flow.steps[number], Turn)
            inner = self.obstacle(number) if is_inner else None
            ways = [] if inner else self.ways(number)
            if top in ways or self.is_unsampled(number):
                return None
            if not ways and (reason := self.refusal(number)):
                inner = number, reason
            found = max(filter(None, (found, inner)), default=None)
            reached += [way for way in ways if top < way < turn.end and way not in reached]
        return found

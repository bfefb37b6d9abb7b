"""A loop compiled for some types, or the reason that it cannot be."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from lazyjit.ir import validation
from lazyjit.ir.procedure import Procedure, validate_procedure
from lazyjit.loops import objects
from lazyjit.loops.flow import Flow, Perform, Refused, StepPlace, Turn
from lazyjit.loops.handover import Handover
from lazyjit.loops.heap import Heap
from lazyjit.loops.independence import Independence, independence_of
from lazyjit.loops.inference import Inference, Types
from lazyjit.loops.kinds import NumberKind, kind_of
from lazyjit.loops.lessons import Lessons
from lazyjit.loops.rehearsing import Effects
from lazyjit.loops.routes import Cells
from lazyjit.loops.spelling import IN_PLACE
from lazyjit.loops.surroundings import is_among
from lazyjit.loops.translate import Translator
from lazyjit.loops.watching import require_watchable

_FAILED_TEST = "it met an error, a warning, a big int, a long row or an item of another type"

DELEGATION_COST, _ROW_SAVING, _INNER_TURNS = 2, 10, 8
_FREE = {"copy", "bound", "tuple", "truth", "count", "has_item", "attribute", "assume", "unpack"}

LoadProcedure = Callable[[Procedure], Callable[[int], int]]


def _require_alignable(flow: Flow, ours: frozenset[str]) -> None:
    """Plain Python leaves `abs` and some `**=` to NumPy, where steps would use our formulas."""
    operations = {getattr(step, "operation", "") for step in flow.steps}
    if "absolute" in ours or ("power" in ours and f"{IN_PLACE}Pow" in operations):
        raise Refused("it may take a power or a modulus, as kernels of this call have")


def _saving(step: Perform, effects: Effects) -> int:
    """Roughly what machine code gains on a step, in operations on Python's own numbers."""
    if effects.is_delegated:
        return -DELEGATION_COST
    if effects.route or step.operation in _FREE:
        return 0
    if effects.is_heavy or any(hasattr(kind, "ndim") for kind in effects.results):
        return _ROW_SAVING
    return 3 if any(isinstance(x, NumberKind) and not x.is_python for x in effects.results) else 1


def _mostly_delegated(inference: Inference) -> tuple[int, str] | None:
    """A step that Python would run from machine code, if those cost more than the rest save."""
    flow, balance, delegated = inference.flow, 0, []
    loops = [range(k, step.end) for k, step in enumerate(flow.steps) if isinstance(step, Turn)]
    for number in inference.types:
        if isinstance(step := flow.steps[number], Perform):
            if inference.is_unsampled(number) and not inference.ways(number):
                return None  # what follows is unknown
            effects = [each for each in inference.all_effects(number) if not each.refusal]
            delegated += [number] * any(each.is_delegated for each in effects)
            weight = _INNER_TURNS ** sum(number in loop for loop in loops)
            balance += weight * max((_saving(step, each) for each in effects), default=0)
    return (delegated[0], "it leaves most of its work to Python's objects") if balance < 0 else None


class Version:
    """A flow with the types of the moment. `compile` makes its machine code."""

    def __init__(
        self, flow: Flow, ours: frozenset[str], lessons: Lessons, seeds: Mapping[int, Types]
    ) -> None:
        """The seeds are those of an earlier version."""
        self.flow, self.ours, self.lessons = flow, ours, lessons
        self.seeds = {number: dict(types) for number, types in seeds.items()}
        self.refusal: tuple[int, str] | None = None  # with its step
        self.handover: Handover | None = None
        self.independence: Independence | None = None
        self._refusals: dict[int, tuple[int, str]] = {}  # by checkpoint

    def compile(self, top: int, cells: Cells, loader: LoadProcedure, *, may_wait: bool) -> None:
        """`top` is the turn that the loop is at.

        It `may_wait`, with neither code nor refusal, if Python should sample some steps first.
        """
        inference = Inference(self.flow, cells, self.ours, self.lessons)
        self.outside = inference.survey.outside
        try:
            _require_alignable(self.flow, self.ours)
            if top:
                inference.run(self.seeds)
            self._seed(top, cells, inference)
            inference.run(self.seeds)
            self.refusal = inference.obstacle(0 if 0 in inference.types else top)
            self.refusal = self.refusal or _mostly_delegated(inference)
            if not (
                self.refusal or (may_wait and any(map(inference.is_unsampled, inference.types)))
            ):
                self._translate(inference, loader)
        except Refused as refusal:
            self.refusal = top, str(refusal)

    def _seed(self, top: int, cells: Cells, inference: Inference) -> None:
        heap, seed = Heap(), self.seeds.setdefault(top, {})
        heap.found = inference.survey.found
        for name in sorted(self.flow.live[top] & self.flow.assigned):
            value = objects.contents(cells[name])
            if not is_among(value, inference.types.get(top, {}).get(name, ()), heap):
                seed[name] = tuple(dict.fromkeys((*seed.get(name, ()), kind_of(value))))

    def _translate(self, inference: Inference, loader: LoadProcedure) -> None:
        self.independence = independence_of(inference)
        translator = Translator(inference, has_last_turn=self.independence is not None)
        procedure = translator.procedure()
        if translator.layout.watch_table:
            require_watchable(self.outside, inference.survey.found, inference.hides_state())
        if procedure.holds_lock:
            self.independence = None
        if validation.enabled:
            validate_procedure(procedure)
        for number, start in translator.checkpoints.items():
            if reason := inference.refusal(number):
                self._refusals[start] = number, reason
        self.handover = Handover(inference, translator, loader(procedure))

    def reason_for_stop(self, start: int) -> tuple[StepPlace, str]:
        """Why machine code is likely to have left a step to Python."""
        number, reason = self._refusals.get(start, (start, _FAILED_TEST))
        return self.flow.steps[number].place, reason

    def is_refusal_for(self, top: int, cells: Cells, heap: Heap) -> bool:
        """Once the surroundings have been found."""
        seed = self.seeds.get(top)
        if seed is None:
            return False
        outside = ((heap.found[route], kinds) for route, kinds in self.outside.places().items())
        own = ((objects.contents(cells[name]), kinds) for name, kinds in seed.items())
        return all(is_among(value, kinds, heap) for value, kinds in (*outside, *own))

"""A loop compiled for some types, or the reason that it cannot be."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from lazyjit.ir import validation
from lazyjit.ir.procedure import Procedure, validate_procedure
from lazyjit.loops import objects
from lazyjit.loops.flow import Flow, Refused, StepPlace
from lazyjit.loops.handover import Handover
from lazyjit.loops.heap import Heap
from lazyjit.loops.independence import Independence, independence_of
from lazyjit.loops.inference import Inference, Types
from lazyjit.loops.kinds import kind_of
from lazyjit.loops.lessons import Lessons
from lazyjit.loops.routes import Cells
from lazyjit.loops.spelling import IN_PLACE
from lazyjit.loops.surroundings import is_among
from lazyjit.loops.translate import Translator

_FAILED_TEST = "it met an error, a warning, a big int, a long row or an item of another type"

LoadProcedure = Callable[[Procedure], Callable[[int], int]]


def _require_alignable(flow: Flow, ours: frozenset[str]) -> None:
    """Plain Python leaves `abs` and some `**=` to NumPy, where steps would use our formulas."""
    operations = {getattr(step, "operation", "") for step in flow.steps}
    if "absolute" in ours or ("power" in ours and f"{IN_PLACE}Pow" in operations):
        raise Refused("it may take a power or a modulus, as kernels of this call have")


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

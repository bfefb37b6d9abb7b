"""Run a flow's steps in Python, from wherever machine code stopped to the top of a turn.

Each straight run of steps becomes a function on the user's file and lines, whose variables are the
loop's own cells. So errors and warnings are Python's own.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from lazyjit.loops import spelling
from lazyjit.loops.flow import (
    Finish,
    Flow,
    Jump,
    Known,
    Perform,
    StepPlace,
    Term,
    Turn,
    Unless,
    Verbatim,
    reads,
    target_of,
)
from lazyjit.loops.spelling import SUPPORT

_CONSTANTS, _SAMPLE = "_lazyjit_constants", "_lazyjit_sample"
_NEVER_DELEGATED = ("copy", "unbind", "global", "cell", "count", "tuple", "slice", "has_item")

Sampler = Callable[[int, tuple[Any, ...], Any], None]  # of a step's number, variables and result


class Stepper:
    """The code for a flow's runs of steps. `hooks` names a variable that aligns ufuncs, if any."""

    def __init__(self, flow: Flow, hooks: str, sample: Sampler | None) -> None:
        self.flow, self._hooks = flow, hooks
        self._constants: list[Any] = []
        self._own = {SUPPORT: CellType(spelling), _CONSTANTS: CellType(self._constants)}
        self._own |= {_SAMPLE: CellType(sample)} if sample else {}
        self._codes: dict[int, CodeType] = {}

    def function(self, start: int, cells: Mapping[str, CellType]) -> Callable[[], int]:
        """A function that runs some steps from this one, and gives the number of the next."""
        if start not in self._codes:
            self._codes[start] = self._compile(start)
        code, owner = self._codes[start], cells[self.flow.steps[start].place.function]
        closure = tuple([self._own.get(name) or cells[name] for name in code.co_freevars])
        return FunctionType(code, owner.cell_contents.__globals__, None, None, closure)

    def _term(self, term: Term) -> str:
        if not isinstance(term, Known):
            return term
        self._constants.append(term.value)
        position = next(k for k, value in enumerate(self._constants) if value is term.value)
        return f"{_CONSTANTS}[{position}]"

    def _statements(self, number: int) -> list[ast.stmt]:
        match step := self.flow.steps[number]:
            case Verbatim(statement=statement):
                return [copy.deepcopy(statement)]
            case Perform(operands=operands):
                text = spelling.statements(step, list(map(self._term, operands)), self._hooks)
                if _SAMPLE in self._own and step.target and step.operation not in _NEVER_DELEGATED:
                    given = "".join(f"{term}, " for term in operands if isinstance(term, str))
                    noted = f"{_SAMPLE}({number}, _lazyjit_given, {step.target})"
                    text = f"_lazyjit_given = ({given}); {text}; {noted}; del _lazyjit_given"
            case _:
                text = "pass"
        return spelling.at_line(text, step.place.line)

    def _release(self, number: int, following: int) -> str:
        """Let go of the flow's own variables, as Python would of a temporary."""
        flow, step = self.flow, self.flow.steps[number]
        dead = (flow.live[number] | {target_of(step)}) - flow.live[following] - flow.shared
        return "".join(f"{name} = None; " for name in sorted(dead & flow.assigned))  # type: ignore[type-var]

    def _compile(self, start: int) -> CodeType:
        steps, body, number = self.flow.steps, [], start
        first, names = steps[start].place, {*self._own, self._hooks} - {""}
        while True:
            step, line = steps[number], steps[number].place.line
            names |= {*reads(step), *filter(None, [target_of(step)])}
            names |= self.flow.live[number] - self.flow.shared
            body += self._statements(number)
            if isinstance(step, Unless):
                leave = f"if not {step.test}: {self._release(number, step.goal)}return {step.goal}"
                body += spelling.at_line(leave, line)
            following = step.goal if isinstance(step, Jump) else number + 1
            body += spelling.at_line(self._release(number, following), line)
            after = steps[following]
            is_joined = len(self.flow.predecessors[following]) > 1
            if (
                is_joined
                or isinstance(after, Turn | Finish)
                or (after.place.function, after.place.name) != (first.function, first.name)
            ):
                break
            number = following
        listed = ", ".join(sorted(names))
        (outer,) = spelling.at_line(f"def _({listed}):\n def _():\n  nonlocal {listed}", first.line)
        inner: Any = outer.body[0]  # type: ignore[attr-defined]
        inner.body += body + spelling.at_line(f"return {following}", line)
        return _compiled(outer, first, depth=2)


def _compiled(definition: ast.stmt, place: StepPlace, depth: int = 1) -> CodeType:
    code = compile(ast.Module([definition], []), place.filename, "exec", dont_inherit=True)
    for _ in range(depth):
        code = next(const for const in code.co_consts if isinstance(const, CodeType))
    return code.replace(co_name=place.name, co_qualname=place.name)


@lru_cache(256)
def _on_line(place: StepPlace, parameters: str, body: str) -> CodeType:
    return _compiled(spelling.at_line(f"def _({parameters}): {body}", place.line)[0], place)


def code_of_step(step: Perform) -> CodeType:
    """For a function on the user's line, which is given a step's operands and gives its result."""
    names = [f"_lazyjit_{position}" for position in range(len(step.operands))]
    text = spelling.statements(step._replace(target=step.target and "result"), names, "")
    ending = "; return result" if step.target else ""
    return _on_line(step.place, ", ".join([*names, SUPPORT]), text + ending)


def function_of_step(code: CodeType, holder: FunctionType) -> FunctionType:
    return FunctionType(code, holder.__globals__, None, (spelling,))


def raise_at(place: StepPlace, error: BaseException) -> None:
    """Raise it again, with the user's line in place of the frame that caught it."""
    inner = error.__traceback__ and error.__traceback__.tb_next
    FunctionType(_on_line(place, "error", "raise error"), {})(error.with_traceback(inner))


def as_unbound_local(error: NameError, code: CodeType) -> NameError:
    """The error for a variable of the user's function, which to a run of steps is a free one."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if type(error) is not NameError or not last or error.name in code.co_freevars:
        return error
    steps = last.tb_frame.f_code
    if error.name not in steps.co_freevars or not any(
        x.startswith("_lazyjit_") for x in steps.co_freevars
    ):
        return error
    name = str(error.name)
    if name.startswith("_lazyjit_"):
        name = name.removeprefix("_lazyjit_").rpartition("_")[0]
    if steps.co_name in ("<genexpr>", "<listcomp>"):  # to which it is a free variable too
        return spelling.unbound_free(name).with_traceback(error.__traceback__)
    words = f"cannot access local variable {name!r} where it is not associated with a value"
    return UnboundLocalError(words).with_traceback(error.__traceback__)

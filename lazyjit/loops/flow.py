"""A loop nest as a flow graph of untyped steps, which Python and machine code can both run.

Each step is one of Python's operations on variables, so either of the two can take over from the
other between any two steps.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, final

from lazyjit.structs import TupleStruct

FUNCTION = "_lazyjit_function"  # the variable that holds a function with the loop's globals
TURNS = "_lazyjit_turns"  # how many items the outermost `for` has taken
RESULT = "_lazyjit_result"  # what `return` gave


class Refused(Exception):
    """Machine code cannot do something. The argument says what, in the user's terms."""


@final
class Known:
    """An operand that is fixed when the loop is lifted."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


Term = str | Known  # a variable's name, or a constant


class StepPlace(TupleStruct):
    """Where a step is in the user's code."""

    name: str  # of the function
    filename: str
    line: int
    function: str  # the variable that holds that function


class Perform(TupleStruct):
    """`target = operation(*operands)`. `spelling.py` has each operation's Python."""

    place: StepPlace
    target: str | None
    operation: str
    operands: tuple[Term, ...]
    detail: Any = None  # an attribute's or a global's name, or a call's keywords


class Verbatim(TupleStruct):
    """A statement that only Python can run."""

    place: StepPlace
    statement: ast.stmt
    variables: tuple[str, ...]  # all that it may read
    assigned: tuple[str, ...]  # all that it may bind
    what: str
    target: str | None = None  # one that it is sure to bind


class Unless(TupleStruct):
    """Go to a step if the test, which is a bool, is false."""

    place: StepPlace
    test: str
    goal: int


class Jump(TupleStruct):
    place: StepPlace
    goal: int


class Turn(TupleStruct):
    """The top of a loop, whose steps end before `end`. Machine code starts only at these."""

    place: StepPlace
    end: int


class Ending(Enum):
    EXHAUSTED = auto()
    BROKE = auto()
    RETURNED = auto()


class Finish(TupleStruct):
    place: StepPlace
    ending: Ending


FlowStep = Perform | Verbatim | Unless | Jump | Turn | Finish


def reads(step: FlowStep) -> list[str]:
    match step:
        case Perform(operands=operands):
            own = [term for term in operands if isinstance(term, str)]
        case Verbatim(variables=variables):
            own = list(variables)
        case Unless(test=test):
            own = [test]
        case Finish(ending=Ending.RETURNED):
            own = [RESULT]
        case _:
            own = []
    return [*own, step.place.function]


def target_of(step: FlowStep) -> str | None:
    return step.target if isinstance(step, Perform | Verbatim) else None


@dataclass(frozen=True, eq=False)
class Flow:
    """The first step is the outermost loop's `Turn`."""

    steps: tuple[FlowStep, ...]
    shared: frozenset[str]  # the variables of the user's function; the others are the flow's own
    seen_later: frozenset[str]  # those of them that other code may read
    exposed: frozenset[str]  # those that a closure may read or assign while the loop runs
    builtins: tuple[str, ...]  # the names of those that its steps spell out

    def successors(self, number: int) -> tuple[int, ...]:
        match self.steps[number]:
            case Finish():
                return ()
            case Jump(goal=goal):
                return (goal,)
            case Unless(goal=goal):
                return number + 1, goal
        return (number + 1,)

    def loop_of(self, number: int) -> int:
        """The top of the innermost loop that holds a step, or else of the outermost."""
        tops = range(number, 0, -1)
        return next((k for k in tops if getattr(self.steps[k], "end", 0) > number), 0)

    @cached_property
    def predecessors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.steps]
        for number in range(len(self.steps)):
            for following in self.successors(number):
                found[following].append(number)
        return found

    @cached_property
    def assigned(self) -> frozenset[str]:
        """The variables that some step may bind."""
        verbatim = (name for s in self.steps if isinstance(s, Verbatim) for name in s.assigned)
        return frozenset({*filter(None, map(target_of, self.steps)), *verbatim})

    @cached_property
    def variables(self) -> frozenset[str]:
        return self.assigned.union(self.shared, *map(reads, self.steps))

    @cached_property
    def live(self) -> list[frozenset[str]]:
        """Before each step, the variables whose values the loop may yet read."""
        live = [frozenset[str]()] * len(self.steps)
        waiting = list(range(len(self.steps)))
        while waiting:
            step = self.steps[number := waiting.pop()]
            after = frozenset[str]().union(*(live[k] for k in self.successors(number)))
            before = (after - {target_of(step)}).union(reads(step))
            if before != live[number]:
                live[number] = before
                waiting += self.predecessors[number]
        return live

    @cached_property
    def kept(self) -> frozenset[str]:
        """The assigned variables that must be right wherever Python takes over.

        An enclosing loop may run this one again, which then reads what is live at its top.
        """
        return self.assigned & (self.seen_later | (self.live[0] & self.shared))


def _lines(flow: Flow) -> Iterator[str]:
    for number, step in enumerate(flow.steps):
        match step:
            case Perform(_, target, operation, operands, detail):
                parts = [*map(str, operands), *[repr(detail)] * bool(detail)]
                text = f"{f'{target} = ' * bool(target)}{operation}({', '.join(parts)})"
            case Verbatim(statement=statement):
                text = f"in Python: {ast.unparse(statement).splitlines()[0]}"
            case Unless(_, test, goal):
                text = f"unless {test}: goto {goal}"
            case Jump(_, goal):
                text = f"goto {goal}"
            case Turn():
                text = "turn"
            case Finish(_, ending):
                text = ending.name.lower()
        yield f"{number:4}  {text}  # line {step.place.line}"


def flow_text(flow: Flow) -> str:
    return "\n".join(_lines(flow)).replace("_lazyjit_", "")

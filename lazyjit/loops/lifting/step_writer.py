"""Write the steps of a flow, and keep track of which variable each of the user's names is."""

from __future__ import annotations

import ast
import builtins
import copy
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from types import CellType, CodeType
from typing import Any

from lazyjit.loops import objects
from lazyjit.loops.flow import (
    FUNCTION,
    RESULT,
    FlowStep,
    Jump,
    Perform,
    Refused,
    StepPlace,
    Term,
    Unless,
    Verbatim,
)
from lazyjit.loops.source import LoopSource
from lazyjit.loops.spelling import MISSING

MOST_STEPS = 2500  # compiling takes about a millisecond for each
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_JUMPS = (ast.Return, ast.Break, ast.Continue)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_WORDS = {
    **dict.fromkeys(COMPREHENSIONS, "a comprehension"),
    ast.JoinedStr: "an f-string",
    ast.Dict: "a dict",
    ast.Set: "a set",
    ast.Delete: "del",
    ast.Call: "a call with * or **",
    ast.FunctionDef: "a def",
}


@dataclass
class Scope:
    """The function whose code is being lifted: the loop's own, or an inlined helper."""

    code: CodeType
    function: Any
    holder: str  # the variable that holds the function
    names: dict[str, str]  # its variables, with their names in the flow
    values: dict[str, Any]  # what they are likely to hold
    result: str = RESULT
    returns: list[int] = field(default_factory=list)
    loops: list[tuple[int, list[int]]] = field(default_factory=list)  # the top, and the breaks
    is_helper: bool = False
    inner: str = ""  # the name of the frame that Python gives the comprehension being lifted


def frame_name(comprehension: type) -> str:
    if comprehension is ast.GeneratorExp:
        return "<genexpr>"
    return "<listcomp>" * (sys.version_info < (3, 12))


def _jumps_out(node: ast.AST, is_in_loop: bool = False) -> bool:
    if isinstance(node, ast.Return) or (isinstance(node, _JUMPS) and not is_in_loop):
        return True
    if isinstance(node, SCOPES):
        return False
    inner = node.body if isinstance(node, ast.For | ast.While) else []
    return any(_jumps_out(x, is_in_loop or x in inner) for x in ast.iter_child_nodes(node))


class StepWriter:
    """The steps so far, and the scope whose code is being lifted."""

    def __init__(self, source: LoopSource, cells: Mapping[str, CellType], is_aligned: bool) -> None:
        self._source, self._is_aligned = source, is_aligned
        self._steps: list[FlowStep] = []
        self._numbers = count()
        self._line = source.node.lineno
        self._callers: list[CodeType] = [source.code]
        values = {name: objects.contents(cells[name]) for name in source.variables}
        names = {name: name for name in source.variables}
        names |= {name: self._temporary(name) for name in source.own}
        function = cells[FUNCTION].cell_contents
        self._closure = list(
            zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        )
        self._scope = Scope(source.code, function, FUNCTION, names, values)
        self._scope.inner = frame_name(ast.ListComp) if source.own else ""
        self._builtins: dict[str, None] = {}

    @property
    def _place(self) -> StepPlace:
        code = self._scope.code
        return StepPlace(
            self._scope.inner or code.co_name, code.co_filename, self._line, self._scope.holder
        )

    def _add(self, step: FlowStep) -> int:
        if len(self._steps) == MOST_STEPS:
            raise Refused("it is too long")
        self._steps.append(step)
        return len(self._steps) - 1

    def _temporary(self, name: str = "t") -> str:
        return f"_lazyjit_{name}_{next(self._numbers)}"

    def _apply(self, operation: str, *operands: Term, detail: Any = None) -> str:
        return self._set(self._temporary(), operation, *operands, detail=detail)

    def _set(self, target: str, operation: str, *operands: Term, detail: Any = None) -> str:
        self._add(Perform(self._place, target, operation, operands, detail))
        return target

    def _do(self, operation: str, *operands: Term, detail: Any = None) -> None:
        self._add(Perform(self._place, None, operation, operands, detail))

    def _jump(self, goal: int = -1) -> int:
        return self._add(Jump(self._place, goal))

    def _unless(self, test: str) -> int:
        return self._add(Unless(self._place, test, -1))

    def _land(self, jumps: Sequence[int]) -> None:
        """Aim these jumps at the next step."""
        for number in jumps:
            step = self._steps[number]
            assert isinstance(step, Jump | Unless)
            self._steps[number] = step._replace(goal=len(self._steps))

    def _verbatim(self, node: ast.stmt, what: ast.AST, target: str | None = None) -> None:
        scope, words = self._scope, _WORDS.get(type(what), type(what).__name__.lower())
        if _jumps_out(node):
            raise Refused(f"it leaves {words} by break, continue or return")
        if any(isinstance(x, ast.Global | ast.Nonlocal) for x in ast.walk(node)):
            raise Refused(f"it declares a variable within {words}")
        node = copy.deepcopy(node)
        is_renamed = scope.is_helper or any(k != v for k, v in scope.names.items())
        mentioned, assigned, comprehended = set(), set(), set()
        for part in ast.walk(node):
            if isinstance(part, ast.comprehension):
                comprehended |= {x.id for x in ast.walk(part.target) if isinstance(x, ast.Name)}
        for part in ast.walk(node):
            binds = getattr(part, "name", None) or getattr(part, "rest", None)
            if isinstance(part, ast.alias):
                binds = part.asname or part.name.partition(".")[0]
            if is_renamed and (binds or isinstance(part, (*SCOPES, ast.GeneratorExp))):
                raise Refused(f"a helper or a comprehension has {words}")
            if isinstance(part, ast.Name) and part.id != target:
                if self._is_free(part.id):
                    raise Refused(f"a helper uses a closure's variable in {words}")
                binds = None if isinstance(part.ctx, ast.Load) else part.id
                if part.id in scope.names:
                    mentioned.add(scope.names[part.id])
                part.id = scope.names.get(part.id, part.id)
            if binds in scope.names:
                assigned.add(scope.names[binds])
            elif binds and binds not in comprehended:
                raise Refused(f"it binds {binds} within {words}")
        node = self._source.aligned(node) if self._is_aligned else node
        variables = tuple(sorted(mentioned | assigned))
        self._add(Verbatim(self._place, node, variables, tuple(sorted(assigned)), words, target))

    def _is_global(self, name: str) -> bool:
        """Whether the name is, for now, the builtin. An inner loop tests that when it starts."""
        is_builtin = self._peek(ast.Name(name)) is getattr(builtins, name)
        code = self._scope.code  # the outermost iterable's variables are not among the loop's
        is_local = name in (
            *self._scope.names,
            *code.co_varnames,
            *code.co_cellvars,
            *code.co_freevars,
        )
        if not is_builtin or is_local:
            return False
        self._builtins[name] = None
        return True

    def _is_free(self, name: str) -> bool:
        scope = self._scope
        return scope.is_helper and name in scope.code.co_freevars and name not in scope.names

    def _peek(self, node: ast.expr) -> Any:
        """What an expression gives now, if that can be had for nothing."""
        scope = self._scope
        match node:
            case ast.Name(name) if name in scope.names:
                return scope.values.get(name, MISSING)
            case ast.Name(name) if self._is_free(name):
                position = scope.code.co_freevars.index(name)
                return objects.contents(scope.function.__closure__[position])
            case ast.Name(name):
                return objects.global_of(scope.function, name)
            case ast.Attribute(value, name) if (holder := self._peek(value)) is not MISSING:
                return objects.attribute(holder, name)
        return MISSING

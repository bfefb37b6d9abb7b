"""Lift calls, with the steps of the user's helpers in their place."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

from lazyjit.loops import objects, spelling
from lazyjit.loops.flow import (
    FUNCTION,
    Flow,
    Known,
    Refused,
    Term,
)
from lazyjit.loops.lifting.statements import StatementLifter, check_names
from lazyjit.loops.lifting.step_writer import Scope
from lazyjit.loops.source import LoopSource

_DEEPEST_HELPERS = 8
_UNINLINED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class _Lifter(StatementLifter):
    def _call(self, node: ast.Call) -> str:
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        keywords = tuple(str(keyword.arg) for keyword in node.keywords)
        terms, result = self._values([node.func, *given]), self._temporary()
        self._line, ends = node.func.end_lineno or node.lineno, []
        before = len(self._steps), self._scope, self._line, len(self._callers)
        try:
            ends = self._inline(self._peek(node.func), terms, given, keywords, result)
        except Refused:
            length, self._scope, self._line, depth = before
            del self._steps[length:], self._callers[depth:]
        self._set(result, "call", *terms, detail=keywords)
        self._land(ends)
        return result

    def _inline(
        self,
        callee: Any,
        terms: list[Term],
        given: list[ast.expr],
        keywords: tuple[str, ...],
        result: str,
    ) -> list[int]:
        """The helper's steps, up to the call for any other callee. Gives the jumps past that."""
        function, outer, line = spelling.function_of(callee), self._scope, self._line
        if type(function) is not FunctionType:
            return []
        code, is_method = function.__code__, function is not callee
        is_recursive = code in self._callers or len(self._callers) > _DEEPEST_HELPERS
        if is_recursive or code.co_flags & _UNINLINED or code.co_kwonlyargcount:
            return []
        if (node := self._source.definition_of(function)) is None:
            return []
        body = (
            node.body
            if isinstance(node.body, list)
            else [ast.Return(node.body, lineno=node.lineno)]
        )
        for statement in body:
            check_names(statement)
        defaults = function.__defaults__ or ()
        tested = terms[0], Known(code), Known(is_method), Known(len(defaults))
        otherwise = [self._unless(self._apply("runs", *tested))]
        holder, common = self._apply("function_of", terms[0]), {}
        for position, cell in enumerate(function.__closure__ or ()):
            for own, (name, other) in enumerate(self._closure):
                if cell is other and name in self._source.variables:
                    common[code.co_freevars[position]] = name
                    is_same = self._apply("shares", holder, FUNCTION, detail=(position, own))
                    otherwise.append(self._unless(is_same))
        arguments = list(zip(terms[1:], map(self._peek, given), strict=True))
        if is_method:
            owner = self._apply("attribute", terms[0], detail="__self__")
            arguments.insert(0, (owner, callee.__self__))
        bound = _bind(code, arguments, keywords)
        for position, name in enumerate(reversed(code.co_varnames[: code.co_argcount])):
            if name not in bound:
                if position >= len(defaults):
                    raise Refused("an argument is missing")
                held = self._apply("attribute", holder, detail="__defaults__")
                bound[name] = self._apply("item", held, Known(~position)), defaults[~position]
        names = {name: self._temporary(name) for name in code.co_varnames + code.co_cellvars}
        for name, variable in names.items():
            if name in bound:
                self._set(variable, "copy", bound[name][0])
            else:
                self._set(variable, "unbind")
        values = {name: value for name, (_, value) in bound.items()}
        values |= {name: objects.contents(dict(self._closure)[x]) for name, x in common.items()}
        scope = Scope(code, function, holder, names | common, values, result, is_helper=True)
        self._scope = scope
        self._callers.append(code)
        self._block(body)
        if not isinstance(body[-1], ast.Return):
            self._statement(ast.Return(None))
        self._callers.pop()
        self._scope, self._line = outer, line
        self._land(otherwise)
        return scope.returns


def _bind(code: CodeType, arguments: list[Any], keywords: tuple[str, ...]) -> dict[str, Any]:
    parameters, positional = code.co_varnames[: code.co_argcount], len(arguments) - len(keywords)
    by_name = parameters[max(positional, code.co_posonlyargcount) :]
    if positional > len(parameters) or not set(keywords) <= set(by_name):
        raise Refused("the arguments do not fit")
    return dict(zip(parameters[:positional] + keywords, arguments, strict=True))


def lift(source: LoopSource, cells: Mapping[str, CellType], *, is_aligned: bool) -> Flow:
    """The flow is right for any values. The present ones only say which helpers to inline."""
    return _Lifter(source, cells, is_aligned).flow()

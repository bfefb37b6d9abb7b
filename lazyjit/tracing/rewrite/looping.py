"""Copies of functions for calls that are left to NumPy: plain, but with loops that can compile."""

from __future__ import annotations

import ast
import builtins
import dis
import math
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from lazyjit import events
from lazyjit.frontend.concrete.packages import is_users
from lazyjit.loops.sites import LEDGER, VISIT_COST
from lazyjit.tracing.rewrite import outlining, source, texts
from lazyjit.tracing.rewrite.expressions import with_fields
from lazyjit.tracing.rewrite.loops import LoopRewriter
from lazyjit.tracing.rewrite.repeats import REPEATER
from lazyjit.tracing.rewrite.scopes import FunctionScope, NameKind
from lazyjit.tracing.rewrite.statements import hooked

_KEPT_FUNCTIONS = 2048
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_BACKWARD = frozenset(code for name, code in dis.opmap.items() if "BACKWARD" in name)

# A function whose copy has lost this many steps runs as it was written, for more and more calls.
_MOST_LOSS, _MOST_CREDIT = 20_000, 10_000_000
_FIRST_REST, _LONGEST_REST = 32, 1024
# A helper does so after so many calls in which no machine code has run.
_HELPER_PATIENCE, _HELPER_REST = 256, 16_384


@cache
def _libraries() -> tuple[object, ...]:
    """Those whose functions and methods have no loop. Naming `np.random` imports it."""
    generators = np.random.Generator, np.random.RandomState
    return np, np.ndarray, np.linalg, *generators, math, list, dict, set, str, deque


class _Copy:
    """A function's code, and its copy, which is None if that would gain nothing."""

    def __init__(self, original: CodeType, code: CodeType | None) -> None:
        self.original, self.code = original, code
        self._left, self._is_resting = _HELPER_PATIENCE, False
        self._gained, self._traces = LEDGER.gained, LEDGER.traces

    def is_worth_calling(self) -> bool:
        self._left -= 1
        if self._left <= 0 or self._traces != LEDGER.traces:
            is_idle = (self._gained, self._traces) == (LEDGER.gained, LEDGER.traces)
            self._is_resting = is_idle and not self._is_resting
            self._left = _HELPER_REST if self._is_resting else _HELPER_PATIENCE
            self._gained, self._traces = LEDGER.gained, LEDGER.traces
        return not self._is_resting


_copies: dict[int, _Copy] = {}  # by the id of the original


def _jumps_back(code: CodeType) -> bool:
    inner = (constant for constant in code.co_consts if type(constant) is CodeType)
    return not _BACKWARD.isdisjoint(code.co_code[::2]) or any(map(_jumps_back, inner))


def _may_loop(value: Any) -> bool:
    """Whether calling it may come to a loop of the user's, by the names that are bound now."""
    return any(_jumps_back(f.__code__) for f in texts.functions_near(value) if is_users(f))


class _Copier:
    """Sends the calls that may come to a loop through `with_loops`."""

    def __init__(self, function: FunctionType, definition: source.Definition) -> None:
        self._namespace, self._names = function.__globals__, FunctionScope(definition)
        self.loops = LoopRewriter(definition, self._names, "")
        self._wrapper = self.loops.constant(_Wrapper)
        self._idle: set[str] = set()  # the inner functions that come to no loop
        for node in ast.walk(definition.node):
            if isinstance(node, ast.FunctionDef) and not any(map(self._is_busy, ast.walk(node))):
                self._idle.add(node.name)

    def _is_busy(self, node: ast.AST) -> bool:
        is_loop = isinstance(node, ast.For | ast.While | ast.ListComp)
        return is_loop or (isinstance(node, ast.Call) and self._is_wanted(node.func))

    def _is_wanted(self, callee: ast.expr) -> bool:
        match callee:
            case ast.Name(name) if self._names.home(name) is NameKind.GLOBAL:
                if name not in self._namespace:
                    return not hasattr(builtins, name)
                return type(self._namespace[name]) is FunctionType and _may_loop(
                    self._namespace[name]
                )
            case ast.Name(name):
                return name not in self._idle
            case ast.Attribute(holder, name) if not isinstance(holder, ast.Constant):
                if isinstance(holder, ast.Name) and self._names.home(holder.id) is NameKind.GLOBAL:
                    module = self._namespace.get(holder.id)
                    if type(module) is ModuleType:
                        return type(found := vars(module).get(name)) is FunctionType and _may_loop(
                            found
                        )
                is_own = getattr(holder, "id", None) == "self"
                return is_own or not any(name in vars(library) for library in _libraries())
        return False

    def __call__(self, nodes: list[Any]) -> list[Any]:
        return list(map(self._copy, nodes))

    def _copy(self, node: Any) -> Any:
        if isinstance(node, list):
            return self(node)
        if not isinstance(node, ast.AST) or isinstance(node, _SCOPES):
            return node
        new = with_fields(node, **{name: self._copy(old) for name, old in ast.iter_fields(node)})
        if isinstance(new, ast.Call) and self._is_wanted(new.func):
            wrapped = ast.Call(ast.Attribute(self._wrapper, "of", ast.Load()), [new.func], [])
            new.func = ast.copy_location(wrapped, new.func)
            ast.copy_location(wrapped.func, wrapped)
        return new


def _copy_of(function: FunctionType) -> CodeType | None:
    if not (is_users(function) and _may_loop(function) and isinstance(hooked(function), CodeType)):
        return None
    if (definition := outlining.find(function)) is None:
        return None
    copier, node = _Copier(function, definition), definition.node
    try:
        is_lambda = isinstance(node, ast.Lambda)
        body = copier([node.body])[0] if is_lambda else copier.loops.block(node.body, copier)  # type: ignore[arg-type]
        code = copier.loops.linked(definition.compile(with_fields(node, body=body)))
    except (RecursionError, SyntaxError):
        return None
    original = function.__code__
    is_changed = code.co_code != original.co_code
    return code if is_changed and code.co_freevars == original.co_freevars else None


def with_loops(callee: Any, *, is_certain: bool = False) -> Any:
    """What to call in place of a function or a method, so that its loops can be compiled."""
    LEDGER.spent += VISIT_COST // 4
    function = callee.__func__ if type(callee) is MethodType else callee
    if type(function) is not FunctionType:
        return callee
    if (known := _copies.get(id(function.__code__))) is None:
        if len(_copies) >= _KEPT_FUNCTIONS:
            _copies.clear()
        known = _copies[id(function.__code__)] = _Copy(function.__code__, _copy_of(function))
    if known.code is None or not (is_certain or known.is_worth_calling()):
        return callee
    LEDGER.spent += VISIT_COST
    defaults, closure = function.__defaults__, function.__closure__
    copy = FunctionType(known.code, function.__globals__, None, defaults, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy if function is callee else MethodType(copy, callee.__self__)


class _Wrapper:
    of = staticmethod(with_loops)


def for_numpy(function: Any, repeater: Callable[[], Any]) -> Callable[..., Any]:
    """What to call, from now on, for the calls of a traced function that are left to NumPy."""
    if type(function) is partial:
        inner = for_numpy(function.func, repeater)
        is_same = inner is function.func
        return function if is_same else partial(inner, *function.args, **function.keywords)
    if with_loops(function, is_certain=True) is function:
        return function  # type: ignore[no-any-return]
    balance, resting, rest, traces = 0, 0, _FIRST_REST, LEDGER.traces

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal balance, resting, rest, traces
        if resting > 0 and traces == LEDGER.traces and not events.listeners:
            resting -= 1
            return function(*args, **kwargs)
        if traces != LEDGER.traces:
            balance, traces = max(balance, 0), LEDGER.traces
        before, token = LEDGER.gained - LEDGER.spent, REPEATER.set(repeater)
        try:
            result = with_loops(function, is_certain=True)(*args, **kwargs)
        finally:
            REPEATER.reset(token)
        balance += LEDGER.gained - LEDGER.spent - before
        balance = min(max(balance, -_MOST_LOSS), _MOST_CREDIT)
        is_losing = balance == -_MOST_LOSS
        resting, rest = (rest, min(2 * rest, _LONGEST_REST)) if is_losing else (0, _FIRST_REST)
        return result

    return call

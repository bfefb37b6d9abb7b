"""Copies of functions for calls that are left to NumPy: plain, but with loops that can compile."""

from __future__ import annotations

import ast
import builtins
import dis
import math
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from lazyjit.tracing.rewrite import source, texts
from lazyjit.tracing.rewrite.expressions import with_fields
from lazyjit.tracing.rewrite.loops import LoopRewriter, is_users
from lazyjit.tracing.rewrite.scopes import FunctionScope, NameKind
from lazyjit.tracing.rewrite.statements import hooked

_KEPT_FUNCTIONS = 2048
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_BACKWARD = frozenset(code for name, code in dis.opmap.items() if "BACKWARD" in name)
_LIBRARIES = (
    np,
    np.ndarray,
    np.linalg,
    np.random.Generator,
    np.random.RandomState,
    math,
    list,
    dict,
)

# By the id of the original, which is kept too. The copy is None if it would gain nothing.
_copies: dict[int, tuple[CodeType, CodeType | None]] = {}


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
                is_own = getattr(holder, "id", None) == "self"
                return is_own or not any(name in vars(library) for library in _LIBRARIES)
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
    if (definition := source.find(function)) is None:
        return None
    copier, node = _Copier(function, definition), definition.node
    try:
        is_lambda = isinstance(node, ast.Lambda)
        body = copier([node.body])[0] if is_lambda else copier.loops.block(node.body, copier)  # type: ignore[arg-type]
        code = copier.loops.linked(definition.compile(with_fields(node, body=body)))
    except (RecursionError, SyntaxError):
        return None
    return code if code.co_freevars == function.__code__.co_freevars else None


def with_loops(callee: Any) -> Any:
    """What to call in place of a function or a method, so that its loops can be compiled."""
    kind = type(callee)
    if kind is not FunctionType:
        if kind is MethodType and (copy := with_loops(callee.__func__)) is not callee.__func__:
            return MethodType(copy, callee.__self__)
        return callee
    original = callee.__code__
    if (known := _copies.get(id(original))) is None:
        if len(_copies) >= _KEPT_FUNCTIONS:
            _copies.clear()
        known = _copies[id(original)] = original, _copy_of(callee)
    if known[1] is None:
        return callee
    copy = FunctionType(known[1], callee.__globals__, None, callee.__defaults__, callee.__closure__)
    copy.__kwdefaults__ = callee.__kwdefaults__
    return copy


class _Wrapper:
    of = staticmethod(with_loops)


def for_numpy(function: Any) -> Callable[..., Any]:
    """What to call, from now on, for the calls of a traced function that are left to NumPy."""
    if type(function) is partial:
        inner = for_numpy(function.func)
        return (
            function
            if inner is function.func
            else partial(inner, *function.args, **function.keywords)
        )
    if (copy := with_loops(function)) is function:
        return copy  # type: ignore[no-any-return]
    inner = getattr(function, "__func__", function)
    code, defaults, named = inner.__code__, inner.__defaults__, inner.__kwdefaults__

    def call(*args: Any, **kwargs: Any) -> Any:
        is_same = inner.__code__ is code and inner.__defaults__ is defaults
        is_same = is_same and inner.__kwdefaults__ is named
        return (copy if is_same else with_loops(function))(*args, **kwargs)

    return call

"""Copies of functions that run as plain Python, but let a hook choose how each call is made.

`f(x)` becomes `prepare(f, x)()`, so no frame comes between the two functions.
"""

from __future__ import annotations

import ast
import builtins
import inspect
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lazyjit.tracing.rewrite import source
from lazyjit.tracing.rewrite.expressions import with_fields
from lazyjit.tracing.rewrite.statements import hooked

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.GeneratorExp)
_PLACEHOLDER = "\0detacher"
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def preparing_copy(function: FunctionType, hook: object) -> CodeType | None:
    """The code with its calls sent to `hook.prepare`. None unless a trace would inline it too."""
    original = function.__code__
    if original.co_flags & _SUSPENDS or not isinstance(hooked(function), CodeType):
        return None
    if (definition := source.find(function)) is None:
        return None

    def is_numpys(callee: ast.expr) -> bool:
        is_name = isinstance(callee, ast.Name)
        while isinstance(callee, ast.Attribute):
            callee = callee.value
        if not isinstance(callee, ast.Name) or callee.id in _locals_of(original):
            return False
        found = function.__globals__.get(callee.id)
        if found is None:
            return is_name and hasattr(builtins, callee.id)
        return type(found) is ModuleType and found.__name__.partition(".")[0] == "numpy"

    def copy(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(copy, node))
        if not isinstance(node, ast.AST) or isinstance(node, _SCOPES):
            return node
        new = with_fields(node, **{name: copy(old) for name, old in ast.iter_fields(node)})
        if not isinstance(new, ast.Call) or is_numpys(new.func):
            return new
        prepare = ast.Attribute(ast.Constant(_PLACEHOLDER), "prepare", ast.Load())
        prepared = ast.Call(prepare, [new.func, *new.args], new.keywords)
        for part in (prepare.value, prepare, prepared):
            ast.copy_location(part, new)
        return ast.copy_location(ast.Call(prepared, [], []), new)

    try:
        node = definition.node
        code = _linked(definition.compile(with_fields(node, body=copy(node.body))), hook)
    except (RecursionError, SyntaxError):
        return None
    return code if code.co_freevars == original.co_freevars else None


def _locals_of(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames + code.co_cellvars + code.co_freevars


def _linked(code: CodeType, hook: object) -> CodeType:
    def link(constant: object) -> object:
        if type(constant) is CodeType and _PLACEHOLDER in _strings_of(constant):
            return _linked(constant, hook)
        return hook if type(constant) is str and constant == _PLACEHOLDER else constant

    return code.replace(co_consts=tuple(map(link, code.co_consts)))


def _strings_of(code: CodeType) -> set[str]:
    inner = (_strings_of(constant) for constant in code.co_consts if type(constant) is CodeType)
    return {constant for constant in code.co_consts if type(constant) is str}.union(*inner)

"""The copy of a block that runs once a trace has bailed out: plain Python, on real values.

Its one hook, on calls and powers, lets a ufunc keep the formula that kernels have used for it.
"""

from __future__ import annotations

import ast
import builtins
from typing import Any

from lazyjit.tracing.rewrite.expressions import HOOKS, hook, variable, with_fields

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_UNCONCERNED = frozenset(vars(builtins)) - {"pow"}


def plain_copy(nodes: list[Any]) -> list[Any]:
    """The statements or expressions, less the function's `global` and `nonlocal` declarations."""
    return [_copy(node) for node in nodes]


def _copy(node: Any) -> Any:
    if isinstance(node, list):
        return plain_copy(node)
    if not isinstance(node, ast.AST) or isinstance(node, _SCOPES):
        return node
    new = with_fields(node, **{name: _copy(old) for name, old in ast.iter_fields(node)})
    match new:
        case ast.Global() | ast.Nonlocal():
            return ast.copy_location(ast.Pass(), node)
        case ast.Call(ast.Attribute(ast.Constant())):  # a method of a literal, or of a loop's site
            return new
        case ast.Call(ast.Attribute(ast.Name(holder))) if holder == HOOKS:
            return new
        case ast.Call(func) if getattr(func, "id", None) not in _UNCONCERNED:
            return with_fields(new, func=hook(func, "aligned", func))
        case ast.BinOp(left, ast.Pow(), right) if getattr(right, "value", None) != 2:
            power = hook(node, "aligned", ast.Attribute(variable(HOOKS), "pow", ast.Load()))
            return ast.copy_location(ast.Call(power, [left, right], []), node)
        case ast.AugAssign(ast.Name(name), ast.Pow(), right):
            power = hook(node, "aligned", ast.Attribute(variable(HOOKS), "ipow", ast.Load()))
            value = ast.copy_location(ast.Call(power, [variable(name), right], []), node)
            return ast.copy_location(ast.Assign([new.target], value), node)
    return new

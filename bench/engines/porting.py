"""What every engine shares: a prepared call, and the rewriting of a function with its helpers."""

import ast
import inspect
import textwrap
import types
from collections.abc import Callable
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Prepared(NamedTuple):
    run: Callable[[], Any]  # does the work once
    observe: Callable[[Any], tuple[Any, Any]]  # from what `run` gave: the result and the arguments


def direct(fn: Function, args: tuple[Any, ...]) -> Prepared:
    return Prepared(lambda: fn(*args), lambda result: (result, args))


def with_helpers(fn: Function) -> dict[str, Function]:
    """`fn` and the helpers of its own module that it reaches."""
    found = {fn.__name__: fn}
    for name in fn.__code__.co_names:
        value = fn.__globals__.get(name)
        if isinstance(value, types.FunctionType) and value.__module__ == fn.__module__:
            found |= with_helpers(value)
    return found


def port(
    fn: Function, scope: dict[str, Any], rewrite: Callable[[ast.FunctionDef], ast.AST]
) -> Function:
    """`fn` and its helpers, rewritten and defined again in `scope`."""
    for original in with_helpers(fn).values():
        definition = ast.parse(textwrap.dedent(inspect.getsource(original))).body[0]
        exec(ast.unparse(rewrite(definition)), scope)
    return scope[fn.__name__]

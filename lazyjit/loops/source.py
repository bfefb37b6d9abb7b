"""What the tracer tells the loop compiler about one loop of a function."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType

from lazyjit.structs import TupleStruct

ADAPTERS = ("enumerate", "zip", "reversed")


class LoopSource(TupleStruct):
    node: ast.For | ast.While
    code: CodeType  # of the function, as the user wrote it
    variables: frozenset[str]  # the names in the loop that are not globals
    own: tuple[str, ...]  # a comprehension's targets, which are not among them
    seen_later: frozenset[str]  # those of them that code outside the loop may read
    # A user's function's syntax tree, if it may be inlined.
    definition_of: Callable[[FunctionType], ast.FunctionDef | ast.Lambda | None]
    # A statement whose ufuncs go through the hooks that the variable of this name holds.
    aligned: Callable[[ast.stmt], ast.stmt]
    hooks: str


class Outline(TupleStruct):
    """What can be said of a loop without lifting it."""

    leaves: tuple[str, ...]  # the operation that prepares each, for a `for` loop
    adapters: tuple[str, ...]  # the builtins that it takes for granted
    depth: int  # of the loops in it
    size: int  # in nodes of syntax


def adapter_of(node: ast.expr, is_global: Callable[[str], bool]) -> str | None:
    """Which of the `ADAPTERS` a `for` loop's iterable calls, if it does so in a plain way."""
    match node:
        case ast.Call(ast.Name(name), args, keywords) if name in ADAPTERS and is_global(name):
            if any(isinstance(arg, ast.Starred) for arg in args) or not args:
                return None
            if name == "enumerate":
                is_plain = all(keyword.arg == "start" for keyword in keywords)
                return name if is_plain and len(args) + len(keywords) <= 2 else None
            return name if not keywords and (name == "zip" or len(args) == 1) else None
    return None


def leaves(node: ast.expr, is_global: Callable[[str], bool]) -> Iterator[tuple[str, ast.expr]]:
    """The operands under an iterable's adapters, each after the operation that prepares it."""
    adapter = adapter_of(node, is_global)
    if adapter is None:
        yield "sequence", node
        return
    assert isinstance(node, ast.Call)
    if adapter == "reversed":
        yield "backwards", node.args[0]
    elif adapter == "zip":
        for arg in node.args:
            yield from leaves(arg, is_global)
    else:
        yield from leaves(node.args[0], is_global)
        for start in (*node.args[1:], *(keyword.value for keyword in node.keywords)):
            yield "first_count", start


def leaf_name(position: int) -> str:
    """The variable that holds a leaf of the outermost loop."""
    return f"_lazyjit_leaf{position}"

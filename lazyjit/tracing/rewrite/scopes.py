"""Say which names a piece of syntax binds, and where each name of a function lives."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import takewhile

from lazyjit.tracing.rewrite.source import Definition
from lazyjit.tracing.rewrite.trees import children, walk

_STRAIGHT = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr)
# The parts of these nodes that belong to the scope around them.
_IN_OUTER_SCOPE: dict[type, tuple[str, ...]] = {
    ast.FunctionDef: ("decorator_list", "args"),
    ast.AsyncFunctionDef: ("decorator_list", "args"),
    ast.Lambda: ("args",),
    ast.ClassDef: ("decorator_list", "bases", "keywords"),
    ast.comprehension: ("iter", "ifs"),
}


class NameKind(Enum):
    LOCAL = auto()
    CELL = auto()  # a local that an inner function uses
    FREE = auto()  # a cell of an enclosing function
    GLOBAL = auto()


def in_scope(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes at and under the roots, less inner scopes and comprehensions' targets."""
    stack = list(roots)
    while stack:
        yield (node := stack.pop())
        if type(node) is not ast.Name:
            stack += children(node, _IN_OUTER_SCOPE.get(type(node)))


def bound(*roots: ast.AST) -> list[str]:
    """The names that these nodes assign or delete in their own scope."""
    names = set()
    for node in in_scope(roots):
        match node:
            case ast.Name():
                if type(node.ctx) is not ast.Load:
                    names.add(node.id)
            case ast.expr():
                pass
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.stmt() | ast.ExceptHandler() | ast.pattern():
                if isinstance(own := getattr(node, "name", None), str):
                    names.add(own)
    return sorted(names)


def _only_names(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple):
        return all(map(_only_names, target.elts))
    return isinstance(target, ast.Name)


def set_afresh(body: list[ast.stmt]) -> list[str]:
    """The names that a block assigns before it can branch or read them, and never deletes."""
    fresh: list[str] = []
    used: set[str] = set()
    for statement in takewhile(lambda node: isinstance(node, _STRAIGHT), body):
        names = [node for node in walk(statement) if isinstance(node, ast.Name)]
        used.update(node.id for node in names if isinstance(node.ctx, ast.Load))
        if isinstance(statement, ast.Assign):
            plain = (x for x in statement.targets if _only_names(x))
            fresh += (name for name in bound(*plain) if name not in used)
        used.update(node.id for node in names)
    deleted = bound(*(node for node in in_scope(body) if isinstance(node, ast.Delete)))
    return [name for name in fresh if name not in deleted]


def captured(root: ast.AST) -> set[str]:
    """The names that lambdas and generator expressions under the root mention."""
    scopes = (
        node
        for node in walk(root)
        if isinstance(node, ast.Lambda | ast.GeneratorExp) and node is not root
    )
    return {node.id for scope in scopes for node in walk(scope) if isinstance(node, ast.Name)}


def body_of(definition: Definition) -> list[ast.AST]:
    body = definition.node.body
    return list(body) if isinstance(body, list) else [body]


class FunctionScope:
    """The variables of one function, by the names that its source gives them."""

    def __init__(self, definition: Definition) -> None:
        self._code = definition.code
        self._class = (definition.class_name or "").lstrip("_")
        body, signature = body_of(definition), definition.node.args
        parameters = [signature.vararg, signature.kwarg, *signature.kwonlyargs]
        parameters += signature.posonlyargs + signature.args
        self.own = {*bound(*body), *(parameter.arg for parameter in parameters if parameter)}
        for node in in_scope(body):
            if isinstance(node, ast.Global):
                self.own -= set(node.names)
        self.loop_variables: dict[str, NameKind] = {}  # of the comprehensions being rewritten

    def mangled(self, name: str) -> str:
        is_private = self._class and name.startswith("__") and not name.endswith("__")
        return f"_{self._class}{name}" if is_private else name

    def home(self, name: str) -> NameKind:
        if name in self.loop_variables:
            return self.loop_variables[name]
        if self.mangled(name) in self._code.co_freevars:
            return NameKind.FREE
        if name not in self.own:
            return NameKind.GLOBAL
        return NameKind.CELL if self.mangled(name) in self._code.co_cellvars else NameKind.LOCAL

    def mentioned(self, node: ast.AST) -> list[str]:
        """The variables, other than globals, that code at or under the node may use."""
        names = {child.id for child in walk(node) if isinstance(child, ast.Name)}
        return sorted(name for name in names if self.home(name) is not NameKind.GLOBAL)

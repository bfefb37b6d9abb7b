"""Quick walks over syntax trees, of which a call into a library rewrites a few hundred."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cache

_LEAF_FIELDS = frozenset("attr ctx id kind op ops type_comment".split())


@cache
def _subtree_fields(fields: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(field for field in fields if field not in _LEAF_FIELDS)


def children(node: ast.AST, fields: Iterable[str] | None = None) -> list[ast.AST]:
    """A node's subtrees, less operators and contexts. It is several times quicker than `ast`'s."""
    found: list[ast.AST] = []
    for field in fields or _subtree_fields(node._fields):
        value = getattr(node, field, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST):
            found.append(value)
    return found


def walk(root: ast.AST) -> list[ast.AST]:
    nodes = [root]
    for node in nodes:  # the list grows as it is read
        if type(node) is not ast.Name:
            nodes += children(node)
    return nodes


def fill_locations(root: ast.AST) -> None:
    """Give each node that has no position its parent's, as `ast.fix_missing_locations` does."""
    stack = [(root, {"lineno": 1, "col_offset": 0, "end_lineno": 1, "end_col_offset": 0})]
    while stack:
        node, parents = stack.pop()
        if node._attributes:
            own = vars(node)
            if own.get("end_col_offset") is None or "lineno" not in own:
                own.update(
                    {name: parents[name] for name in node._attributes if own.get(name) is None}
                )
            parents = own
        if type(node) is not ast.Name:
            stack += [(child, parents) for child in children(node)]

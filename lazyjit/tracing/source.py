"""Find the syntax tree that compiles to a code object, and compile variants of it in its scope."""

from __future__ import annotations
import __future__

import ast
import linecache
import operator
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, reduce
from types import CodeType
from typing import Any, NamedTuple

Function = ast.FunctionDef | ast.Lambda

_KEPT_FILES = 4  # a function's helpers are in a few files, and a large file's tree takes megabytes
_FUTURE_FLAGS = reduce(
    operator.or_,
    (getattr(__future__, name).compiler_flag for name in ("annotations", "barry_as_FLUFL")),
)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_silencing = threading.RLock()  # `catch_warnings` swaps process-wide state


@contextmanager
def _quiet() -> Iterator[None]:
    """Python has warned of this source's flaws once already."""
    with _silencing, warnings.catch_warnings(action="ignore"):
        yield


@dataclass(frozen=True)
class Definition:
    """A function's tree, with the context in which it compiles to `code`."""

    code: CodeType
    node: Function
    imports: tuple[ast.stmt, ...]  # `np.f()` compiles differently where `np` is an import

    @property
    def class_name(self) -> str | None:
        """The innermost enclosing class, which mangles private names."""
        return next((name for name, is_class in reversed(self._scopes()) if is_class), None)

    def _scopes(self) -> list[tuple[str, bool]]:
        """The name of each enclosing scope, and whether it is a class."""
        parts = self.code.co_qualname.split(".")
        return [
            (part, following != "<locals>" and not part.startswith("<"))
            for part, following in zip(parts, parts[1:], strict=False)  # noqa: RUF007
            if part != "<locals>"
        ]

    def compile(self, node: Function) -> CodeType:
        """The code of `node`, as if it stood in the function's place."""
        body: list[ast.stmt] = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
        scopes = self._scopes()
        free = [ast.arg(name) for name in self.code.co_freevars if name != "__class__"]
        if free and all(is_class for _, is_class in scopes):
            scopes.insert(0, ("enclosing", False))
        for name, is_class in reversed(scopes):
            scope: Any = ast.parse("class _: pass" if is_class else "def _(): pass").body[0]
            scope.name, scope.body = name, body
            if not is_class:
                scope.args.args = free
            body = [scope]
        module = ast.fix_missing_locations(ast.Module([*self.imports, *body], []))
        flags = self.code.co_flags & _FUTURE_FLAGS
        with _quiet():
            compiled = compile(module, self.code.co_filename, "exec", flags, dont_inherit=True)
        code = _inner(compiled)
        for _ in scopes:
            code = _inner(code)
        while code.co_name != self.code.co_name:  # type parameters have a scope of their own
            code = _inner(code)
        return code.replace(co_qualname=self.code.co_qualname)


def _inner(code: CodeType) -> CodeType:
    # Lambdas among the decorators and defaults are compiled before the function itself.
    return [const for const in code.co_consts if isinstance(const, CodeType)][-1]


class _File(NamedTuple):
    functions: dict[tuple[str, int], list[Function]]  # by name and first line
    imports: tuple[ast.stmt, ...]


def _imports(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif not isinstance(child, (*_SCOPES, ast.expr)):
            yield from _imports(child)


@lru_cache(_KEPT_FILES)
def _parse(text: str, rewrite: Callable[[ast.Module, bytes], None] | None) -> _File:
    with _quiet():
        module = ast.parse(text)
        if rewrite:
            rewrite(module, text.encode())
    functions: dict[tuple[str, int], list[Function]] = defaultdict(list)
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            functions[node.name, first.lineno].append(node)
        elif isinstance(node, ast.Lambda):
            functions["<lambda>", node.lineno].append(node)
    # Those that pytest adds have no proper place in the file.
    imports = [_placeless(statement) for statement in _imports(module)]
    return _File(functions, tuple(imports))


def _placeless(statement: ast.stmt) -> ast.stmt:
    for node in ast.walk(statement):
        vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    return statement


def _pytest_rewriter(code: CodeType) -> Any:
    """What pytest did to the `assert` statements of this code, if anything."""
    if "@pytest_ar" in code.co_names:
        return getattr(sys.modules.get("_pytest.assertion.rewrite"), "rewrite_asserts", None)
    inner = (_pytest_rewriter(const) for const in code.co_consts if isinstance(const, CodeType))
    return next(filter(None, inner), None)


def _search(code: CodeType) -> Definition | None:
    try:
        file = _parse("".join(linecache.getlines(code.co_filename)), _pytest_rewriter(code))
        for node in file.functions.get((code.co_name, code.co_firstlineno), ()):
            for imports in (file.imports, ()):  # a notebook compiles each statement alone
                definition = Definition(code, node, imports)
                if definition.compile(node) == code:
                    return definition
    except (SyntaxError, TypeError, ValueError):  # the file is no longer what was imported
        pass
    return None


def find(code: CodeType) -> Definition | None:
    """The verified source of a function, if it can be had."""
    if definition := _search(code):
        return definition
    linecache.checkcache(code.co_filename)  # the module may have been edited and reloaded
    return _search(code)

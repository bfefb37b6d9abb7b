"""Find the syntax tree that compiles to a code object, and compile variants of it in its scope."""

from __future__ import annotations
import __future__

import ast
import copy
import operator
import pickle
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial, reduce
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from cachetools import LRUCache

from lazyjit.structs import struct
from lazyjit.tracing.probing import filtered
from lazyjit.tracing.rewrite import texts, trees

FunctionNode = ast.FunctionDef | ast.Lambda
# A function's pickled tree, with the names that it defines: cloudpickle may drop its file's.
Parcel = tuple[tuple[str, ...], bytes]

_KEPT_FILES = 4  # a function's helpers are in a few files, and a large file's tree takes megabytes
_KEPT_FUNCTIONS = 2048
_LONG_FILE = 8000  # characters, which take about 3 ms to parse
_FUTURE_FLAGS = reduce(
    operator.or_,
    (getattr(__future__, name).compiler_flag for name in ("annotations", "barry_as_FLUFL")),
)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_UNFIT = (SyntaxError, TypeError, ValueError)  # from a text that is not what was compiled

_preserved: LRUCache[int, CodeType] = LRUCache(_KEPT_FUNCTIONS)
_sent: LRUCache[tuple[CodeType, str], Parcel] = LRUCache(_KEPT_FUNCTIONS)
_received: LRUCache[Parcel, None] = LRUCache(_KEPT_FUNCTIONS)
_recording = threading.Lock()


@struct()
class Definition:
    """A function's tree, with the context in which it compiles to `code`."""

    code: CodeType
    node: FunctionNode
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

    def compile(self, node: FunctionNode) -> CodeType:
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
        trees.fill_locations(module := ast.Module([*self.imports, *body], []))
        flags = self.code.co_flags & _FUTURE_FLAGS
        # Python has warned of a source's flaws once already.
        copied = partial(compile, module, self.code.co_filename, "exec", flags, dont_inherit=True)
        code = _inner(filtered("ignore", copied))
        for _ in scopes:
            code = _inner(code)
        while code.co_name != self.code.co_name:  # type parameters have a scope of their own
            code = _inner(code)
        return code.replace(co_qualname=self.code.co_qualname)


def _inner(code: CodeType) -> CodeType:
    # Lambdas among the decorators and defaults are compiled before the function itself.
    return [const for const in code.co_consts if isinstance(const, CodeType)][-1]


class _File(NamedTuple):
    functions: dict[str, list[FunctionNode]]  # by name
    imports: tuple[ast.stmt, ...]


def _imports(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif not isinstance(child, (*_SCOPES, ast.expr)):
            yield from _imports(child)


@lru_cache(_KEPT_FILES)
def _parse(text: str, rewrite: Callable[[ast.Module, bytes], None] | None) -> _File:
    module = filtered("ignore", partial(ast.parse, text))
    if rewrite:
        filtered("ignore", partial(rewrite, module, text.encode()))
    # Those that pytest adds have no proper place in the file.
    return _indexed(module, tuple(map(_placeless, _imports(module))))


def _indexed(root: ast.AST, imports: tuple[ast.stmt, ...]) -> _File:
    functions: dict[str, list[FunctionNode]] = defaultdict(list)
    for node in trees.walk(root):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            functions[getattr(node, "name", "<lambda>")].append(node)
    return _File(functions, imports)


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


def _first_line(node: FunctionNode) -> int:
    return int([*getattr(node, "decorator_list", ()), node][0].lineno)


def _search(code: CodeType, file: _File) -> Definition | None:
    def offset(node: FunctionNode) -> int:
        return code.co_firstlineno - _first_line(node)

    for found in sorted(file.functions.get(code.co_name, ()), key=lambda node: abs(offset(node))):
        # An edit elsewhere in the file may have moved it.
        node = ast.increment_lineno(copy.deepcopy(found), offset(found)) if offset(found) else found
        for imports in (file.imports, ()):  # a notebook compiles each statement alone
            definition = Definition(code, node, imports)
            with suppress(*_UNFIT):
                if definition.compile(node) == code:
                    return definition
    return None


def _in_excerpt(code: CodeType, text: str) -> Definition | None:
    from lazyjit.tracing.rewrite import excerpts  # kept out of a warm start

    with suppress(*_UNFIT):
        return _search(code, _indexed(*filtered("ignore", partial(excerpts.around, code, text))))
    return None


def find(function: FunctionType) -> Definition | None:
    """The verified source of a function, if it can be had."""
    code = function.__code__
    with _recording:
        received = [tree for names, tree in _received if code.co_name in names]
    for tree in received:
        if definition := _search(code, _indexed(*pickle.loads(tree))):
            return definition
    for text in texts.candidates(function):
        if len(text) > _LONG_FILE and (definition := _in_excerpt(code, text)):
            return definition
        with suppress(*_UNFIT):
            if definition := _search(code, _parse(text, _pytest_rewriter(code))):
                return definition
    return None


def preserve(root: Any, code: CodeType) -> None:
    """Keep the text of a callable, which runs this code first, and of the helpers known so far."""
    key = id(code)
    with _recording:
        is_new = _preserved.get(key) is not code
        _preserved[key] = code
    if is_new:
        texts.keep(texts.functions_near(root))


def pack(root: Any) -> list[Parcel]:
    """The trees of a callable and its helpers, for a process that has none of their files."""
    functions = texts.functions_near(root)
    own = (f for f in functions if "<" in f.__qualname__ or not _is_installed(f))
    return list(filter(None, map(_packed, own)))


def _is_installed(function: FunctionType) -> bool:
    return texts.is_installed(function.__code__.co_filename)


def _packed(function: FunctionType) -> Parcel | None:
    key = function.__code__, function.__code__.co_filename
    with _recording:
        parcel = _sent.get(key)
    if parcel is None and (definition := find(function)):
        with suppress(RecursionError):
            names = tuple(_indexed(definition.node, ()).functions)
            parcel = names, pickle.dumps((definition.node, definition.imports))
            with _recording:
                _sent[key] = parcel
    return parcel


def unpack(parcels: Iterable[Parcel]) -> None:
    """Take in what `pack` gave in another process."""
    with _recording:
        _received.update(dict.fromkeys(parcels))

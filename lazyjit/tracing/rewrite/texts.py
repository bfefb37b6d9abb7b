"""The places that may hold the text of a function. `source` tests whatever is found there."""

from __future__ import annotations

import inspect
import linecache
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from cachetools import LRUCache

from lazyjit.frontend.concrete.packages import is_installed as is_installed

_MOST_KEPT_CHARACTERS = 16 << 20
_MOST_REACHED = 512  # helpers, classes and modules, nearest first
_RUNNER_FRAMES = 3  # a console or a magic holds the text this close to where it calls `exec`

_kept: LRUCache[tuple[str, str], int] = LRUCache(_MOST_KEPT_CHARACTERS, getsizeof=int)
_keeping = threading.Lock()


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that the code, or a function inside it, mentions."""
    inner = (names_in(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*inner)


def _mentioned(function: FunctionType) -> Iterator[Any]:
    """What a function names, the class whose method it is, and what it names of modules."""
    names = sorted(names_in(function.__code__) | {function.__qualname__.partition(".")[0]})
    found = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not bound yet
            found.append(cell.cell_contents)
    found += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    modules = set()
    for value in found:  # the list grows as it is read
        yield value
        if type(value) is ModuleType and value not in modules and _is_users(value):
            modules.add(value)
            found += (vars(value).get(name) for name in names)


def _is_users(module: Any) -> bool:
    if type(module) is not ModuleType:
        return False
    filename = vars(module).get("__file__")
    return module.__name__ == "__main__" or bool(filename and not is_installed(filename))


def _within(value: Any) -> list[Any]:
    """What calling an object, or one of its methods, may run."""
    kind = type(value)
    if kind is FunctionType:
        return [] if is_installed(value.__code__.co_filename) else list(_mentioned(value))
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind in (classmethod, staticmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget]
    if issubclass(kind, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if issubclass(kind, type):
        is_users = _is_users(sys.modules.get(value.__module__))
        return [*vars(value).values(), *value.__bases__] if is_users else []
    return [kind, inspect.getattr_static(value, "__wrapped__", None)] if kind.__dictoffset__ else []


def functions_near(root: Any) -> list[FunctionType]:
    """The Python functions that a callable is, or may call by the names that are bound now."""
    reached, seen = [root], {id(root)}
    for value in reached:  # the list grows as it is read
        for found in _within(value):
            if id(found) not in seen and len(reached) < _MOST_REACHED:
                seen.add(id(found))
                reached.append(found)
    return [value for value in reached if type(value) is FunctionType]


def keep(functions: list[FunctionType]) -> None:
    """Read the text of these functions now, before it can change or go."""
    for filename, function in {f.__code__.co_filename: f for f in functions}.items():
        text = _as_it_is(function)
        for found in [text] if text else _being_run(function.__code__):
            if len(found) <= _MOST_KEPT_CHARACTERS:
                with _keeping:
                    _kept[filename, found] = len(found)


def _as_it_is(function: FunctionType) -> str:
    filename = function.__code__.co_filename
    linecache.checkcache(filename)
    return "".join(linecache.getlines(filename, function.__globals__))  # a loader reads a zip


def _being_run(code: CodeType) -> Iterator[str]:
    """The strings held by whoever is executing the text that defines this code."""
    frame: FrameType | None = sys._getframe()
    left = 0
    while frame := frame and frame.f_back:
        if frame.f_code.co_filename == code.co_filename:
            left = _RUNNER_FRAMES
        elif left:
            left -= 1
            held = (*frame.f_locals.values(), *frame.f_code.co_consts)
            yield from (text for text in held if type(text) is str and _may_define(text, code))


def _may_define(text: str, code: CodeType) -> bool:
    return "lambda" in text if code.co_name == "<lambda>" else f"def {code.co_name}" in text


def _command() -> Iterator[str]:
    """The argument of `python -c`."""
    if sys.argv[:1] == ["-c"]:
        yield from sys.orig_argv


def _magic_cells() -> Iterator[str]:
    """The bodies of IPython's cells such as `%%time`, which it compiles with no file."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None or shell.history_manager is None:
        return
    for cell in reversed(shell.history_manager.input_hist_raw):
        if cell.lstrip().startswith("%%"):
            yield shell.transform_cell(cell.lstrip().partition("\n")[2])


def _typed_statements() -> Iterator[str]:
    """The statements in the history of Python's own prompt, the latest first."""
    readline = sys.modules.get("readline")
    statements: list[str] = []
    is_decorated = False
    for index in range(readline.get_current_history_length() if readline else 0):
        line = (readline and readline.get_history_item(index + 1)) or ""
        if statements and (is_decorated or line.startswith((" ", "\t", ")", "]", "}", "#"))):
            statements[-1] += f"\n{line}"
        else:
            statements.append(line)
        is_decorated = line.startswith("@")
    return reversed(statements)


def candidates(function: FunctionType) -> Iterator[str]:
    """The texts that may have defined a function, the likeliest first."""
    code = function.__code__
    with _keeping:
        kept = [text for filename, text in _kept if filename == code.co_filename]
    yield from reversed(kept)
    yield "".join(linecache.getlines(code.co_filename, function.__globals__))
    yield _as_it_is(function)  # the module may have been edited and reloaded
    if code.co_filename.startswith("<frozen "):
        yield "".join(linecache.getlines(function.__globals__.get("__file__", "")))
    elif code.co_filename.startswith("<"):
        with suppress(OSError):  # from Python 3.13, this knows the prompt's and `-c`'s text
            yield "".join(inspect.findsource(code)[0])
        for place in (_command, _magic_cells, _typed_statements):
            yield from (text for text in place() if _may_define(text, code))

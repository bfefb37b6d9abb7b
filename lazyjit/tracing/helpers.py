"""Give a Python function its hooks for one session, if it is the user's own."""

from __future__ import annotations

import os
import site
import sysconfig
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from lazyjit.tracing import containers
from lazyjit.tracing.expressions import GLOBALS, HOOKS
from lazyjit.tracing.rewrite import hooked
from lazyjit.tracing.session import Session
from lazyjit.tracing.tape import Variable

_NEVER_HOOKED = ("lazyjit", "numpy")


@cache
def _library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)


def package_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def is_users(session: Session, function: FunctionType) -> bool:
    package = package_of(function)
    if package in _NEVER_HOOKED:
        return False
    filename = function.__code__.co_filename
    return package == session.package or not filename.startswith(_library_folders())


def with_hooks(session: Session, function: FunctionType) -> FunctionType | None:
    """A copy of the function that calls the session's hooks, if its source allows."""
    copy = session.bound.get(id(function))
    if copy is not None:
        return copy
    code = hooked(function.__code__)
    if not isinstance(code, CodeType):
        return None
    defaults, keyword_defaults = function.__defaults__, function.__kwdefaults__
    is_outside = function in session.outside
    if is_outside:
        defaults, keyword_defaults = _load_parts(session, function)
    copy = FunctionType(code, function.__globals__, None, defaults, function.__closure__)
    copy.__qualname__ = function.__qualname__  # errors about arguments give it
    copy.__kwdefaults__ = {**(keyword_defaults or {}), HOOKS: session, GLOBALS: copy.__globals__}
    if is_outside:
        session.bound[id(function)] = copy
    return copy


def _load_parts(session: Session, function: FunctionType) -> tuple[Any, Any]:
    """Guard all that decides what an outside function does, and return its defaults."""
    tape, variable = session.tape, session.origin(function)

    def part(name: str) -> Any:
        value = getattr(function, name)
        held = session.load((id(function), name), value, variable, f"{{}}.{name}", f"{{}}.{name}")
        return held and containers.opened(session, held)

    if variable is None:
        session.fix(function)
    else:
        for name in ("__code__", "__globals__"):
            test = f"{variable.name}.{name} is {tape.literal(getattr(function, name))}"
            tape.require_that(test, variable, "is another function now")
    for index, cell in enumerate(function.__closure__ or ()):
        owner = variable and Variable(variable.name, function.__code__.co_freevars[index], variable)
        session.load((id(function), index), cell, owner, f"{{}}.__closure__[{index}]", "{}")
    defaults = part("__defaults__")
    return defaults and tuple(defaults), part("__kwdefaults__")

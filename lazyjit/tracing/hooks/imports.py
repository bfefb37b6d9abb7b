"""Hooks for `import` statements inside a function."""

from __future__ import annotations

import sys
from importlib.util import resolve_name
from types import ModuleType
from typing import Any

from lazyjit.frontend.concrete import sites
from lazyjit.tracing.hooks import attributes, containers
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.state.session import Session


def _absolute(module: str) -> str:
    if not module.startswith("."):
        return module
    return resolve_name(module, sites.user_frame().f_globals.get("__package__"))


def importing(session: Session, module: str, *names: str) -> None:
    """Prepare for Python to import a module, or some names from it."""
    module = _absolute(module)
    namespace = getattr(sys.modules.get(module), "__dict__", None)
    if namespace is not None and all(name in namespace for name in names):
        return
    if session.is_over or not sites.is_in_library():
        session.hand_over([], f"it imports {module}")
    elif namespace is None:
        # A library's import is part of loading it. If that fails, it does until somebody succeeds.
        containers.has_key(session, loaded_modules(session), module)


def loaded_modules(session: Session) -> dict[str, Any]:
    """`sys.modules`, taken in."""
    if not session.origin(sys.modules):
        session.as_constant(sys.modules, "sys.modules")
    return sys.modules


def imported(session: Session, invoke: Invoke, module: str, name: str) -> Any:
    """The value that `from module import name` has just bound."""
    holder: Any = sys.modules[module := _absolute(module)]
    if not isinstance(holder, ModuleType):  # an object that has taken its module's place
        holder = containers.element(session, loaded_modules(session), module)
    elif name not in vars(holder) and f"{module}.{name}" in sys.modules:  # in a circular import
        return sys.modules[f"{module}.{name}"]
    return attributes.attribute(session, invoke, holder, name)

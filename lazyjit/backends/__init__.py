"""Backends run graphs. Each is a package here, which the layers above reach only through `load`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lazyjit.backends.interface import Backend

REFERENCE = "numpy"  # the backend that defines what each node means

_loaded: dict[str, Backend] = {}


def load(name: str) -> Backend:
    if name not in _loaded:
        _loaded[name] = import_module(f"{__name__}.{name}").BACKEND
    return _loaded[name]


def replace(name: str, substitute: str) -> None:
    """Have another backend answer to a name, for the rest of the process."""
    _loaded[name] = load(substitute)

"""Backends run graphs. Each is a package here, imported when it is first used."""

from __future__ import annotations

from functools import cache
from importlib import import_module

from lazyjit.backends.interface import Backend


@cache
def named(name: str) -> Backend:
    backend: Backend = import_module(f"{__name__}.{name}").BACKEND
    return backend

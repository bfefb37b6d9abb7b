"""Backends run graphs. Each is a package here, which the layers above reach only through `load`."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lazyjit.backends.interface import Backend

REFERENCE = "numpy"  # the backend that defines what each node means


@cache
def load(name: str) -> Backend:
    backend: Backend = import_module(f"{__name__}.{name}").BACKEND
    return backend

"""Run graphs: find or make the program for each, on the current backend."""

from lazyjit.runtime.cache import clear, forget
from lazyjit.runtime.execute import Compiled, compile, sync

__all__ = ["Compiled", "clear", "compile", "forget", "sync"]

"""The interface that every backend implements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from lazyjit.ir.graph import Graph
from lazyjit.ir.loops import Kernel
from lazyjit.ir.plan import Machine, Plan

Scheduler = Callable[[Graph, Machine], Plan]


class CompileError(RuntimeError):
    """A kernel could not be turned into machine code."""


class Program(Protocol):
    """A graph made ready to run, on any thread and on several at once. It holds no array."""

    @property
    def plan(self) -> Plan | None: ...

    def run(self, arrays: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        """One array for each result: its target, or a new one. Any reports of faults follow.

        A report is a `Found`, or the plan's flags as `bytes` if a kernel has set any.
        """
        ...


class Backend(Protocol):
    """What a backend's package offers as `BACKEND`."""

    def prepare(self, graph: Graph, schedule: Scheduler) -> Program: ...

    def listings(self, kernel: Kernel) -> dict[str, str]:
        """The kernel's generated code, by stage."""
        ...

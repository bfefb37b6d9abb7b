"""The interface that every backend implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from lazyjit.backends.device_memory import DeviceMemory
from lazyjit.ir.graph import Graph
from lazyjit.ir.loops import Kernel
from lazyjit.ir.nodes import Shape
from lazyjit.ir.plan import Machine, Plan
from lazyjit.ir.scalar import DType, Numeric

if TYPE_CHECKING:
    from lazyjit.ir.procedure import Procedure

Scheduler = Callable[[Graph, Machine], Plan]

ABSENT = object()  # in an array guard, stands for a missing key or an unset variable


class CompileError(RuntimeError):
    """A kernel could not be turned into machine code."""


class Program(ABC):
    """A graph made ready to run, on any thread and on several at once. It holds no array."""

    plan: Plan | None = None
    # `direct(*arrays, *scalars)` is a native entry that does what `run` does, but reads no option,
    # tells no listener, and leaves it to the caller to count its `launches` of kernels.
    direct: Callable[..., list[Any]] | None = None
    has_doubts = False  # then only `run` can tell what the reports of `direct` mean
    launches = 0

    @abstractmethod
    def run(self, arrays: Sequence[Any], scalars: Sequence[Numeric]) -> list[Any]:
        """One array for each result: its target, or a new one. Any reports of faults follow.

        A report is a `Found`, or the plan's flags as `bytes` if a kernel has set any.
        """


class ArrayGuardMaker(Protocol):
    def __call__(
        self,
        layouts: Sequence[tuple[DType, Shape, tuple[int, ...], bool]],
        written: Collection[int],
        entries: Sequence[tuple[dict[Any, Any], object, object]] = (),
        variables: Sequence[tuple[ContextVar[Any], object]] = (),
        are_apart: Callable[..., bool] | None = None,
    ) -> Callable[..., bool]:
        """A native test of arrays against a dtype, shape, byte strides and writeable flag for each.

        They must also be plain arrays, and no `written` one may overlap another's range. Borrowed
        memory may have two addresses: `are_apart(*arrays)` decides if two arrays have such.
        Each dictionary's key, and each variable, must have that very value, or none for `ABSENT`.
        The test holds these in a way that the garbage collector can see.
        """


class Backend(ABC):
    """What a backend's package offers as `BACKEND`. Importing the package must be quick."""

    stages: tuple[str, ...] = ()  # the keys of its `listings`
    falls_back = False  # whether a graph that fails to compile runs on the reference instead
    substitute: str | None = None  # the backend that runs in its place where `check` fails
    array_guard: ArrayGuardMaker | None = None  # usable once a `prepare` has succeeded
    memory: DeviceMemory | None = None  # unless it runs on the host's

    @abstractmethod
    def prepare(self, graph: Graph, schedule: Scheduler) -> Program: ...

    def check(self) -> None:  # noqa: B027 - most backends run anywhere
        """Raise if this Python, NumPy or Numba keeps it from running any graph at all."""

    def procedure_loader(self) -> Callable[[Procedure], Callable[[int], int]] | None:
        """What turns a loop's procedure into a function of its frame's address, if anything."""
        return None

    def on_host(self, array: Any) -> np.ndarray:
        """An input or a result of one of its programs, as a NumPy array."""
        return np.asarray(self.memory.to_host(array) if self.memory else array)

    def listings(self, kernel: Kernel) -> dict[str, str]:
        """The kernel's generated code, by stage."""
        return {}

    def describe(self) -> dict[str, str]:
        """What it finds on this machine, as rows for `python -m lazyjit`."""
        return {}

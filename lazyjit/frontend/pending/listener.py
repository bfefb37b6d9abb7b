"""The two interfaces through which the tracer follows and steers a recorder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lazyjit import runtime
from lazyjit.events import Site
from lazyjit.frontend.arrays.symbolic import IndexChoices, Symbolic
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.ir.graph import Capture
from lazyjit.ir.nodes import Node


class Listener:
    """An observer of how every real value came about, which is what a replay needs."""

    hooked = False  # whether the user's code reports all that it does to plain arrays
    indices = IndexChoices()

    def __init__(self) -> None:
        self.symbols: dict[Node, Symbolic] = {}  # the parameters that a replay may change

    def ran(self, compiled: runtime.Compiled, captured: Capture, results: list[object]) -> None:
        """A graph ran."""

    def derive(self, function: Function, source: object, *parameters: Node) -> Any:
        """Apply a pure function, which holds no array, to a real array and to parameters."""
        return function(source, *(node.value for node in parameters))

    def constant(self, array: np.ndarray) -> None:
        """The array depends on no input, and is never written."""

    def relies_on(self, test: Callable[[Any], bool], array: np.ndarray) -> bool:
        """Guard on a test that the array's contents pass now. False if that cannot be done."""
        return True

    def may_raise(self) -> None:
        """An operation is recorded whose floating-point faults are errors."""

    def unrepeatable(self, reason: str, site: Site | None) -> None:
        """Something other than a graph read or wrote array data."""


class Executor:
    """Chooses between kernels and NumPy for each operation, and runs either."""

    def declines(
        self, name: str, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> str | None:
        """Why NumPy must run an operation that is about to be recorded. "" leaves it uncounted."""
        return None

    def aligned(self, function: Function) -> Function:
        """What to call on real values, so that they get the bits that lazy ones do."""
        return function

    def call_pure(
        self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Any:
        """Call a function of plain values, which a replay need not call again."""
        return function(*args, **kwargs)

    def run(self, compiled: runtime.Compiled, captured: Capture) -> list[Any]:
        """Run a graph."""
        return compiled.run(captured.arrays, captured.scalars)

    def folded(self, captured: Capture) -> None:
        """Kernels computed a constant, which a replay need not compute again."""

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

    replayable = False  # whether it still means to repeat what it hears

    def __init__(self) -> None:
        self.symbols: dict[Node, Symbolic] = {}  # the parameters that a replay may change

    def ran(self, compiled: runtime.Compiled | None, captured: Capture, results: list[Any]) -> None:
        """A graph ran, or with no program, was rehearsed."""

    def tested(self, array: np.ndarray, *, by_truth: bool) -> np.ndarray:
        """Python is about to depend on a small array's contents, or only on its truth."""
        return array

    def call_in_numpy(
        self, function: Function, perform: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Call a function that reads only its arguments, and can only write to their arrays.

        `perform` is the same call as the user should see it: counted, and made from their line.
        The arrays are real ones that it knows. Scalars may be symbols, or lazy and in memory.
        """
        raise NotImplementedError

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

    def probe(
        self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[Any, bool]:
        """The result of a pure call, and whether it would warn, which it is kept from doing."""
        raise NotImplementedError

    def rehearse(self, captured: Capture) -> list[Any] | None:
        """The results of a dry run of a graph, or None if it is to be run for real."""
        return None

    def run(self, compiled: runtime.Compiled, captured: Capture) -> list[Any]:
        """Run a graph."""
        return compiled.run(captured.arrays, captured.scalars)

    def folded(self, captured: Capture) -> None:
        """Kernels computed a constant, which a replay need not compute again."""

"""Build a script's body: its work in order, and the places where a replay may leave it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import ref

import numpy as np

from lazyjit.frontend.concrete import sites
from lazyjit.replay import ir
from lazyjit.replay.ir import Literal, Local
from lazyjit.replay.paths import Event, Journal, Junction


class Body:
    """The steps so far, and which of their results the program still holds."""

    def __init__(self, prologue: list[ir.ReplayStep]) -> None:
        self.journal = Journal(prologue)
        self.late: set[Local] = set()  # the variables that only the body has
        self.has_acted = False  # whether a step has had an effect that the caller could see
        self.forks = self.forks_after_acting = self.tests = self.host_calls = 0
        self.has_open_tests = False  # whether a fork can go more than two ways
        self.carried = 0  # the variables of all the exits
        self.kept_bytes = 0
        self._steps: list[ir.ReplayStep] = []
        self._tests: list[ir.Let | ir.Guard] = []  # of the fork that is being written
        self._exit: ir.Exit | None = None
        self._kept = [self.journal.said]
        self._arrays: dict[Local, ref[np.ndarray]] = {}

    @property
    def has_exits(self) -> bool:
        return bool(self.carried)

    def close(self) -> None:
        self._arrays.clear()  # NumPy refuses to resize an array that has a weak reference

    def discard(self) -> None:
        """Let go of the graphs, once there will be no replay."""
        self.steps().clear()
        self.journal.events.clear()

    def steps(self) -> list[ir.ReplayStep]:
        if self._exit:
            self._steps.append(ir.Fork(tuple(self._tests), self._exit))
            self._tests, self._exit = [], None
        return self._steps

    def exit(self, also: Iterable[Local] = ()) -> ir.Exit:
        """An exit at this point, which takes along all that another path could need."""
        self._arrays = {key: array for key, array in self._arrays.items() if array() is not None}
        live = tuple(dict.fromkeys((*self._kept, *self._arrays, *also)))
        self.carried += len(live)
        junction = Junction(self.journal, live, self.has_acted, sites.site_of("branch"))
        return ir.Exit(live, Literal(junction))

    def test(self, step: ir.Let | ir.Guard, also: Iterable[Local] = ()) -> None:
        """Add a guard on a computed value, or arithmetic on one. Those in a row share a fork."""
        if self._exit is None:
            self._exit = self.exit(also)
            self.forks += 1
            self.forks_after_acting += self.has_acted
        self._tests.append(step)
        self.tests += 1
        if type(step) is ir.Let:
            self.late.add(step.target)
        self.has_open_tests |= type(step) is ir.Equal

    def work(self, step: ir.ReplayStep) -> None:
        self.steps().append(step)
        self.late.update(ir.defined_by(step))

    def note(self, event: Event, values: Iterable[Any] = ()) -> None:
        """Log an event, and follow the values of its first variables."""
        self.journal.events.append(event)
        for variable, value in zip(event.variables, values, strict=False):
            if variable is not None and value is not None:
                self.follow(variable, value)

    def follow(self, variable: Local, value: object) -> None:
        """Have exits take a variable along, for as long as the program may hold its value."""
        if isinstance(value, np.ndarray):
            self._arrays[variable] = ref(value)
        else:
            self.keep(variable, value)

    def keep(self, variable: Local, value: object) -> None:
        """Have every later exit take a variable along, since nothing could stand in for it."""
        self._kept.append(variable)
        self.kept_bytes += getattr(value, "nbytes", 0)

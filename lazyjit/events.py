"""What the compiler reports as it works, for `explain`, the profiler and the `log` option.

An emitter asks first, so that nothing is built when nobody listens:
`if events.wanted(): events.emit(...)`. Events that are too frequent to log ask only
`if events.listeners`. Times are `perf_counter_ns`. No event holds an array.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Literal

from lazyjit import settings
from lazyjit.structs import TupleStruct, struct


class Site(TupleStruct):
    """A line of the user's code, and the NumPy operation or the function that it runs."""

    operation: str
    filename: str
    line: int


class LibrarySite(Site):
    """A line of a library that a trace has entered, with the user's line that led to it."""

    entry: Site


def place(site: Site | None) -> str:
    if type(site) is LibrarySite:
        return f"{place(site.entry)} (in {place(Site(*site))})"
    return f"{os.path.basename(site[1])}:{site[2]}" if site and site[1] else "an unknown line"


class Event:
    """Something that happened on the emitting thread."""

    def message(self) -> str | None:
        """The line that the `log` option writes, if any."""
        return None


@struct(eq=False, repr=False)
class Called(Event):
    """A call of a traced function ended. The site is its name and its `def`."""

    site: Site
    mode: Literal["traced", "replayed", "eager"]
    start: int
    end: int

    def message(self) -> str:
        return f"call of {self.site[0]} at {place(self.site)}: {self.mode}"


@dataclass(eq=False, repr=False)
class Recorded(Event):
    """An operation joined the graph. Its nodes, and no others, have this very `site` object."""

    site: Site
    time: int = field(default_factory=perf_counter_ns)


@struct(eq=False, repr=False)
class Fallback(Event):
    """An operation ran in NumPy. The times leave out the sync of its operands."""

    site: Site
    reason: str
    start: int
    end: int

    def message(self) -> str:
        return f"fallback: {self.site[0]} at {place(self.site)}: {self.reason}"


@struct(eq=False, repr=False)
class ForeignCall(Event):
    """Code that is not traced ran, on real arrays."""

    site: Site
    start: int
    end: int


@struct(eq=False, repr=False)
class Synced(Event):
    """Pending work is about to run, because the site needs it."""

    site: Site | None
    reason: str
    final: bool = False  # the function is returning, so this is no graph break

    def message(self) -> str:
        return f"sync at {place(self.site)}: {self.reason}"


class Abandoned(Event):
    """A trace that has had no effect is given up, and the call starts again."""


@struct(eq=False, repr=False)
class Retraced(Event):
    """No stored replay fits this call. The reason says what changed, from what, to what."""

    reason: str

    def message(self) -> str:
        return f"traced again: {self.reason}"


@struct(eq=False, repr=False)
class Setback(Event):
    """Something at the site keeps a call from being as fast as it might be."""

    site: Site | None
    reason: str
    remedy: str = ""


class Unreplayable(Setback):
    """The next such call will have to run the function's body again."""

    def message(self) -> str:
        return f"cannot be replayed: {place(self.site)}: {self.reason}"


class GaveUp(Setback):
    """The call, or the rest of it, is left to NumPy. Later eager calls repeat the event."""

    def message(self) -> str:
        return f"left to NumPy: {place(self.site)}: {self.reason}"


LoopMode = Literal["compiled", "repeated", "unrolled", "left to Python", "handed back"]


@struct(eq=False, repr=False)
class LoopRan(Event):
    """How a `for` or `while` ran, or that machine code handed one of its steps back to Python."""

    site: Site
    mode: LoopMode
    reason: str = ""

    def message(self) -> str:
        return f"loop at {place(self.site)}: {self.mode}{f': {self.reason}' * bool(self.reason)}"


@struct(eq=False, repr=False)
class KernelBuilt(Event):
    """A kernel that was not in memory got its machine code."""

    digest: str
    source: Literal["compiled", "disk"]
    start: int
    end: int

    def message(self) -> str:
        how = "compiled" if self.source == "compiled" else "loaded from disk"
        return f"kernel {self.digest[:8]} {how} in {(self.end - self.start) / 1e6:.1f} ms"


@struct(eq=False, repr=False)
class StepRan(Event):
    """The running plan's `steps[number]` was handed over at `launched`, and has finished."""

    number: int
    launched: int
    start: int
    end: int


Subscriber = Callable[[Event], None]
listeners: list[Subscriber] = []  # each hears every thread


def wanted() -> bool:
    return bool(listeners) or settings.current().log


def emit(event: Event) -> None:
    for listener in tuple(listeners):
        listener(event)
    if settings.current().log and (message := event.message()):
        _log(message)


def _log(message: str) -> None:
    import logging  # only those who log pay for the import

    logger = logging.getLogger("lazyjit")
    # Turning the option on must be enough to see something, however logging is set up.
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if logger.hasHandlers():
        logger.info("%s", message)
    elif logger.isEnabledFor(logging.INFO):
        logging.StreamHandler().emit(logging.makeLogRecord({"msg": f"lazyjit: {message}"}))


@contextmanager
def listening(listener: Subscriber) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)

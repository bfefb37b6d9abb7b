"""Decide, as an operation is recorded, which of its floating-point faults will be reported."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from functools import cache, lru_cache
from re import Pattern
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported
from lazyjit.ir import builder, faults
from lazyjit.ir.faults import ERROR_STATE, Detector, Fault, Watch
from lazyjit.remedies import Remedy
from lazyjit.runtime import warn
from lazyjit.structs import TupleStruct, struct

EMPTY_NANMEAN = "Mean of empty slice"
EMPTY_MEAN = EMPTY_NANMEAN + "." * (np.lib.NumpyVersion(np.__version__) < "2.4.0")
NO_FREEDOM = "Degrees of freedom <= 0 for slice"
_KINDS = {"divide": Fault.DIVIDE, "over": Fault.OVERFLOW, "invalid": Fault.INVALID}


class FaultPolicy(TupleStruct):
    """What the error state and the warning filters make of each kind of fault."""

    heard: int
    raised: int  # as FloatingPointError
    fatal: int  # as any exception
    unusual: int  # printed, logged or given to a callback, which is left to NumPy
    hears_underflow: bool
    is_ignored: bool  # whether nothing at all could come of a fault
    silenced: tuple[Pattern[str] | None, ...]  # by the call's own filters, which a replay lacks


class _ThreadPolicy(threading.local):
    state: object = None
    filters: list[Any] | None = None
    policy: FaultPolicy

    def __init__(self) -> None:
        self.names: list[str | None] = [None]  # what the rules at work call their steps


_now = _ThreadPolicy()


def policy() -> FaultPolicy:
    # `np.geterr` takes longer than recording does, so it is asked only after a change.
    silenced = current.recorder.errors.silenced
    is_same = _now.state is ERROR_STATE.get() and _now.filters == warn.filters()
    if not is_same or _now.policy.silenced != silenced:
        modes: Any = np.geterr()

        def having(*wanted: str) -> int:
            return sum(int(kind) for key, kind in _KINDS.items() if modes[key] in wanted)

        warned, raised = having("warn") | int(Fault.NOTICE), having("raise")
        actions = warn.possible_actions()
        fatal = raised | (warned if "error" in actions else 0)
        unusual, hears_underflow = having("call", "print", "log"), modes["under"] != "ignore"
        is_ignored = actions == {"ignore"} and not (raised or unusual or hears_underflow)
        _now.policy = FaultPolicy(
            warned | raised, raised, fatal, unusual, hears_underflow, is_ignored, silenced
        )
        _now.state, _now.filters = ERROR_STATE.get(), list(warn.filters())
    return _now.policy


def context() -> tuple[FaultPolicy, str | None]:
    """The policy and the reported name, on which the watches of the next operation depend."""
    recorder = current.recorder
    if recorder.errors.scopes:
        recorder.errors.has_handlers |= recorder.is_in_handler
    now = policy()
    # Without hooks, nothing runs the graph before the filters change again.
    return now, "" if now.is_ignored and not recorder.listener.hooked else _now.names[-1]


@struct()
class reported_as(ContextDecorator):
    """A context that renames faults, for steps that are one C function in NumPy.

    With "" they are not reported. Otherwise the outermost name holds.
    """

    name: str

    def __enter__(self) -> None:
        outer = _now.names[-1]
        _now.names.append(self.name if outer is None or not self.name else outer)

    def __exit__(self, *_: object) -> None:
        _now.names.pop()


SILENT = reported_as("")


@cache
def as_for(product: Callable[[Any, Any], Any]) -> reported_as:
    """The name under which the installed NumPy reports a product's faults. Some are silent."""
    huge = np.full(2, np.finfo(float).max)
    with faults.logged() as log:
        product(huge, huge)
    return reported_as(log[0][1] if log else "")


def of(detector: Detector | None, name: str) -> Watch | None:
    """The watch for a node with this detector, if NumPy would report any fault that it finds."""
    return None if detector is None else _watch(detector, name)


def of_call(name: str) -> Watch | None:
    """The watch for a library call, which needs no detector: NumPy reports its faults."""
    return _watch(None, name)


def of_routine(name: str, *, may_fail: bool) -> Watch:
    """The watch for another library's routine, which may also warn of anything, or raise."""
    watch = of_call(name) or Watch(name, None, 0, 0)
    if may_fail:
        recorder = current.recorder
        is_in_handler = recorder.is_in_handler
        if not recorder.listener.hooked:  # any handler in the function might be around this line
            is_in_handler = bool(sites.user_frame().f_code.co_exceptiontable)
        _expect_error("an error of the routine", is_in_handler=is_in_handler)
    raised = watch.raised | may_fail * int(Fault.INCIDENT)
    return watch._replace(heard=watch.heard | int(Fault.INCIDENT), raised=raised)


def _expect_error(subject: str, *, is_in_handler: bool) -> None:
    recorder = current.recorder
    if is_in_handler:
        raise Unsupported(f"{subject} must reach the enclosing try or with")
    recorder.errors.first_fatal = recorder.errors.first_fatal or builder.recording.site
    recorder.listener.may_raise()


def _watch(detector: Detector | None, name: str) -> Watch | None:
    now, override = context()
    if override == "":
        return None
    if now.hears_underflow:
        raise Unsupported(Remedy.ERRSTATE.of("np.errstate asks about underflow"))
    watch, is_fatal = _resolved(detector, name, override, now)
    if is_fatal:
        _expect_error("a floating-point error", is_in_handler=current.recorder.is_in_handler)
    return watch


@lru_cache(CACHED_LAYOUTS)
def _resolved(
    detector: Detector | None, name: str, override: str | None, now: FaultPolicy
) -> tuple[Watch | None, bool]:
    kinds = sum(map(int, detector.kinds if detector else _KINDS.values()))
    if kinds & now.unusual:
        raise Unsupported(
            Remedy.ERRSTATE.of("np.errstate asks for floating-point errors to be handed over")
        )
    name = name if kinds == Fault.NOTICE else override or name
    heard = kinds & now.heard & (now.raised | ~_silenced(name, now))
    if not heard:
        return None, False
    return Watch(name, detector, heard, kinds & now.raised), bool(heard & now.fatal)


def _silenced(name: str, now: FaultPolicy) -> int:
    """The kinds of fault whose warnings the call's own filters ignore."""
    messages = {kind: f"{faults.WORDS[kind]} encountered in {name}" for kind in _KINDS.values()}
    return sum(
        int(kind)
        for kind, message in (messages | {Fault.NOTICE: name}).items()
        if any(pattern is None or pattern.match(message) for pattern in now.silenced)
    )

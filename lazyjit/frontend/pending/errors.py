"""Errors and warnings that depend on data, which are deferred until their graph runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from re import Pattern
from typing import Any

import numpy as np

from lazyjit import events
from lazyjit.events import Site
from lazyjit.ir import builder, nodes, reducers
from lazyjit.ir.graph import post_order
from lazyjit.ir.nodes import Node
from lazyjit.structs import TupleStruct

Judge = Callable[[Any], None]  # raises an error, or not, given a computed value


class ErrorCheck(TupleStruct):
    """A deferred error: `judge` raises it, or not, given the value of `node`."""

    node: Node
    judge: Judge


class DeferredErrors:
    """A recorder's deferred errors, and the scopes in which none may be deferred.

    A scope is a stretch of the program that could see an error come late: a `try` or `with` block,
    or the time after a mutable value was stored where outside code can reach it.
    """

    def __init__(self) -> None:
        self.scopes = 0  # how many are open
        self.errstates = 0  # how many of those are `np.errstate` blocks, which catch nothing
        self.has_handlers = False  # whether anything that may warn was inside any other scope
        self.checks: list[ErrorCheck] = []
        self.checked: set[Hashable] = set()  # what the checks test, lest one be repeated
        self.first_fatal: Site | None = None  # of the pending operations whose faults are errors
        self.scoped: list[Node] = []  # results from inside scopes, which must warn even if unused
        # The messages of the `RuntimeWarning`s that the call's own filters ignore. None is any.
        self.silenced: tuple[Pattern[str] | None, ...] = ()
        self.raised = 0  # errors that came from a sync or from NumPy, and not from a rule

    def enter_scope(self, *, is_errstate: bool = False) -> None:
        self.scopes += 1
        self.errstates += is_errstate

    def leave_scope(self, *, is_errstate: bool = False) -> None:
        self.scopes -= 1
        self.errstates -= is_errstate

    def add(self, node: Node, judge: Judge) -> None:
        self.checks.append(ErrorCheck(node, partial(_judge_at, builder.recording.site, judge)))

    def take_checks(self, start: int = 0) -> list[ErrorCheck]:
        """Remove the checks from this position on, and return them."""
        taken, self.checks[start:] = self.checks[start:], []
        self.checked.clear()
        return taken

    def witnesses(self, live: Iterable[Node]) -> list[Node]:
        """A reduction of each scoped result that nothing needs, so that it gives its warnings."""
        results, self.scoped, found = self.scoped, [], []
        seen = set(post_order([*live, *(check.node for check in self.checks)]))
        for node in reversed(results):
            if node in seen or 0 in node.shape:
                continue
            if any(nodes.watch_of(x.op) for x in post_order([node], seen)):
                reducer, axes = reducers.of_ufunc(np.maximum, node.dtype), range(len(node.shape))
                assert reducer is not None
                whole = builder.reduce(reducer, (node,), tuple(axes)) if axes else node
                found.append(builder.reshape(whole, ()))
        return found


def _judge_at(site: Site | None, judge: Judge, value: np.ndarray) -> None:
    try:
        judge(value[()])
    except Exception as error:
        error.add_note(f"from {site[0] if site else 'an operation'} at {events.place(site)}")
        raise

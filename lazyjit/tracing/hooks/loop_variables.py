"""A traced loop's variables, which are made real while other code takes its turns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES, LazyArray
from lazyjit.tracing.rewrite.repeats import RepeatSite
from lazyjit.tracing.state.session import Session


class LoopVariables:
    """`share` is the hook that makes variables real, and `sharing` has its arguments."""

    def __init__(
        self,
        session: Session,
        site: RepeatSite,
        share: Callable[..., None],
        sharing: tuple[Any, ...],
    ) -> None:
        self._session, self._site, self._share = session, site, share
        self.closure, self._unwatched, self._what = sharing
        self.collected: list[Any] | None = None  # a comprehension's result so far
        self.is_suspended = False

    @property
    def _cells(self) -> dict[str, CellType]:
        return dict(zip(self.closure.__code__.co_freevars, self.closure.__closure__, strict=True))

    def shapes(self) -> Iterator[tuple[int, ...]]:
        for cell in self.closure.__closure__:
            with suppress(ValueError):
                if type(value := cell.cell_contents) in (LazyArray, np.ndarray):
                    yield value.shape

    def make_real(self) -> None:
        """Share them by a new closure, for one that was handed over is not looked into again."""
        code, cells = self.closure.__code__, (*self.closure.__closure__,)
        fresh = FunctionType(code, self.closure.__globals__, None, None, cells)
        self._share(fresh, self._unwatched, self._what)

    def drop_dead_arrays(self) -> None:
        """Between turns, let go of the temporaries, so that they are not computed."""
        body, cells = self._site.body, self._cells
        for name in body.assigned - body.live - body.shared:
            with suppress(KeyError, ValueError):
                if type(cells[name].cell_contents) in LAZY_TYPES:
                    cells[name].cell_contents = None

    def suspend(self, reason: str, *, is_between_turns: bool = True) -> None:
        """Make everything real, and every hook plain Python, as for a call of foreign code."""
        session = self._session
        session.attempt.has_entered_library = False  # its turns have replays, libraries and all
        session.attempt.forbid(reason, "", self._site.place)
        if is_between_turns:
            self.drop_dead_arrays()
        self.make_real()
        session.hand_over([self.collected], reason)
        session.is_over = session.recorder.has_bailed_out = self.is_suspended = True

    def wake(self) -> None:
        session, cells = self._session, self._cells
        self.make_real()
        session.is_over = session.recorder.has_bailed_out = self.is_suspended = False
        session.returned(None)
        for name in self._unwatched:  # no hook hears of a read of these
            with suppress(ValueError):
                cells[name].cell_contents = session.arrive(cells[name].cell_contents)

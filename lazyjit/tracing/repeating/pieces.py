"""The replays of one piece of a turn: of single turns, and of blocks of several in one graph.

A block has no sum in it, so it gives the bits of its turns, and may be made at any time.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from lazyjit import settings
from lazyjit.replay.entries import Replay
from lazyjit.replay.objects import EAGER, MISS
from lazyjit.tracing.bailouts import BailOuts, CallArguments
from lazyjit.tracing.repeating.attempts import (
    BlockAttempt,
    Path,
    Probe,
    Terms,
    TurnAttempt,
    caller_of_pieces,
)
from lazyjit.tracing.state import loop_choice
from lazyjit.tracing.traced_call import History, Outcome, TracedCall

MOST_TURNS = 16  # of a block: more spare little of Python's time, and reuse no more of a cache
_MOST_OPERATIONS = 256
_MOST_TRIES = 6
_MOST_WITH_FORMULAS = 4  # elementary functions take long to compile, and hide Python's time
# A block is made once single turns are reckoned to take this long, over all calls.
BLOCK_PRICE_NS = 25_000_000
_TURN_NS, _ADDITION_NS = 4000, 0.2

_NO_HISTORY = History(is_full=False, keeps_replay=True, unreplayed=0, planned=0, bail_outs_seen=0)
_NO_KEYWORDS: dict[str, Any] = {}


class TracedPiece:
    """`__call__(function, 1, None, *values)` takes one turn through the piece."""

    __slots__ = (
        *("__call__", "__weakref__", "_caller", "_terms", "_tries"),
        *("blocks", "credit", "dispatcher", "is_vetted"),
    )
    __call__: Callable[..., tuple[Path, dict[str, Any]]]

    def __init__(self, new_dispatcher: Callable[..., Any], terms: Terms, module: object) -> None:
        self._terms, self._caller = terms, caller_of_pieces(module)
        self.dispatcher = new_dispatcher(
            self, self._caller, {}, new_attempt=partial(TurnAttempt, terms)
        )
        self.blocks: list[tuple[int, Replay]] = []  # with their turns, the longest first
        self.credit, self._tries = 0.0, 0
        self.is_vetted = False

    def _trace(self, args: tuple[Any, ...], new_attempt: Callable[..., TurnAttempt]) -> Outcome:
        call = CallArguments(settings.current(), args, {})
        rest = _NO_HISTORY, BailOuts(), operator.call
        return TracedCall(self._caller, call, *rest, new_attempt=new_attempt).outcome()

    def probe(self, args: tuple[Any, ...]) -> Path:
        """What a turn would do, up to any obstacle. It has no effect, and compiles nothing."""
        paths = []

        def new_attempt(*given: Any) -> Probe:
            attempt = Probe(self._terms, *given)
            paths.append(attempt.path)
            return attempt

        self._trace(args, new_attempt)
        return paths[0]

    def wanted_block(self, path: Path, turns: int) -> int:
        """Note that so many turns are taken singly, and give the turns of a block that is due."""
        if self._tries >= _MOST_TRIES:
            return 0
        self.credit += turns * (_TURN_NS + path.weight * _ADDITION_NS)
        operations = max(path.work.operations, 1)
        in_touch = loop_choice.MOST_OUT_OF_TOUCH // (2 * max(path.weight, 1))
        most = min(MOST_TURNS, _MOST_OPERATIONS // operations, in_touch)
        most = min(most, _MOST_WITH_FORMULAS) if path.inexact else most
        size = most // 4 if len(self.blocks) % 2 else most
        is_due = self.credit >= BLOCK_PRICE_NS << self._tries
        return size if is_due and size > 1 else 0

    def add_block(self, args: tuple[Any, ...]) -> Any:
        """Take a block of turns and keep its replay, or else give MISS."""
        self.credit, self._tries = 0, self._tries + 1
        outcome = self._trace(args, partial(BlockAttempt, self._terms))
        if outcome.replay:
            blocks = [*self.blocks, (args[1], outcome.replay)]
            self.blocks = sorted(blocks, key=operator.itemgetter(0), reverse=True)
        return MISS if outcome.result is EAGER else outcome.result

    def forget_stale_blocks(self) -> None:
        if any(replay.is_stale for _, replay in self.blocks):
            self.blocks, self._tries = [], 0

    def replay_block(
        self, function: Any, step: int | None, values: tuple[Any, ...], left: int
    ) -> tuple[int, Any]:
        """The turns that a block has taken, if any fits, and its result."""
        options = settings.current()
        for turns, replay in self.blocks:
            if turns <= left:
                result = replay.run(options, (function, turns, step, *values), _NO_KEYWORDS)
                if result is not MISS:
                    return turns, result
        return 0, None

"""The tables of stand-ins: functions written in terms of hooks, which take the place of others.

A stand-in takes the session and `invoke`, and then the call's arguments. It returns MISSING, before
it has done anything, to have the real function called as foreign code. So does one whose signature
does not fit the arguments.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from lazyjit.frontend.concrete.ndarrays import Function

StandIn = TypeVar("StandIn", bound=Function)
StandIns = dict[Any, Function]

CALLS: StandIns = {}
STREAMS: StandIns = {}  # these give an iterator that runs hooks


def register(table: StandIns, *functions: Any) -> Callable[[StandIn], StandIn]:
    def add(stand_in: StandIn) -> StandIn:
        table.update(dict.fromkeys(functions, stand_in))
        return stand_in

    return add


@functools.lru_cache(512)
def fits(stand_in: Function, count: int, keywords: tuple[str, ...]) -> bool:
    """Whether a stand-in takes that many arguments, and those keywords."""
    try:
        inspect.signature(stand_in).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True

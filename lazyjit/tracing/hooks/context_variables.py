"""Stand-ins for a `ContextVar`'s methods. Setting one is a store, which resetting it takes back."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Literal
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.handlers import foreseen
from lazyjit.tracing.hooks.stand_ins import CALLS, register
from lazyjit.tracing.state.made import Convert, Enclosure, HandOver
from lazyjit.tracing.state.session import PendingStore, Session


class _Unset:
    """What a replay reads of a variable that has no value in its context."""


class _Token(Enclosure):
    """The stand-in for what `set` returns, while the store is waiting."""

    __slots__ = ("earlier", "token", "value", "variable")

    def __init__(self, variable: ContextVar[Any], value: Any, earlier: _Token | None) -> None:
        self.variable, self.value, self.earlier = variable, value, earlier
        self.token: Any = None

    def parts(self) -> Iterable[Any]:
        return () if self.token else (self.earlier, self.value)

    def real(self, convert: Convert, hand_over: HandOver) -> Any:
        if self.token is None:
            convert(self.earlier)
            self.put(convert(self.value))
        return self.token

    def put(self, value: Any) -> None:
        if self.token is None:
            self.token, self.value, self.earlier = self.variable.set(value), None, None


def _latest(session: Session, variable: Any) -> _Token | None:
    tokens = (key for (holder, key) in reversed(session.stores) if holder == id(variable))
    return next((token for token in tokens if type(token) is _Token), None)


@register(CALLS, ContextVar.get)
def _get(session: Session, invoke: Invoke, variable: Any, /, *default: Any) -> Any:
    if type(variable) is not ContextVar or len(default) > 1:
        return MISSING
    if token := _latest(session, variable):
        return token.value

    def load(*unset: type) -> Any:
        value, place = foreseen(variable.get, *unset), (id(variable), unset)
        method = ir.Attribute(session.locate(variable), "get")
        source = Computed(method, tuple(map(Literal, unset)))
        held = session.recall(place, value)
        return session.load(place, value, source) if held is MISSING else held

    if (value := load(_Unset)) is not _Unset:
        return value
    return default[0] if default else load()


@register(CALLS, ContextVar.set)
def _set(session: Session, invoke: Invoke, variable: Any, value: Any, /) -> Any:
    if type(variable) is not ContextVar:
        return MISSING
    token = _Token(variable, value, _latest(session, variable))
    session.outside.made[id(token)] = _Token
    method = ir.Attribute(session.locate(variable), "set")
    store = PendingStore(variable, token.put, lambda x: ir.HostCall(Computed(method, (x,))), value)
    session.store((id(variable), token), store)
    return token


@register(CALLS, ContextVar.reset)
def _reset(session: Session, invoke: Invoke, variable: Any, token: Any, /) -> Any:
    if type(token) is not _Token or _latest(session, variable) is not token:
        return MISSING
    del session.stores[id(variable), token]
    return None

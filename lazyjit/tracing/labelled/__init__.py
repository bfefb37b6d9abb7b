"""Record operations on pandas and xarray objects as operations on their arrays.

A result is a composite: lazy arrays, and a recipe for the library's own object. Its names, dtypes,
dimensions and attributes are whatever the library gives for the same call on tiny models.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.objects import ATOMS, CONTAINERS, MISSING
from lazyjit.tracing.state.composites import Adapter, Composite
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import STAND_INS

_PACKAGES = {"pandas", "xarray"}
_ITEMS_SEEN = 16
_COMMON = ATOMS | CONTAINERS | STAND_INS


def adapter_for(session: Session, invoke: Function) -> Adapter:
    """The adapter for one attempt. No labelled object exists until pandas has been imported."""
    return _Gate(session, invoke) if "pandas" in sys.modules else Adapter()


def _definitions(values: Any, depth: int) -> Iterator[Any]:
    """The classes of those values that might be labelled."""
    for value in values:
        kind = type(value)
        if kind is Composite or kind not in _COMMON:
            yield value.kind if kind is Composite else kind
        # As in np.select([a > 0], [b]). A long list of anything else must stay cheap.
        elif depth and (kind is list or kind is tuple):
            yield from _definitions(value[:_ITEMS_SEEN], depth - 1)


def _packages(function: Any, args: Sequence[Any]) -> set[str]:
    """Which of the two libraries a call involves."""
    kind = type(function)
    if kind is MethodType:
        owner = function.__self__
        found = [owner] if type(owner) is type else list(_definitions((owner,), 0))
    else:
        found = list(_definitions(args, 1))
        found += [function] * (kind is FunctionType or issubclass(kind, type))
    modules = (definition.__module__ for definition in found)
    return {x.partition(".")[0] for x in modules if type(x) is str} & _PACKAGES


class _Gate(Adapter):
    """Imports the rest of this package when a call first involves a labelled object."""

    def __init__(self, session: Session, invoke: Function) -> None:
        self._session, self._invoke = session, invoke
        self._adapter: Adapter | None = None

    @property
    def is_busy(self) -> bool:
        return self._adapter is not None and self._adapter.is_busy

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        packages = _packages(function, args)
        # Some composites, such as `attrs`, stand for objects of other classes.
        owners = (function.__self__,) if type(function) is MethodType else args
        has_composite = self._adapter is not None and Composite in map(type, owners)
        if self._session.is_over or not (packages or has_composite):
            return MISSING
        from lazyjit.tracing.labelled import routing

        for package in packages:
            routing.load_rules(package)
        self._adapter = self._adapter or routing.Router(self._session, self._invoke)
        return self._adapter.apply(function, args, kwargs)

    def settle(self, reason: str) -> None:
        if self._adapter is not None:
            self._adapter.settle(reason)

    def close(self) -> None:
        if self._adapter is not None:
            self._adapter.close()
        self._session.adapter, self._adapter = Adapter(), None

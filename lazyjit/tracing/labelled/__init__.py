"""Record operations on pandas and xarray objects as operations on their arrays.

A result is a composite: lazy arrays, and a recipe for the library's own object. Its names, dtypes,
dimensions and attributes are whatever the library gives for the same call on tiny models.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.objects import ATOMS, CONTAINERS, MISSING
from lazyjit.tracing.state.composites import Adapter, Composite
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import STAND_INS

_PACKAGES = ("pandas", "xarray")
_ITEMS_SEEN = 16
_COMMON = ATOMS | CONTAINERS | STAND_INS


def adapter_for(session: Session, invoke: Function) -> Adapter:
    """The adapter for one attempt. No labelled object exists until pandas has been imported."""
    return _Gate(session, invoke) if "pandas" in sys.modules else Adapter()


def _is_defined_by_them(definition: Any) -> bool:
    module = definition.__module__
    return type(module) is str and module.partition(".")[0] in _PACKAGES


def _has_labelled(values: Any, depth: int) -> bool:
    for value in values:
        kind = type(value)
        if kind is Composite or (kind not in _COMMON and _is_defined_by_them(kind)):
            return True
        # As in np.select([a > 0], [b]). A long list of anything else must stay cheap.
        if depth and kind in (list, tuple) and _has_labelled(value[:_ITEMS_SEEN], depth - 1):
            return True
    return False


class _Gate(Adapter):
    """Imports the rest of this package when a call first involves a labelled object."""

    def __init__(self, session: Session, invoke: Function) -> None:
        self._session, self._invoke = session, invoke
        self._adapter: Adapter | None = None

    @property
    def is_busy(self) -> bool:
        return self._adapter is not None and self._adapter.is_busy

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        kind = type(function)
        if kind is MethodType:
            owner = function.__self__
            is_theirs = (
                _is_defined_by_them(owner) if type(owner) is type else _has_labelled((owner,), 0)
            )
        elif kind is FunctionType or issubclass(kind, type):
            is_theirs = _is_defined_by_them(function) or _has_labelled(args, 1)
        else:
            is_theirs = _has_labelled(args, 1)
        if not is_theirs or self._session.is_over:
            return MISSING
        if self._adapter is None:
            from lazyjit.tracing.labelled.routing import Router

            self._adapter = Router(self._session, self._invoke)
        return self._adapter.apply(function, args, kwargs)

    def settle(self, reason: str) -> None:
        if self._adapter is not None:
            self._adapter.settle(reason)

    def close(self) -> None:
        if self._adapter is not None:
            self._adapter.close()
        self._session.adapter, self._adapter = Adapter(), None

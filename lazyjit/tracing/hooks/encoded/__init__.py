"""Arrays whose elements kernels cannot read as they stand: records, times and unaligned numbers.

Such an array from outside stays real, and is read through views of it that a replay takes afresh.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any

import numpy as np

from lazyjit.frontend import LazyArray
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.state.composites import Adapter, Composite
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.wrappers import ArrayMethod

_KINDS = frozenset({np.ndarray, np.recarray, np.datetime64, np.timedelta64, Composite})


def _is_time_dtype(value: Any) -> bool:
    if type(value) is str:
        return value.lstrip("<=").startswith(("M8", "m8", "datetime64", "timedelta64"))
    return isinstance(value, np.dtype) and value.kind in "mM"


def _may_concern(function: Any, args: Sequence[Any]) -> bool:
    if not _KINDS.isdisjoint(map(type, args)):
        return True
    if type(function) is ArrayMethod:
        return len(args) == 1 and _is_time_dtype(args[0])
    if type(function) is MethodType:
        return type(function.__self__) in _KINDS
    if function is np.datetime64 or function is np.timedelta64:
        return True
    first: Any = args[0] if args else None
    if function is getattr:
        return type(first) is LazyArray and type(args[-1]) is str and args[-1] == "flat"
    return type(first) in (list, tuple) and len(first) > 0 and type(first[0]) in _KINDS


class EncodedGate(Adapter):
    """Imports the rest of this package when it is first needed. Other calls go to `inner`."""

    def __init__(self, session: Session, inner: Adapter) -> None:
        self._session, self._inner = session, inner
        self._own = Adapter()

    @property
    def is_busy(self) -> bool:
        return self._own.is_busy or self._inner.is_busy

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if _may_concern(function, args) and not self._session.is_over:
            if type(self._own) is Adapter:
                from lazyjit.tracing.hooks.encoded.adapter import EncodedAdapter

                self._own = EncodedAdapter(self._session)
            if (result := self._own.apply(function, args, kwargs)) is not MISSING:
                return result
        return self._inner.apply(function, args, kwargs)

    def settle(self, reason: str) -> None:
        self._inner.settle(reason)
        self._own.settle(reason)

    def close(self) -> None:
        self._own.close()
        self._inner.close()
        self._session.adapter = self._own = self._inner = Adapter()

"""`trace`, and the object that it returns, which passes for the function that it wraps."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

from lazyjit import settings
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.closures import dispatcher_for
from lazyjit.tracing.dispatch import CacheInfo
from lazyjit.tracing.hooks import host_calls
from lazyjit.tracing.rewrite import source
from lazyjit.tracing.state.wrappers import BoundBase, TracedBase

if TYPE_CHECKING:
    from lazyjit.explain import Explanation

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


def _forwarded(name: str) -> Any:
    """A property that reads and writes the wrapped function's attribute, for `inspect`."""
    return property(
        lambda self: getattr(self.__wrapped__, name),
        lambda self, value: setattr(self.__wrapped__, name, value),
    )


class Traced(TracedBase, Generic[P, R]):
    """A function under `trace`."""

    # `functools.wraps` copies `__dict__`, so the state is kept out of it. With `__call__` in a
    # slot, each object has its own, and Python goes straight to generated code.
    __slots__ = ("__call__", "__dict__", "__weakref__", "_binds", "_dispatcher", "_options")
    __code__ = _forwarded("__code__")
    __defaults__ = _forwarded("__defaults__")
    __kwdefaults__ = _forwarded("__kwdefaults__")

    __wrapped__: Callable[P, R]
    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[P, R], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._options, self._binds = options, hasattr(function, "__get__")
        self._dispatcher = dispatcher_for(self, function, options)

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> Explanation:
        """Make one real call, and report what was fused, what was not, and why."""
        from lazyjit.explain import explain  # kept out of a warm start

        return explain(self, args, kwargs)

    def cache_info(self) -> CacheInfo:
        """How many calls were replayed, and how many were traced."""
        return self._dispatcher.cache_info()

    def cache_clear(self) -> None:
        """Forget this function's replays, its graphs, and that it was ever left to NumPy."""
        self._dispatcher.cache_clear()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Traced[P, R]: ...
    @overload
    def __get__(
        self: Traced[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Traced[Q, R]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return _Bound(self, instance) if instance is not None and self._binds else self

    def __reduce__(self) -> Any:
        """Pickle by name if that finds this object, as for a function, and otherwise by value."""
        module = sys.modules.get(getattr(self, "__module__", ""))
        try:
            is_named = attrgetter(self.__qualname__)(module) is self
        except AttributeError:
            is_named = False
        is_by_value = _is_pickled_by_value()
        if is_named and not (is_by_value and self.__module__ == "__main__"):
            return self.__qualname__
        if is_by_value:
            return _with_source, (self.__wrapped__, self._options, source.pack(self.__wrapped__))
        return Traced, (self.__wrapped__, self._options)

    def __copy__(self) -> Traced[P, R]:
        return self

    def __deepcopy__(self, memo: Any) -> Traced[P, R]:
        return self

    def __dask_tokenize__(self) -> Any:
        from dask.tokenize import normalize_token

        return "lazyjit.trace", normalize_token(self.__wrapped__), sorted(self._options.items())

    def __repr__(self) -> str:
        return f"<traced {self.__wrapped__!r}>"


def _with_source(
    function: Callable[P, R], options: dict[str, Any], parcels: list[source.Parcel]
) -> Traced[P, R]:
    """Load a function that was pickled by value. Pickles hold this name."""
    source.unpack(parcels)
    return Traced(function, options)


def _is_pickled_by_value() -> bool:
    """Whether the caller is cloudpickle, whose output is loaded beside another `__main__`."""
    return "cloudpickle" in sys._getframe(2).f_globals.get("__name__", "")


class _Bound(BoundBase):
    """A traced method of an object. Unlike Python's bound methods, it binds `explain` too."""

    __slots__ = ()

    @property
    def __self__(self) -> Any:
        return self.args[0]

    @property
    def __func__(self) -> Traced[..., Any]:
        return cast("Traced[..., Any]", self.func)

    @property
    def __wrapped__(self) -> Any:
        return MethodType(self.__func__.__wrapped__, self.__self__)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        return self.__func__.explain(*(self.__self__, *args), **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __reduce__(self) -> Any:
        return _Bound, (self.func, self.__self__)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Bound and (self.func, id(self.__self__)) == (
            other.func,
            id(other.__self__),
        )

    def __hash__(self) -> int:
        return hash((self.func, id(self.__self__)))


@overload
def trace(function: Callable[P, R], /, **options: Any) -> Traced[P, R]: ...
@overload
def trace(**options: Any) -> Callable[[Callable[P, R]], Traced[P, R]]: ...
def trace(function: Any = MISSING, /, **options: Any) -> Any:
    """Run a NumPy function as fused kernels. Keywords set options for its calls."""
    options = settings.checked(options)
    if function is MISSING:
        return partial(trace, **options)
    if isinstance(function, classmethod | staticmethod):
        return type(function)(trace(function.__func__, **options))
    if isinstance(function, Traced):
        return Traced(function.__wrapped__, function._options | options)
    if not callable(function):
        raise TypeError(
            f"lazyjit.trace needs a function, not {function!r}; options are given as keywords"
        )
    return Traced(function, options)


host_calls.DECORATORS.add(id(trace))

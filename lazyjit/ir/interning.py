"""Records that hold closures, and so compare by identity and are pickled by how they were made."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial, wraps
from pickle import PicklingError
from typing import Any, TypeVar, cast

_KEPT = 4096  # by one maker: more than NumPy has loops, or a program has divisors in its source


class Interned:
    """A record that comes from an `interning` function, which unpickling calls again."""

    _remake: Callable[[], Interned | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self._remake is None:
            raise PicklingError(f"no `interning` function made this {type(self).__name__}")
        return self._remake, ()


Maker = TypeVar("Maker", bound=Callable[..., Interned | None])


def interning(make: Maker) -> Maker:
    """Have a module's function give the same record for the same arguments, which must pickle."""

    @lru_cache(_KEPT)
    @wraps(make)
    def cached(*args: Any, **kwargs: Any) -> Interned | None:
        if (record := make(*args, **kwargs)) is not None:
            object.__setattr__(record, "_remake", partial(cached, *args, **kwargs))
        return record

    return cast(Maker, cached)

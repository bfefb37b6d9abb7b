"""The table of options, and the layers that decide each one's value.

From the strongest down: the decorator, a with-block, `set_option`, `LAZYJIT_<NAME>`, the default.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar, Token
from functools import lru_cache
from typing import Any

import platformdirs

from lazyjit.structs import TupleStruct

ENVIRONMENT_PREFIX = "LAZYJIT_"
_MOST_THREADS = 1024  # above any machine's cores, and below what exhausts a process
_KEPT_LAYERS = 256  # combinations of options; a program uses a handful


class Options(TupleStruct):
    """The value of every option. Equal snapshots in use together are the same object."""

    backend: str
    enabled: bool
    threads: int | None
    strict: bool
    verify: bool
    cache_dir: str
    cache_size: int
    log: bool


class Kind(TupleStruct):
    """The values that an option takes. `parse` raises TypeError or ValueError for any other."""

    allowed: str
    parse: Callable[[Any], Any]


class Option(TupleStruct):
    kind: Kind
    default: Any
    description: str
    shown_default: str = ""


def _word(meanings: Mapping[str, Any]) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        word = str(value).strip().lower()
        if word not in meanings:
            raise ValueError(word)
        return meanings[word]

    return parse


def _integer(value: Any, least: int, most: float = float("inf")) -> int:
    number = int(str(value))  # by way of text, so that 1.5 and True are refused
    if not least <= number <= most:
        raise ValueError(number)
    return number


def _threads(value: Any) -> int | None:
    return None if str(value).lower() in ("auto", "none") else _integer(value, 1, _MOST_THREADS)


def _folder(value: Any) -> str:
    path = os.fsdecode(value)
    if "\0" in path:
        raise ValueError(path)
    return path and os.path.expanduser(path)


_BACKEND = Kind(
    "cpu, numba, cuda or numpy", _word({name: name for name in ("cpu", "numba", "cuda", "numpy")})
)
_FLAG = Kind(
    "true or false (also 1/0, on/off, yes/no)",
    _word(
        dict.fromkeys(("true", "1", "on", "yes"), True)
        | dict.fromkeys(("false", "0", "off", "no"), False)
    ),
)

TABLE = {
    "backend": Option(
        _BACKEND,
        "cpu",
        "Where graphs run. The numba backend stands in for cpu where that cannot run, and numpy "
        "is the unfused reference.",
    ),
    "enabled": Option(_FLAG, True, "When off, a traced function is the plain function."),
    "threads": Option(
        Kind(f"auto, or an integer from 1 to {_MOST_THREADS}", _threads),
        None,
        "The most threads that a CPU kernel uses. With auto (None), the CPUs that the process "
        "may use.",
        shown_default="auto",
    ),
    "strict": Option(
        _FLAG,
        False,
        "Raise where an operation, or a graph that fails to compile, would be left to NumPy.",
    ),
    "verify": Option(
        _FLAG,
        False,
        "Run each graph on NumPy too, and raise at the first operation that differs. Slow.",
    ),
    "cache_dir": Option(
        Kind("a path, or an empty string", _folder),
        platformdirs.user_cache_dir("lazyjit", appauthor=False),
        "Where plans and machine code are kept between processes. Empty turns the disk cache off.",
        shown_default="the platform's cache folder",
    ),
    "cache_size": Option(
        Kind("an integer from 0 up", lambda value: _integer(value, 0)),
        1024,
        "How many compiled graphs stay in memory. The least recently used go first.",
    ),
    "log": Option(
        _FLAG,
        False,
        "Send compiles, syncs, fallbacks and their reasons to the lazyjit logger as they happen.",
    ),
}


def _nearest(name: str, cutoff: float) -> str | None:
    from difflib import get_close_matches  # only mistakes pay for the import

    return next(iter(get_close_matches(name.lower(), TABLE, 1, cutoff)), None)


def _option(name: str) -> Option:
    if not isinstance(name, str):
        raise TypeError(f"an option's name is a string, not {name!r}")
    if name not in TABLE:
        raise ValueError(
            f"unknown option {name!r}; did you mean {_nearest(name, 0)!r}? "
            f"The options are {', '.join(TABLE)}"
        )
    return TABLE[name]


def _parse(name: str, value: Any, source: str = "") -> Any:
    kind = _option(name).kind
    try:
        return kind.parse(value)
    except (TypeError, ValueError):
        raise ValueError(f"option {name!r} must be {kind.allowed}, not {value!r}{source}") from None


def _from_environment() -> dict[str, Any]:
    values = {}
    for variable, text in os.environ.items():
        if not variable.startswith(ENVIRONMENT_PREFIX):
            continue
        name = variable.removeprefix(ENVIRONMENT_PREFIX).lower()
        if name in TABLE:
            if text or name == "cache_dir":  # for the others, empty means unset
                values[name] = _parse(name, text, f" (from the environment variable {variable})")
        elif meant := _nearest(name, 0.8):
            meant = ENVIRONMENT_PREFIX + meant.upper()
            warnings.warn(f"{variable} is not an option; did you mean {meant}?", stacklevel=2)
    return values


# Replaced, never changed, so that a layer knows by identity whether its snapshot is current.
_process_wide = {name: option.default for name, option in TABLE.items()} | _from_environment()
_interned = lru_cache(_KEPT_LAYERS)(Options)


class _Layer:
    """What the enclosing with-blocks and decorators say, and the snapshot last made from that."""

    __slots__ = ("blocks", "decorators", "resolved")

    def __init__(self, blocks: dict[str, Any], decorators: dict[str, Any]) -> None:
        self.blocks, self.decorators = blocks, decorators
        self.resolve()

    def resolve(self) -> Options:
        base = _process_wide
        snapshot = _interned(**base | self.blocks | self.decorators)
        self.resolved = base, snapshot
        return snapshot


_OUTERMOST = _Layer({}, {})
_layer = ContextVar("lazyjit.options", default=_OUTERMOST)


def current() -> Options:
    """The options in force in this thread or task."""
    base, snapshot = _layer.get().resolved
    return snapshot if base is _process_wide else _layer.get().resolve()


def whereabouts() -> tuple[dict[str, Any], str, ContextVar[Any]]:
    """A table's entry and a variable: while both keep their values, so do the options."""
    return globals(), "_process_wide", _layer


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values in their options' own types; a wrong name or value raises ValueError."""
    return {name: _parse(name, value) for name, value in values.items()}


class Pinned:
    """A decorator's options: `token = pinned.enter()`, and `leave(token)` in a `finally`."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = checked(values)

    def enter(self) -> Token[_Layer]:
        return _layer.set(_pinned_over(_layer.get(), self))


leave = _layer.reset


@lru_cache(_KEPT_LAYERS)
def _pinned_over(outer: _Layer, pinned: Pinned) -> _Layer:
    return _Layer(outer.blocks, outer.decorators | pinned.values)


@contextmanager
def options(**values: Any) -> Iterator[None]:
    """Set options for a block, in this thread or task only."""
    outer = _layer.get()
    token = _layer.set(_Layer(outer.blocks | checked(values), outer.decorators))
    try:
        yield
    finally:
        leave(token)


def set_option(name: str, value: Any) -> None:
    """Set an option for the whole process. The value may be a string."""
    global _process_wide  # noqa: PLW0603
    change = {name: _parse(name, value)}
    _process_wide = _process_wide | change


def get_option(name: str) -> Any:
    """The value in force in this thread or task."""
    _option(name)
    return getattr(current(), name)


def describe_options() -> str:
    """Each option's current value, default, allowed values and meaning."""
    return "\n".join(
        f"{name} = {get_option(name)!r}\n    {option.description}\n"
        f"    Values: {option.kind.allowed}. Default: {option.shown_default or option.default}."
        for name, option in TABLE.items()
    )

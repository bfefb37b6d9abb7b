"""Hashable descriptions of values, and what a library's calls give for tiny models of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType
from lazyjit.replay.objects import ATOMS
from lazyjit.tracing import probing

MODEL_LENGTH = 2  # of each axis whose labels are not part of a schema
OPAQUE = np.dtype(object)  # in a schema, any dtype that is left to the library
_LARGEST_ATTRIBUTE = 1024  # elements; every call compares them
_DEEPEST = 16
_ANSWERS = 2048
_NUMERIC = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()))

Frozen = tuple[Any, Any]  # a type, and what it takes to make a value of it again


class Declined(Exception):
    """The library must make this call itself. The message says why."""


class Schema:
    """What it takes to make a model of an object: everything but its data and its rows."""

    __slots__ = ()

    def model(self) -> Any:
        """A new tiny object that fits this schema."""
        raise NotImplementedError

    def beside(self, result: Any, operands: Sequence[Any]) -> Schema:
        """The schema of a call's result, with a note of what that shares with the operands."""
        return self


@dataclass(frozen=True, slots=True)
class Sample(Schema):
    """A NumPy array, or with no shape a NumPy scalar."""

    dtype: DType
    shape: Shape | None = (MODEL_LENGTH,)

    def model(self) -> Any:
        if self.dtype is OPAQUE:
            return np.full(self.shape or (), None, object)
        if self.shape is None:
            return self.dtype.type(1)
        # A mask must have both values, as whether pandas promotes depends on that.
        return np.resize(np.array([1, 0 if self.dtype.kind == "b" else 2], self.dtype), self.shape)


class Part(NamedTuple):
    """In a call's arguments, the place of one that is given later."""

    position: int


def numeric(dtype: object) -> DType:
    """The dtype, if labelled values of it are computed by kernels, or else OPAQUE."""
    return dtype if isinstance(dtype, np.dtype) and dtype in _NUMERIC else OPAQUE


def freeze(value: Any, depth: int = 0) -> Frozen:
    """A hashable form of plain data, which is equal only for values that nothing can tell apart."""
    kind = type(value)
    if kind is float or kind is complex:
        return kind, repr(value)
    if kind is np.ndarray or issubclass(kind, np.generic):
        if value.size <= _LARGEST_ATTRIBUTE and value.itemsize and not value.dtype.hasobject:
            return kind, (value.dtype, value.shape, value.tobytes())
    elif kind in ATOMS or kind in (type, Part) or issubclass(kind, Schema):
        return kind, value
    elif kind is slice:
        return kind, freeze((value.start, value.stop, value.step), depth + 1)
    elif kind in (tuple, list, dict) and depth < _DEEPEST:
        items = value.items() if kind is dict else value
        return kind, tuple([freeze(item, depth + 1) for item in items])
    raise Declined(f"a name, an attribute or an argument is a {kind.__name__}")


def thaw(frozen: Frozen) -> Any:
    """A new copy of what was frozen, with a model in place of each schema."""
    kind, held = frozen
    if kind is float or kind is complex:
        return kind(held)
    if kind is np.ndarray or issubclass(kind, np.generic):
        array = np.frombuffer(held[2], held[0]).reshape(held[1]).copy()
        return array if kind is np.ndarray else array[()]
    if kind is slice:
        return slice(*thaw(held))
    if kind in (tuple, list, dict):
        return kind(map(thaw, held))
    return held.model() if issubclass(kind, Schema) else held


NO_ATTRS = freeze({})


@lru_cache(_ANSWERS)
def consult(
    function: Function,
    arguments: Frozen,
    describe: Callable[[Any], Schema],
    is_edit: bool,
    options: Hashable,
) -> Schema | str:
    """The schema of a call's result, or of the object that it edits; or else why there is none.

    The library's `options` are only part of the key.
    """

    operands: list[Any] = []

    def call() -> Any:
        args, kwargs = thaw(arguments)
        operands[:] = *args, *kwargs.values()
        # With no variable holding it, pandas would take an edit for chained assignment.
        subject = args[0] if args else object()
        result = function(*args, **kwargs)
        if not is_edit and result is subject:
            raise Declined("it gives the object itself")
        return subject if is_edit else result

    try:
        with np.errstate(all="ignore"):
            try:
                result = probing.filtered("error", call)
            except RuntimeWarning:  # about the models' values, which the real ones need not share
                result = probing.filtered("ignore", call)
        if isinstance(result, np.ndarray | np.generic):
            return Sample(numeric(result.dtype), result.shape if result.ndim else None)
        return describe(result).beside(result, operands)
    except Declined as error:
        return str(error)
    except Exception as error:
        return f"it gives {type(error).__name__} for such arguments"

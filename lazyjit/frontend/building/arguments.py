"""Vet the options of a call, and read its integers, shapes and axes.

NumPy's functions differ in what else they take, and in what they make of it. So NumPy runs a call
that spells an option in any other way.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.arrays.symbolic import current_value
from lazyjit.frontend.concrete.ndarrays import supported
from lazyjit.frontend.refusals import Unusual
from lazyjit.ir import builder

# The types of `axis=` and `order=`, once they are vetted.
AxisArg = int | Sequence[int] | None
OrderArg = str | None
_Reader = Callable[[Any], object]

_OTHER = object()  # stands for a spelling that is not understood
_LETTERS = {spelling: letter for letter in "CFAK" for spelling in (letter, letter.lower())}


def _is_integer(value: object) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _flag(value: object) -> object:
    is_flag = type(value) in (bool, np.bool) or (type(value) is int and value in (0, 1))
    return bool(value) if is_flag else _OTHER


def _python_flag(value: object) -> object:
    return _OTHER if type(value) is np.bool else _flag(value)


def _integer(value: object) -> object:
    return value if _is_integer(value) else _OTHER


def _integers(value: Any) -> object:
    is_several = type(value) in (tuple, list) and all(map(_is_integer, value))
    return value if is_several else _integer(value)


def _finite(value: Any) -> object:
    is_real = _is_integer(value) or isinstance(value, float | np.floating)
    return value if is_real and (isinstance(value, Lazy) or abs(value) < np.inf) else _OTHER


def _word(value: object) -> object:
    return value if type(value) is str else _OTHER


def _order(value: object) -> object:
    return _LETTERS.get(value, _OTHER) if type(value) is str else _OTHER


def _dtype(value: object) -> object:
    return supported(value) if isinstance(value, type | str | np.dtype) else _OTHER


def _given(value: object) -> object:
    """Refuse `...`, which rules use as the default where NumPy tells None from no argument."""
    return _OTHER if value is ... else value


def _data(value: object) -> object:
    return _OTHER if value is None else value


def _or_none(read: _Reader) -> _Reader:
    return lambda value: None if value is None else read(value)


_READERS: dict[str, _Reader] = {
    "assume_unique bias compute_uv deg endpoint equal_nan full_matrices": _flag,
    "include_initial increasing invert overwrite_input retstep returned": _flag,
    "rowvar sparse subok upper writeable": _flag,
    "copy density stable": _or_none(_flag),
    "axisa axisb axisc": _integer,
    "a_min a_max append prepend": _given,
    "axis": _or_none(_integers),
    "constant_values mean": _data,
    "correction": _finite,
    "ddof": _or_none(_finite),
    "dtype": _or_none(_dtype),
    "keepdims": _python_flag,
    "mode": _word,
    "n": _or_none(_integer),
    "order": _or_none(_order),
}


def _vetted(name: str, read: _Reader, value: object) -> object:
    if (found := read(value)) is _OTHER:
        raise Unusual(f"this form of {name}= is not supported")
    return found


# By an option's name: what gives it the one spelling that rules know, such as a `bool` or a dtype.
VETTING: dict[str, _Reader] = {
    name: partial(_vetted, name, read) for names, read in _READERS.items() for name in names.split()
}


def integer(value: Any) -> int:
    if type(value) is int:
        return value
    number = current_value(value)
    is_numpys = isinstance(number, np.generic | np.ndarray) and not number.ndim
    if type(number) is not int and not (is_numpys and number.dtype.kind in "iu"):
        raise Unusual(f"a {number.__class__.__name__} is given for an integer")
    return operator.index(value)


def wide_integer(value: Any) -> int:
    """An integer that is a Python `int` or an int64. NumPy's arithmetic on others may overflow."""
    if getattr(value, "dtype", builder.INDEX) != builder.INDEX:
        raise Unusual(f"a count has the dtype {value.dtype}")
    return integer(value)


def is_several(value: object) -> bool:
    return isinstance(value, list | tuple | range) or bool(getattr(value, "ndim", None))


def integers(value: Any) -> tuple[int, ...]:
    """A shape or some axes, given as one integer or several."""
    return tuple(map(integer, value)) if is_several(value) else (integer(value),)


def axis_numbers(axis: object) -> tuple[int, ...]:
    """The integers of an `axis=` argument. It refuses an array, which is `np.max(a, b)`."""
    if getattr(axis, "ndim", None):
        raise Unusual("an axis is an array")
    return integers(axis)


def axis_index(axis: object, rank: int) -> int:
    """One axis, counted from the first."""
    return normalize_axis_index(integer(axis), rank)


def axis_tuple(axis: object, rank: int) -> tuple[int, ...]:
    """Some axes, counted from the first. None means all."""
    return normalize_axis_tuple(range(rank) if axis is None else integers(axis), rank)

"""The spellings of NumPy's options that rules understand, by the option's name.

NumPy's functions differ in what else they take, and in what they make of it. So NumPy runs a call
that spells an option in any other way.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, current_value
from lazyjit.frontend.concrete.ndarrays import supported
from lazyjit.frontend.refusals import Unusual
from lazyjit.ir import builder

_OTHER: Any = object()  # stands for a spelling that is not understood
_LETTERS = {spelling: letter for letter in "CFAK" for spelling in (letter, letter.lower())}


def _is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _flag(value: Any) -> Any:
    is_flag = type(value) in (bool, np.bool) or (type(value) is int and value in (0, 1))
    return bool(value) if is_flag else _OTHER


def _python_flag(value: Any) -> Any:
    return _OTHER if type(value) is np.bool else _flag(value)


def _integer(value: Any) -> Any:
    return value if _is_integer(value) else _OTHER


def _integers(value: Any) -> Any:
    is_several = type(value) in (tuple, list) and all(map(_is_integer, value))
    return value if is_several else _integer(value)


def _finite(value: Any) -> Any:
    is_real = _is_integer(value) or isinstance(value, float | np.floating)
    return value if is_real and (isinstance(value, Lazy) or abs(value) < np.inf) else _OTHER


def _word(value: Any) -> Any:
    return value if type(value) is str else _OTHER


def _order(value: Any) -> Any:
    return _LETTERS.get(value, _OTHER) if type(value) is str else _OTHER


def _dtype(value: Any) -> Any:
    return supported(value) if isinstance(value, type | str | np.dtype) else _OTHER


def _given(value: Any) -> Any:
    """Rules have `...` as the default of what NumPy tells from None."""
    return _OTHER if value is ... else value


def _data(value: Any) -> Any:
    return _OTHER if value is None else value


def _or_none(read: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else read(value)


def _named(names: str, read: Callable[[Any], Any]) -> dict[str, Callable[[Any], Any]]:
    return dict.fromkeys(names.split(), read)


READERS: dict[str, Callable[[Any], Any]] = {
    **_named("assume_unique bias compute_uv deg endpoint equal_nan full_matrices", _flag),
    **_named("include_initial increasing invert overwrite_input retstep returned", _flag),
    **_named("rowvar sparse subok upper writeable", _flag),
    **_named("copy density stable", partial(_or_none, _flag)),
    **_named("axisa axisb axisc", _integer),
    **_named("a_min a_max append prepend", _given),
    "axis": partial(_or_none, _integers),
    "constant_values": _data,
    "mean": _data,
    "correction": _finite,
    "ddof": partial(_or_none, _finite),
    "dtype": partial(_or_none, _dtype),
    "keepdims": _python_flag,
    "mode": _word,
    "n": partial(_or_none, _integer),
    "order": partial(_or_none, _order),
}


def vetted(name: str, value: Any) -> Any:
    """An option in the one spelling that rules know: a `bool`, a capital letter, a dtype."""
    found = READERS[name](value)
    if found is _OTHER:
        raise Unusual(f"this form of {name}= is not supported")
    return found


def integer(value: Any) -> int:
    if type(value) is int:
        return value
    number = current_value(value)
    is_numpys = isinstance(number, np.generic | np.ndarray)
    if type(number) is not int and not (
        is_numpys and not number.ndim and number.dtype.kind in "iu"
    ):
        raise Unusual(f"a {number.__class__.__name__} is given for an integer")
    return operator.index(value)


def wide_integer(value: Any) -> int:
    """An integer on which NumPy does arithmetic, which in any other dtype might overflow."""
    if getattr(value, "dtype", builder.INDEX) != builder.INDEX:
        raise Unusual(f"a count has the dtype {value.dtype}")
    return integer(value)


def is_several(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or bool(getattr(value, "ndim", None))


def integers(value: Any) -> tuple[int, ...]:
    """A shape or some axes, given as one integer or several."""
    return tuple(map(integer, value)) if is_several(value) else (integer(value),)


def axis_numbers(axis: Any) -> tuple[int, ...]:
    """An `axis=` argument. Unlike a shape, it cannot be an array: that is `np.max(a, b)`."""
    if getattr(axis, "ndim", None):
        raise Unusual("an axis is an array")
    return integers(axis)

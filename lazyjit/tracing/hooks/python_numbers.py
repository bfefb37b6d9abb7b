"""Keep lazy the Python numbers that an `njit` function returns.

Each is a put-off conversion of a lazy scalar. Where that scalar, in the right dtype, means just
what the number does, it takes the number's place. Any other use reads it, which is a graph break.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES, LazyScalar, Symbolic
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.state.symbols import Conversion

_ITEM = operator.methodcaller("item")  # also tells these conversions from the user's own
_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_FLOAT_ARITHMETIC = {operator.add, operator.sub, operator.mul, operator.truediv, operator.neg}
_OF_LISTS = (np.array, np.asarray, np.sum, np.prod, np.mean, np.min, np.max)
# A power is not among these: how NumPy computes it depends on a Python number's value.
_BY_DTYPE = _FLOAT_ARITHMETIC | {
    *(operator.floordiv, operator.mod, operator.and_, operator.or_, operator.xor),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
}


def from_scalar(value: Any) -> Any:
    if isinstance(value, LazyScalar):
        return Conversion(_ITEM, value)
    return value.item() if isinstance(value, np.generic) else value


def _is_lazy(value: Any) -> bool:
    return type(value) is Conversion and value.convert is _ITEM


def _type_of(value: Any) -> type:
    if _is_lazy(value):
        return _TYPES[value.scalar.dtype.kind]
    return type(value.value if isinstance(value, Symbolic) else value)


def _in_dtype(number: Conversion, dtype: np.dtype[Any]) -> Any:
    """Its scalar in this dtype, unless NumPy might convert the number itself in another way."""
    own = number.scalar.dtype
    if not np.can_cast(own, dtype) and not (own.kind == "f" and dtype.kind in "fc"):
        return number
    return number.scalar if own == dtype else number.scalar.astype(dtype)[()]


def as_array_would(value: Any) -> Any:
    """What `np.asarray` makes of a lazy number, and what Numba takes it for. Others are kept."""
    return _in_dtype(value, np.dtype(_type_of(value))) if _is_lazy(value) else value


def for_array(value: Any, dtype: np.dtype[Any]) -> Any:
    """What to assign to an array of this dtype."""
    return _in_dtype(value, dtype) if _is_lazy(value) else value


def for_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments of a NumPy function, if it starts by making an array of the only one."""
    if len(args) != 1 or kwargs:
        return args
    if function in _OF_LISTS and type(args[0]) is list and Conversion in map(type, args[0]):
        return (list(map(as_array_would, args[0])),)
    return (as_array_would(args[0]),) if type(function) is np.ufunc else args


def for_operator(function: Callable[..., Any], operands: Sequence[Any]) -> Sequence[Any]:
    """The operands, of which a lazy number takes its dtype from NumPy's value beside it."""
    others = [x for x in operands if type(x) in LAZY_TYPES or issubclass(_type_of(x), np.number)]
    if len(others) != 1 or function not in _BY_DTYPE:
        return operands
    is_array = type(other := others[0]) in LAZY_TYPES - {LazyScalar}
    own = other.dtype if type(other) in LAZY_TYPES else np.dtype(_type_of(other))

    def weakened(number: Conversion) -> Any:
        dtype = np.result_type(own, _type_of(number)())
        # Two scalars of different kinds warn under another name.
        return _in_dtype(number, dtype) if is_array or dtype == own else number

    return [weakened(x) if _is_lazy(x) else x for x in operands]


def arithmetic(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Python's operator, if it gives a float and cannot raise. Otherwise MISSING."""
    kinds = set(map(_type_of, operands))
    if function not in _FLOAT_ARITHMETIC or float not in kinds or not kinds <= {float, int, bool}:
        return MISSING
    if function is operator.truediv and (_is_lazy(operands[1]) or not operands[1]):
        return MISSING
    with np.errstate(all="ignore"):  # Python's floats never warn
        return from_scalar(function(*(for_array(x, np.dtype(float)) for x in operands)))

"""SciPy's sparse matrices: outside objects, whose arrays each call reads afresh."""

from __future__ import annotations

import operator
import sys
from typing import Any

from lazyjit import frontend
from lazyjit.frontend import LazyArray
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.ir.sparse import TRANSPOSED
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks import attributes, containers
from lazyjit.tracing.state.session import Session

_INDICES = {
    **dict.fromkeys(("csr", "csc", "bsr"), ("indices", "indptr")),
    "coo": ("coords",),
    "dia": ("offsets",),
}
_DESCRIPTIONS = frozenset({"diagonal", "dtype", "format", "get_shape", "ndim", "shape", "sum"})
# The operators that SciPy's methods stand for, and whether each has its operands swapped.
_METHODS: dict[str, tuple[Function, bool]] = {
    "dot": (operator.matmul, False),
    "__matmul__": (operator.matmul, False),
    "__rmatmul__": (operator.matmul, True),
    "__mul__": (operator.mul, False),
    "__rmul__": (operator.mul, True),
}


def _kind_of(value: object) -> tuple[str, str] | None:
    """The format, and "array" or "matrix", if it is of one of SciPy's own classes."""
    kind = type(value)
    form, _, interface = kind.__name__.partition("_")
    is_own = getattr(sys.modules.get("scipy.sparse"), kind.__name__, None) is kind
    return (form, interface) if form in _INDICES and is_own else None


def _parts(session: Session, matrix: Any, form: str) -> Any:
    """The shape, the values and the arrays of indices, or MISSING if they are unusual."""
    names = ("_shape", "data", *_INDICES[form])
    if not vars(matrix).keys() >= set(names):
        return MISSING
    held = tuple(attributes.load(session, matrix, name) for name in names)
    if (parts := containers.as_data(session, held, arrays=True)) is MISSING:
        return MISSING
    shape, values, *indices = parts
    indices = list(indices[0]) if form == "coo" else indices
    is_usual = len(shape) == 2 and all(type(x) is LazyArray for x in (values, *indices))
    return (tuple(map(int, shape)), values, tuple(indices)) if is_usual else MISSING


def apply(session: Session, function: Function, left: Any, right: Any) -> Any:
    """A binary operator's result, if it is the product of a sparse matrix and a dense array."""
    is_swapped = type(left) is LazyArray
    matrix, dense = (right, left) if is_swapped else (left, right)
    if type(dense) is not LazyArray or (kind := _kind_of(matrix)) is None:
        return MISSING
    form, interface = kind
    if function is not operator.matmul and (function, interface) != (operator.mul, "matrix"):
        return MISSING
    if (parts := _parts(session, matrix, form)) is MISSING:
        return MISSING
    shape, values, indices = parts
    result = frontend.sparse_product(form, shape, values, indices, dense, is_swapped=is_swapped)
    return MISSING if result is None else result


def _transposed(session: Session, matrix: Any) -> Any:
    """A new matrix on the same arrays. SciPy's constructor would read some of their elements."""
    form, interface = _kind_of(matrix) or ("", "")
    if form not in TRANSPOSED or (parts := _parts(session, matrix, form)) is MISSING:
        return MISSING
    shape, values, indices = parts
    kind = getattr(sys.modules["scipy.sparse"], f"{TRANSPOSED[form]}_{interface}")
    result = object.__new__(kind)
    session.outside.made[id(result)] = kind
    arrays = [indices[::-1]] if form == "coo" else indices
    own = dict(zip(_INDICES[form], arrays, strict=True))
    vars(result).update(vars(kind((1, 1))), _shape=shape[::-1], data=values, **own)
    if form == "coo":
        result.has_canonical_format = False
    return result


def _described(session: Session, matrix: Any, name: str, options: list[Any]) -> Any:
    """One of a matrix's properties, its diagonal, or the sums along an axis."""
    form, interface = _kind_of(matrix) or ("", "")
    if not form or (parts := _parts(session, matrix, form)) is MISSING:
        return MISSING
    shape, values, indices = parts
    facts = {"shape": shape, "get_shape": shape, "ndim": 2, "dtype": values.dtype, "format": form}
    if name in facts:
        return MISSING if options else facts[name]
    axis = containers.as_data(session, options[0]) if len(options) == 1 else None
    # A matrix's sums are an `np.matrix`.
    is_sum = (name, interface) == ("sum", "array") and type(axis) is int and -2 <= axis < 2
    if not is_sum and (name != "diagonal" or options):
        return MISSING
    result = frontend.sparse_summary(form, shape, (values, *indices), name, axis)
    return MISSING if result is None else result


def call_method(session: Session, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of one of a sparse matrix's own methods or properties, or else MISSING."""
    if args and name in _DESCRIPTIONS and kwargs.keys() <= {"axis"}:
        return _described(session, args[0], name, [*args[1:], *kwargs.values()])
    if name in ("T", "transpose") and len(args) == 1 and not kwargs:
        return _transposed(session, args[0])
    if name not in _METHODS or len(args) != 2 or kwargs:
        return MISSING
    function, is_swapped = _METHODS[name]
    return apply(session, function, *(args[::-1] if is_swapped else args))

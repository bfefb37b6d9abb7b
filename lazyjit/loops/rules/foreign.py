"""Find the C functions that NumPy and Python themselves call, so that a loop gives their bits."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from functools import cache

import numpy as np

from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import DType, Scalar
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import Word
from lazyjit.loops.flow import Refused

_NUMPY_API = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}


class _Ufunc(ctypes.Structure):
    """The start of NumPy's `PyUFuncObject`, after the object's header."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("functions", "data")),
        ("ntypes", ctypes.c_int),
    )


@cache
def _inner_loop(ufunc: np.ufunc, loop: tuple[DType, ...]) -> tuple[int, int]:
    codes = "".join(dtype.char for dtype in loop)
    signature = f"{codes[: ufunc.nin]}->{codes[ufunc.nin :]}"
    fields = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
    is_known = (fields.nin, fields.nout, fields.ntypes) == (ufunc.nin, ufunc.nout, ufunc.ntypes)
    if not is_known or signature not in ufunc.types:
        raise Refused(f"it calls {ufunc.__name__}() on {loop[0].name}")
    position = ufunc.types.index(signature)
    if not fields.functions[position]:
        raise Refused(f"it calls {ufunc.__name__}() on {loop[0].name}")
    return fields.functions[position], fields.data[position] if fields.data else 0


def run_inner_loop(
    context: Context,
    ufunc: np.ufunc,
    loop: Sequence[DType],
    addresses: Sequence[Scalar],
    lengths: Sequence[Word],
    strides: Sequence[Word],
) -> None:
    """Call the loop that one of NumPy's own ufuncs has chosen for this processor."""
    function, data = _inner_loop(ufunc, tuple(loop))
    tables = []
    for words in (addresses, lengths, strides):
        tables.append(context.space(WORD.itemsize * len(words)))
        for position, value in enumerate(words):
            context.code.write(tables[-1], WORD.itemsize * position, value)
    context.run(function, *tables, context.constant(data))


def _exported(library: ctypes.CDLL, name: str) -> int:
    try:
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise Refused(f"this platform does not export {name}") from None


@cache
def c_function(name: str) -> int:
    return _exported(ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None), name)


@cache
def python_function(name: str) -> int:
    return _exported(ctypes.pythonapi, name)


@cache
def numpy_function(name: str) -> int:
    """From the table of NumPy's C API."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    table = prototype(python_function("PyCapsule_GetPointer"))(capsule, None)
    return ctypes.c_int64.from_address(table + WORD.itemsize * _NUMPY_API[name]).value


@cache
def distribution(name: str) -> int:
    """One of the functions of NumPy's C API for random numbers."""
    return _exported(ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__), name)

"""All that compiled code assumes about the insides of CPython and NumPy.

`check` tries the fields at start-up, and a test compares the numbers with NumPy's headers.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from lazyjit.backends.cpu import support
from lazyjit.backends.interface import CompileError

if TYPE_CHECKING:
    from lazyjit.backends.cpu.builder import Value

_HEADER = object.__basicsize__
# Byte offsets and types of the fields of PyObject and PyArrayObject.
FIELDS = {
    "type": (_HEADER - 8, "ptr"),
    "data": (_HEADER, "ptr"),
    "ndim": (_HEADER + 8, "i32"),
    "shape": (_HEADER + 16, "ptr"),
    "strides": (_HEADER + 24, "ptr"),
    "base": (_HEADER + 32, "ptr"),
    "dtype": (_HEADER + 40, "ptr"),
    "flags": (_HEADER + 48, "i32"),
    "metadata": (_HEADER + 40, "ptr"),  # of PyArray_Descr
}
WRITEABLE, OWNDATA, WARNS_ON_WRITE = 0x400, 0x4, 0x8000_0000
# Places in NumPy's table of C functions, which are fixed for all of NumPy 2.
API = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182, "PyDataMem_SetHandler": 304,
        "PyDataMem_DefaultHandler": 306}  # fmt: skip
_METH_FASTCALL = 0x80
_HANDLER_CAPSULE = b"mem_handler"
ALLOCATOR_FUNCTIONS = ("malloc", "calloc", "realloc", "free")


def field(pointer: Value, name: str) -> Value:
    offset, element = FIELDS[name]
    return pointer.at(offset, "i8").load(element)


def check() -> None:
    """Raise unless this platform is a tested one, with arrays laid out as compiled code assumes."""
    if reason := support.refusal():
        raise CompileError(f"the native runtime cannot run here: {reason}")
    array = np.zeros((3, 4, 5), np.float32)[1:, ::-2]

    def read(name: str) -> int:
        offset, element = FIELDS[name]
        kind = ctypes.c_size_t if element == "ptr" else ctypes.c_int
        return kind.from_address(id(array) + offset).value

    def axes(name: str) -> tuple[int, ...]:
        return tuple((ctypes.c_ssize_t * array.ndim).from_address(read(name)))

    data, _ = array.__array_interface__["data"]
    known = {"type": id(np.ndarray), "dtype": id(array.dtype), "data": data}
    known |= {"ndim": array.ndim, "flags": array.flags.num, "base": id(array.base)}
    # Only if those are right is it safe to follow pointers.
    if any(read(name) != value for name, value in known.items()) or any(
        axes(name) != getattr(array, name) for name in ("shape", "strides")
    ):
        raise CompileError(f"the arrays of NumPy {np.__version__} have an unknown layout")


def _python_api(name: str | int, returns: Any, *parameters: Any) -> Callable[..., Any]:
    prototype = ctypes.PYFUNCTYPE(returns, *parameters)
    return prototype(name) if isinstance(name, int) else prototype((name, ctypes.pythonapi))


_ADDRESS, _OBJECT = ctypes.c_void_p, ctypes.py_object
_capsule_pointer = _python_api("PyCapsule_GetPointer", _ADDRESS, _OBJECT, ctypes.c_char_p)
_new_capsule = _python_api("PyCapsule_New", _OBJECT, _ADDRESS, ctypes.c_char_p, _ADDRESS)
_new_builtin = _python_api("PyCFunction_NewEx", _OBJECT, _ADDRESS, _OBJECT, _ADDRESS)
_keep_forever = _python_api("Py_IncRef", None, _OBJECT)


def _numpy_api(name: str) -> int:
    table = _capsule_pointer(_multiarray_umath._ARRAY_API, None)
    return ctypes.c_size_t.from_address(table + 8 * API[name]).value


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", _ADDRESS),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", _ADDRESS),
        *((name, _ADDRESS) for name in ALLOCATOR_FUNCTIONS),
    )


def imports() -> dict[str, int]:
    """The addresses of what compiled code needs from NumPy, which exports no symbols."""
    capsule = _OBJECT.from_address(_numpy_api("PyDataMem_DefaultHandler")).value
    default = _Handler.from_address(_capsule_pointer(capsule, _HANDLER_CAPSULE))
    return {
        # Numba gives LLVM's `PyExc_TypeError` another meaning, from when it first compiles.
        "lazyjit_TypeError": id(TypeError),
        "numpy_ndarray": id(np.ndarray),
        "numpy_new_array": _numpy_api("PyArray_NewFromDescr"),
        "numpy_same_dtype": _numpy_api("PyArray_EquivTypes"),
        "numpy_malloc": default.malloc,
        "numpy_free": default.free,
    }


def method(name: str, address: int) -> Callable[[object], Callable[..., Any]]:
    """Make builtins of a compiled `function(self, arguments, count)`, each with its own `self`."""
    definition = _MethodDef(name.encode(), address, _METH_FASTCALL)
    _keep_forever(definition)
    return lambda owner: _new_builtin(ctypes.addressof(definition), owner, None)


def allocating_with(functions: list[int]) -> Context:
    """A context in which NumPy gets memory from these `ALLOCATOR_FUNCTIONS`."""
    handler = _Handler(b"lazyjit", 1, None, *functions)
    _keep_forever((handler, _HANDLER_CAPSULE))  # arrays may outlive this module
    capsule = _new_capsule(ctypes.addressof(handler), _HANDLER_CAPSULE, None)
    context = Context()
    context.run(_python_api(_numpy_api("PyDataMem_SetHandler"), _OBJECT, _OBJECT), capsule)
    return context

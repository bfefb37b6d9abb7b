"""Give lazy values every operator, method and attribute that NumPy's values have."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyResult, LazyScalar, Selection
from lazyjit.frontend.building import emit
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import map_leaves
from lazyjit.frontend.concrete.sites import site_of
from lazyjit.frontend.operations import find, ufuncs
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.protocols import functions
from lazyjit.frontend.protocols.operator_warnings import as_power_operator, on_scalars
from lazyjit.frontend.refusals import Unsupported
from lazyjit.frontend.routing import selections
from lazyjit.frontend.routing.memmaps import is_memmap
from lazyjit.frontend.routing.table import perform
from lazyjit.ir.builder import recording
from lazyjit.lines import caller_at
from lazyjit.remedies import Remedy

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "lshift": np.left_shift, "rshift": np.right_shift,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_COMPARISONS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_READS: dict[str, Function] = {
    "__bool__": bool, "__int__": int, "__float__": float, "__complex__": complex,
    "__index__": operator.index, "__repr__": repr, "__str__": str, "__format__": format,
}  # fmt: skip
_SCALAR_READS: dict[str, Function] = {"__hash__": hash, "__round__": round, "__trunc__": math.trunc}
_IMPURE_READS = ("__repr__", "__str__", "__format__", "__hash__", "pickle")
# NumPy would use these in place of `__array__`, and make an array whose base is the lazy one.
HIDDEN = ("__array_interface__", "__array_struct__", "__buffer__", "__release_buffer__")
_READERS = {"__bool__": "a branch", "__index__": "a length, a count or an index"}
_RESHAPING = ("resize", "setflags", "__setstate__")


def _rule_of(name: str) -> Function | None:
    found = find(name)
    return found.rule if found else None


def _matmul(a: object, b: object) -> Any:
    found = find(np.matmul)
    assert found is not None
    return found.rule(a, b)


def _array_power(base: object, exponent: object) -> LazyResult:
    if not isinstance(base, LazyArray):
        return ufuncs.apply(np.power, base, exponent)
    if base.dtype.kind == "b":
        raise Unsupported("the dtype of a bool array's power depends on the exponent's value")
    with as_power_operator(base, exponent):
        return ufuncs.apply(np.power, base, exponent)


def _scalar_operator(ufunc: np.ufunc, rule: Function, left: Any, right: Any) -> Any:
    """The rule of a NumPy scalar's operator. It refuses where a Python type would answer first."""
    if isinstance(left, list | tuple) or isinstance(right, list | tuple):
        raise Unsupported("the other operand is a sequence")
    if emit.kind(left) is complex and right.dtype == np.float64:
        raise Unsupported("Python's complex type computes the result")
    has_array = isinstance(left, np.ndarray) or isinstance(right, np.ndarray)
    return rule(left, right) if has_array else on_scalars(ufunc, left, right)


def _install_binary(name: str, ufunc: np.ufunc, function: Function, reflected: bool) -> None:
    special: dict[np.ufunc, Function] = {np.matmul: _matmul, np.power: _array_power}
    array_rule = special.get(ufunc) or partial(ufuncs.apply, ufunc)
    label = ufunc.__name__

    def install(cls: type, rule: Function) -> None:
        setattr(cls, f"__{name}__", lambda a, b: perform(label, rule, function, (a, b)))
        if reflected:
            setattr(cls, f"__r{name}__", lambda b, a: perform(label, rule, function, (a, b)))

    install(LazyArray, array_rule)
    if ufunc is not np.matmul:
        install(LazyScalar, partial(_scalar_operator, ufunc, array_rule))


def _install_in_place(name: str, ufunc: np.ufunc) -> None:
    def rule(a: Any, b: Any) -> LazyResult:
        if ufunc is np.power:
            with as_power_operator(a, b):
                return ufuncs.call(ufunc, a, b, a)
        if ufunc is not np.matmul:
            return ufuncs.call(ufunc, a, b, a)
        if np.ndim(b) < 2:
            raise ValueError("the second operand must be a matrix")
        return np.matmul(a, b, out=a)

    function = getattr(operator, f"__i{name}__")
    setattr(LazyArray, f"__i{name}__", lambda a, b: perform(ufunc.__name__, rule, function, (a, b)))


def _install_unary(name: str, ufunc: np.ufunc) -> None:
    label, function = ufunc.__name__, getattr(operator, name)

    def install(cls: type, rule: Function) -> None:
        setattr(cls, f"__{name}__", lambda a: perform(label, rule, function, (a,)))

    install(LazyArray, partial(ufuncs.apply, ufunc))
    install(LazyScalar, partial(on_scalars, ufunc))


def _as_user(name: str) -> Function:
    """A caller of functions, whose warnings then name the user's line."""
    return caller_at(site_of(name))


def _calling(name: str) -> Function:
    return lambda real, /, *args, **kwargs: _as_user(name)(getattr(real, name), *args, **kwargs)


def _reading(name: str, function: Function) -> Function:
    """A method that turns the values into Python's, and so needs them now."""
    label = name.strip("_")
    remedy = Remedy.BRANCH if function is bool else Remedy.READ
    reason = remedy.of(_READERS.get(name, f"{label}()") + " needs the value")
    options = {"by_truth": function is bool, "is_pure": name not in _IMPURE_READS}

    def peek(value: object) -> Any:
        site = recording.site  # of the NumPy function that is reading its argument, if any
        why = remedy.of(f"{site[0]} needs the value of an argument") if site else reason
        return boundary.peek(value, why, **options)

    def method(self: Lazy, *args: object, **kwargs: object) -> Any:
        if name == "__index__" and (self.ndim or self.dtype.kind not in "iu"):
            return function(self.dtype.type() if type(self) is LazyScalar else np.empty(2))
        if function in (float, int) and self.dtype.kind == "c":  # a replay would not warn
            return _as_user(label)(function, boundary.peek(self, reason, is_pure=False))
        return _as_user(label)(function, peek(self), *map_leaves(args, peek), **kwargs)

    return method


def _method(name: str) -> Function:
    function, label = _calling(name), name.strip("_")

    def method(*args: Any, **kwargs: object) -> Any:
        result = perform(label, _rule_of(name), function, args, kwargs)
        if name in _RESHAPING:
            boundary.refresh(args[0])
        return result

    method.__name__ = method.__qualname__ = name
    return method


def _attribute(name: str) -> property:
    getter = operator.attrgetter(name)

    def get(array: Lazy) -> Any:
        return perform(name, _rule_of(name), getter, (array,))

    def setter(real: np.ndarray, value: object) -> None:
        _as_user(name)(setattr, real, name, value)

    def assign_part(array: Lazy, value: object) -> None:
        getter(array)[...] = value

    def assign(array: Lazy, value: object) -> None:
        known = assign_part if name in ("real", "imag") and array.dtype.kind == "c" else None
        perform(name, known, setter, (array, value))
        boundary.refresh(array)

    own = vars(Lazy).get(name)
    return property(own.fget if own else get, assign)


class LazyFlags:
    """`ndarray.flags`. Contiguity and writeability are known without the real array."""

    __slots__ = ("_array",)
    _array: Lazy

    def __init__(self, array: Lazy) -> None:
        object.__setattr__(self, "_array", array)

    def _real(self) -> Any:
        return perform("flags", None, operator.attrgetter("flags"), (self._array,))

    def __getattr__(self, name: str) -> Any:
        layout = self._array._layout
        is_quiet = name == "writeable" and not layout.warns_on_write
        if is_quiet or name in ("c_contiguous", "f_contiguous"):
            return getattr(layout, name)
        return _as_user(name)(getattr, self._real(), name)

    def __getitem__(self, key: str) -> Any:
        known = key in ("C_CONTIGUOUS", "F_CONTIGUOUS", "WRITEABLE")
        return getattr(self, key.lower()) if known else self._real()[key]

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._real(), name, value)
        boundary.refresh(self._array)

    def __setitem__(self, key: str, value: object) -> None:
        self._real()[key] = value
        boundary.refresh(self._array)

    def __eq__(self, other: object) -> bool:
        return bool(self._real() == (other._real() if isinstance(other, LazyFlags) else other))

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return repr(self._real())


def _array(self: Lazy, dtype: object = None, copy: bool | None = None) -> Any:
    reason = "NumPy asked for the real array"
    current.recorder.listener.unrepeatable(reason, None)
    (real,) = boundary.hand_over([self], reason)
    return _as_user("array")(np.array, real, dtype, copy=copy)


def _length(self: Lazy) -> int:
    if not self.shape:
        raise TypeError("len() of unsized object")
    return self.shape[0]


def _rows(self: Lazy) -> Iterator[Lazy]:
    if not self.shape:
        raise TypeError("iteration over a 0-d array")
    return map(self.__getitem__, range(self.shape[0]))


def _pickled(self: Lazy, protocol: int = 2) -> Any:
    return _reading("pickle", lambda real: real.copy("K").__reduce_ex__(protocol))(self)


def _resize(self: Lazy, *args: Any, **kwargs: Any) -> None:
    """Resize by replacing a private storage: NumPy refuses an array with other references."""
    has_views = sys.getrefcount(self._storage) > 2  # beside this array's reference and the call's
    if self._storage.exposed or self._origin or has_views:
        _method("resize")(self, *args, **kwargs)
        return

    def resized(real: np.ndarray) -> np.ndarray:
        own = real.copy("K")
        own.resize(*args, **(kwargs | {"refcheck": False}))
        return own

    result = perform("resize", None, resized, (emit.copied(self),))
    copy = emit.copied(as_lazy(result))
    self._storage, self._layout = copy._storage, copy._layout


def _setflags(self: Lazy, *args: Any, **kwargs: Any) -> None:
    """Make a private array read-only without computing it."""
    is_freezing = (args, kwargs) in (((False,), {}), ((), {"write": False}))
    if not (is_freezing and boundary.freeze(self)):
        _method("setflags")(self, *args, **kwargs)


def _missing_attribute(self: Lazy, name: str) -> Any:
    """Get an attribute that only some real types have, such as a float's `hex`."""
    if type(self) is Selection and name in ("_layout", "_origin", "_storage"):
        selections.make_ordinary(self)
        return getattr(self, name)
    real = self.__class__ if self._real is None else self._real
    if self._real is None and is_memmap(self):
        real = np.empty(0).view(np.memmap)
    if name.startswith("_") or not hasattr(real, name):
        raise AttributeError(f"'numpy.{self.__class__.__name__}' object has no attribute {name!r}")
    return perform(name, None, operator.attrgetter(name), (self,))


def _install() -> None:
    for name, ufunc in _ARITHMETIC.items():
        _install_binary(name, ufunc, getattr(operator, f"__{name}__"), reflected=True)
        _install_in_place(name, ufunc)
    for name, ufunc in _COMPARISONS.items():
        _install_binary(name, ufunc, getattr(operator, name), reflected=False)
    _install_binary("divmod", np.divmod, divmod, reflected=True)
    for name, ufunc in _UNARY.items():
        _install_unary(name, ufunc)
    reads = _READS | {name: _calling(name) for name in ("item", "tolist", "tobytes")}
    members: dict[type, dict[str, Any]] = {
        Lazy: {
            **{name: _reading(name, function) for name, function in reads.items()},
            "__array__": _array,
            "__array_ufunc__": functions.array_ufunc,
            "__array_function__": functions.array_function,
            "__array_priority__": 0.0,
            "__getattr__": _missing_attribute,
            "__getitem__": _method("__getitem__"),
            "__reduce__": _pickled,
            "__reduce_ex__": _pickled,
            "__copy__": lambda self: self.copy("K"),
            "__deepcopy__": lambda self, memo: self.copy("K"),
            "device": "cpu",
        },
        LazyArray: {
            **{name: _attribute(name) for name in ("dtype", "shape", "strides")},
            "__hash__": None,
            "__len__": _length,
            "__iter__": _rows,
            "flags": property(LazyFlags),
            "resize": _resize,
            "setflags": _setflags,
        },
        Selection: {
            "__len__": selections.length,
            "size": property(lambda self: len(self) * math.prod(selections.row_shape(self))),
        },
        LazyScalar: {
            **{name: _reading(name, function) for name, function in _SCALAR_READS.items()},
            "__iter__": None,
        },
    }
    for cls, own in members.items():
        for name, member in own.items():
            setattr(cls, name, member)
    for cls, model in ((LazyArray, np.ndarray), (LazyScalar, np.generic)):
        for name in set(dir(model)).difference(dir(cls), HIDDEN, ["__class_getitem__"]):
            make = _method if callable(getattr(model, name)) else _attribute
            setattr(cls, name, make(name))


_install()

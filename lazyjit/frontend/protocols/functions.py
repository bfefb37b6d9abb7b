"""Calls of NumPy's functions, as the protocols and the tracer's hooks deliver them."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import BuiltinMethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from lazyjit.frontend import refusals
from lazyjit.frontend.arrays.proxies import LAZY_TYPES, Lazy, LazyArray, Selection
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function, is_supported
from lazyjit.frontend.concrete.nesting import leaves, map_leaves
from lazyjit.frontend.operations import find, ufuncs
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.routing.table import converting, perform, with_out
from lazyjit.linking.recognition import is_vectorized
from lazyjit.structs import TupleStruct

if TYPE_CHECKING:
    from lazyjit.frontend.operations.linked import LinkedCall

_DISPATCHER = type(np.sum)
_PLAIN = SCALAR_TYPES | {str, range, type, type(None), type(...)}
_ELEMENTARY = (np.angle, np.sinc)  # their rules give a number the bits that an element gets
SUBSCRIPTED = {id(getattr(np, name)): name for name in ("mgrid", "ogrid", "r_", "c_")}

# Functions of a few numbers, whose results are constants of the call, by their modules.
TABULATORS = {
    "numpy": (
        *("bartlett", "blackman", "hamming", "hanning", "kaiser", "geomspace"),
        *("tril_indices", "triu_indices", "broadcast_shapes"),
    ),
    "numpy.fft": ("fftfreq", "rfftfreq"),
}


def _is_tabulator(function: Any) -> bool:
    name = function.__name__
    return any(
        name in names and getattr(sys.modules.get(module), name, None) is function
        for module, names in TABULATORS.items()
    )


@cache
def _ufunc_methods() -> dict[str, Function]:
    from lazyjit.frontend.operations import indexing, reductions

    return {
        "reduce": with_out(converting(reductions.reduce)),
        "accumulate": with_out(converting(reductions.accumulate)),
        "reduceat": reductions.reduceat,
        "outer": ufuncs.outer,
        "at": indexing.at,
    }


def subscript_rule(name: str) -> Function:
    from lazyjit.frontend.operations import composites, creation

    return creation.grid if name in ("mgrid", "ogrid") else composites.joined_by_subscript


def _ufunc_of(function: object) -> np.ufunc | None:
    owner = function.__self__ if type(function) is BuiltinMethodType else function
    return owner if type(owner) is np.ufunc else None


def handles(function: Any) -> bool:
    """Whether `call` takes this function."""
    if type(function) is _DISPATCHER or _ufunc_of(function):
        return True
    is_numpys = type(function) in (BuiltinMethodType, type(handles))
    return is_numpys and (find(function) is not None or _is_tabulator(function))


def lookup(function: Function) -> tuple[str, Function | None]:
    """A function's name, and its rule if it has one."""
    if found := find(function):
        return found.name, found.rule
    if is_vectorized(function):
        return function.__name__, partial(_linked_rule, function)
    ufunc = _ufunc_of(function)
    if ufunc is None or (ufunc.signature and ufunc is function):
        return function.__name__, None
    if ufunc is function:
        return ufunc.__name__, partial(ufuncs.call, ufunc)
    # The other rules may try the ufunc out, which another library's ufunc might notice.
    is_safe = getattr(np, ufunc.__name__, None) is ufunc or function.__name__ == "outer"
    rule = _ufunc_methods().get(function.__name__) if is_safe else None
    return f"{ufunc.__name__}.{function.__name__}", partial(rule, ufunc) if rule else None


def link_call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> LinkedCall | str:
    """A call of one of Numba's functions that is ready to record, or else the reason why not."""
    from lazyjit.frontend.operations import linked  # it imports Numba, as the program has

    try:
        return linked.link_call(function, args, kwargs)
    except refusals.Unsupported as error:
        return str(error)


def _linked_rule(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(found := link_call(function, args, kwargs), str):
        raise refusals.Unusual(found)
    return found.record()


def call(function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """Call a function that `handles` accepts, whether or not any argument is lazy."""
    name, rule = lookup(function)
    has_array = args and type(args[0]) in LAZY_TYPES
    if not has_array and function not in _ELEMENTARY and _are_plain((*args, *kwargs.values())):
        found = find(function)
        if found and (found.is_view or found.creates):
            rule = partial(_else_constant, found.rule, function)
        elif found or _ufunc_of(function) or _is_tabulator(function):
            return _tabulated(function, args, kwargs)
    return perform(name, rule, function, args, kwargs)


def _tabulated(function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """The result of a pure function of plain values, as a constant of the call."""
    result = current.recorder.executor.call_pure(function, args, kwargs)
    return result if current.recorder.has_bailed_out else map_leaves(result, _as_constant)


class FoundRoutine(TupleStruct):
    """One of SciPy's pure routines."""

    call: Callable[[Sequence[object], Mapping[str, object]], Any]
    numbers: set[int | str]  # the positions and keywords at which it takes symbolic numbers


def find_routine(function: Function) -> FoundRoutine | None:
    """How to record a call of one of SciPy's own functions, if the table has it."""
    from lazyjit.frontend.operations import foreseen, scipy_routines  # kept out of `import lazyjit`

    if (entry := scipy_routines.find(function)) is None:
        return None

    def rule(*args: object, **kwargs: object) -> Any:
        assert entry.rule is not None
        return entry.rule(foreseen.Given(function, args, kwargs))

    def call(args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        if _are_plain((*args, *kwargs.values())):
            return _tabulated(function, args, kwargs)
        return perform(entry.name, entry.rule and rule, function, args, kwargs)

    return FoundRoutine(call, scipy_routines.symbolic_places(entry, function))


def sparse_product(
    form: str,
    shape: tuple[int, int],
    values: Lazy,
    indices: tuple[Lazy, ...],
    dense: Lazy,
    *,
    is_swapped: bool,
) -> Any:
    """Record `matrix @ dense`, or the two swapped. None if the matrix itself has to compute it."""
    from lazyjit.frontend.operations import sparse_products  # kept out of `import lazyjit`

    return sparse_products.multiply(form, shape, values, indices, dense, is_swapped)


def sparse_summary(
    form: str, shape: tuple[int, int], arrays: tuple[Lazy, ...], name: str, axis: int | None
) -> Any:
    """Record a sparse matrix's diagonal or sums. None if the matrix itself has to compute them."""
    from lazyjit.frontend.operations import sparse_products

    return sparse_products.summarise(form, shape, arrays, name, axis)


def on_times(function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """Record a call that involves `Times`. None if NumPy must be given the real ones."""
    from lazyjit.frontend.operations import times  # kept out of `import lazyjit`

    return times.record(function, args, kwargs)


def shares_storage(result: object, source: Lazy) -> bool:
    """Whether an operation's result is a view of its operand. A masked read is none."""
    if type(result) is Selection:
        return result._links.parent is source
    if type(result) is not LazyArray or type(source) is Selection:
        return False
    reals = result._real, source._real  # each has a storage of its own, if NumPy took the view
    is_shared = all(type(x) is np.ndarray for x in reals) and np.may_share_memory(*reals)
    return is_shared or result._storage is source._storage


def _are_plain(arguments: object) -> bool:
    return all(type(x) in _PLAIN or isinstance(x, np.dtype) for x in leaves(arguments))


def _else_constant(rule: Function, function: Function, /, *args: object, **kwargs: object) -> Any:
    """Apply a rule to plain numbers. If it refuses, NumPy's result becomes a constant."""
    try:
        return rule(*args, **kwargs)
    except refusals.REFUSALS as error:
        result = current.recorder.executor.call_pure(function, args, kwargs)
        # Kept in a variable, the exception would be in a cycle with all of its callers' frames.
        failure = refusals.describe(refusals.clarified(error, rule, args, kwargs))
        refusals.audit(function.__name__, failure)
        if type(result) is not np.ndarray:
            raise
        return boundary.constant(result)


def _as_constant(value: object) -> object:
    if type(value) is not np.ndarray:
        return value
    if is_supported(value.dtype):
        return boundary.constant(value)
    current.recorder.listener.unrepeatable(f"an array of dtype {value.dtype} was made", None)
    return value


def handles_subscript(source: object) -> bool:
    """Whether `subscript` takes this object."""
    return id(source) in SUBSCRIPTED


def subscript(source: object, key: object) -> Any:
    """Record `source[key]`, for `np.mgrid`, `np.ogrid`, `np.r_` and `np.c_`."""
    rule = subscript_rule(name := SUBSCRIPTED[id(source)])
    if _are_plain(key):
        rule = partial(_else_constant, rule, operator.getitem)
    return perform(name, rule, operator.getitem, (source, key))


def array_ufunc(_: Lazy, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    return perform(*lookup(function), function, inputs, kwargs)


def array_function(
    _: Lazy, function: Any, types: object, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    name, rule = lookup(function)
    visible = args and type(args[0]) in LAZY_TYPES
    if not visible and not any(isinstance(x, Lazy) for x in leaves((*args, dict(kwargs)))):
        # A fallback could not replace this lazy value, so NumPy would dispatch to it again.
        function = getattr(function, "_implementation", function)
    return perform(name, rule, function, args, kwargs)

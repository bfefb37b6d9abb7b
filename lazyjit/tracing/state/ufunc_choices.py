"""Give each ufunc one implementation for a whole call: our formula, or else NumPy's loop.

The two may differ in the last bit, and `np.log(x) / np.log(10)` must be 1 at 10. So what NumPy
computes beside the kernels, such as a scalar, a constant or a fallback, is computed again by the
kernels' formula. NumPy still decides the types, the errors and the warnings.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from lazyjit import backends, runtime, settings
from lazyjit.frontend import computed, elementwise
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import ARRAY_TYPES, SCALAR_TYPES, WEAK_TYPES, Function
from lazyjit.frontend.elementwise import UfuncLoop, rule_for
from lazyjit.frontend.elementwise.exactness import APPROXIMATED, APPROXIMATED_FOR_REALS
from lazyjit.ir import builder
from lazyjit.ir.faults import ERROR_STATE
from lazyjit.ir.formula import Formula
from lazyjit.ir.graph import Capture, Output, capture
from lazyjit.ir.scalar import DType
from lazyjit.lines import caller_at
from lazyjit.replay.objects import PYTHON_NUMBERS
from lazyjit.replay.support import call_under, strict_state
from lazyjit.structs import TupleStruct

NamedOperands = Mapping[str, Any]

_KEPT_PROGRAMS = 256
_MOST_LOGGED_BYTES = 16 << 20
_LONGEST_PADDED = 1 << 20
_ENTRY_BYTES = 512  # besides its arrays
_DOUBLE: DType = np.dtype(np.float64)
_DOUBLES = frozenset({float, np.float64})
_IN_PLACE: dict[Any, np.ufunc] = {
    operator.ipow: np.power,
    operator.imul: np.multiply,
    operator.itruediv: np.divide,
}
_OPERATORS: dict[Any, np.ufunc] = _IN_PLACE | {
    pow: np.power,
    operator.pow: np.power,
    abs: np.absolute,
    operator.abs: np.absolute,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
}
# A result of such a size, in any float type but float16, came with no warning.
_LEAST_ORDINARY, _GREATEST_ORDINARY = 1e-37, 1e38


def ufunc_of(function: object) -> np.ufunc | None:
    """The ufunc that a function applies element by element, if we have a formula for it."""
    if type(function) is BuiltinFunctionType:
        is_outer = function.__name__ == "outer"
        function = function.__self__ if is_outer else _OPERATORS.get(function)
    return function if type(function) is np.ufunc and function.__name__ in APPROXIMATED else None


class Application(TupleStruct):
    """One call, on real operands, of a ufunc that we have an inexact formula for."""

    ufunc: np.ufunc
    loop: UfuncLoop
    operands: Sequence[Any]

    def compute(self, backend: str) -> Any:
        """The array that the kernels give."""
        formula, operands = _formula(*self)
        with np.errstate(all="ignore"):
            cast = [
                np.asarray(x).astype(d, copy=False)
                for x, d in zip(operands, formula.inputs, strict=True)
            ]
        shape = np.broadcast(*cast).shape
        if not shape:
            return _program(formula, None, backend)(*(array[()] for array in cast))[0]
        flat = [np.broadcast_to(x, shape).ravel() if x.shape != shape else x.ravel() for x in cast]
        size = flat[0].size
        if size < _LONGEST_PADDED:  # a loop's lengths may all differ, and each would need a plan
            flat = [_padded(x, 1 << size.bit_length()) for x in flat]
        return _program(formula, flat[0].size, backend)(*flat)[0][:size].reshape(shape)

    def agrees(self, result: Any, backend: str) -> bool:
        return np.array_equal(self.compute(backend), result, equal_nan=True)


def _padded(array: np.ndarray, size: int) -> np.ndarray:
    longer = np.ones(size, array.dtype)
    longer[: array.size] = array
    return longer


def _application(
    function: Function, args: Sequence[Any], kwargs: NamedOperands
) -> Application | None:
    ufunc = ufunc_of(function)
    if ufunc is None or len(args) < ufunc.nin:
        return None
    given = args[: ufunc.nin]
    types = set(map(type, given))
    if function in _OPERATORS and types.isdisjoint(ARRAY_TYPES):
        if not types <= SCALAR_TYPES or types <= PYTHON_NUMBERS:  # Python's own operator
            return None
    elif not types <= {*SCALAR_TYPES, *ARRAY_TYPES, list, tuple, range}:
        return None
    is_weak = function.__name__ != "outer" and not types <= {*WEAK_TYPES}
    try:
        operands: list[Any] = [
            x if is_weak and type(x) in WEAK_TYPES else np.asarray(x) for x in given
        ]
        signature = kwargs.get("signature") or _giving(ufunc, kwargs.get("dtype"))
        kinds: list[Any] = [getattr(x, "dtype", type(x)) for x in operands]
        loop = _loop(ufunc, signature, *kinds)
    except (TypeError, ValueError):  # NumPy is about to say what is wrong
        return None
    if loop is None:
        return None
    if function.__name__ == "outer":
        return Application(ufunc, loop, _crossed(*operands))
    kept = [x if type(x) in SCALAR_TYPES else y for x, y in zip(given, operands, strict=True)]
    return Application(ufunc, loop, kept)


def _giving(ufunc: np.ufunc, dtype: Any) -> tuple[DType | None, ...]:
    return (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),)


def _crossed(left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
    return [left.reshape(left.shape + (1,) * right.ndim), right]


@lru_cache(_KEPT_PROGRAMS)
def _loop(ufunc: np.ufunc, signature: Any, *kinds: Any) -> UfuncLoop | None:
    loop = ufunc.resolve_dtypes((*kinds, None), signature=signature, casting="unsafe")
    rule = rule_for(ufunc, loop)
    return loop if rule and rule.ulps else None


def _formula(
    ufunc: np.ufunc, loop: UfuncLoop, operands: Sequence[Any]
) -> tuple[Formula, Sequence[Any]]:
    """The formula that recording would choose, and its operands."""
    if ufunc is np.power and type(operands[1]) in SCALAR_TYPES:
        exponent = np.asarray(operands[1])
        if abs(exponent) < np.finfo(np.float16).max and (
            special := elementwise.with_scalar(ufunc, loop, loop[1].type(operands[1]))
        ):
            return special, operands[:1]
    formula = elementwise.formula(ufunc, loop)
    assert formula is not None
    return formula, operands


def _captured(formula: Formula, values: Sequence[Any]) -> Capture:
    inputs = [
        builder.data(value) if np.ndim(value) else builder.param(value, dtype)
        for value, dtype in zip(values, formula.inputs, strict=True)
    ]
    return capture([Output(builder.mapped(formula, tuple(inputs), inputs[0].shape))])


@lru_cache(_KEPT_PROGRAMS)
def _program(formula: Formula, size: int | None, backend: str) -> Callable[..., list[Any]]:
    """The formula on scalars, or on flat arrays of a size. Its result is in a list."""
    pinned = settings.Pinned({"backend": backend})  # a replay may not have its options in force

    def under_options(function: Function, values: Sequence[Any]) -> Any:
        token = pinned.enter()
        try:
            return function(_captured(formula, values))
        finally:
            settings.leave(token)

    if backend != backends.REFERENCE and backends.load(backend).memory is None:
        blanks = [np.zeros(() if size is None else size, dtype) for dtype in formula.inputs]
        compiled: runtime.Compiled = under_options(runtime.compile, blanks)
        if compiled.brief.direct:
            return compiled.brief.direct
    return lambda *values: [under_options(computed, values)]


@lru_cache(_KEPT_PROGRAMS)
def _on_doubles(ufunc: np.ufunc, backend: str) -> Function:
    """The formula for float64 scalars, at the least cost. It gives None where NumPy may warn."""
    loop = (_DOUBLE,) * (ufunc.nin + 1)
    general = _formula(ufunc, loop, [None] * ufunc.nin)[0]

    def power(base: float, exponent: float) -> list[Any]:
        if special := elementwise.with_scalar(ufunc, loop, np.float64(exponent)):
            return _program(special, None, backend)(base)
        return _program(general, None, backend)(base, exponent)

    run: Function = power if ufunc is np.power else _program(general, None, backend)

    def compute(*numbers: float) -> Any:
        (result,) = run(*numbers)
        return result[()] if _LEAST_ORDINARY < abs(result.item()) < _GREATEST_ORDINARY else None

    return compute


def _on_plain_array(ufunc: np.ufunc, array: np.ndarray, backend: str) -> np.ndarray | None:
    """The formula's result for a float array in C order, unless NumPy might warn of it."""
    is_plain = array.dtype.char in "fd" and array.dtype.isnative and array.flags.c_contiguous
    loop = is_plain and ufunc.nin == 1 and _loop(ufunc, _giving(ufunc, None), array.dtype)
    if not (loop and array.ndim and array.size) or np.geterr()["under"] != "ignore":
        return None
    result: np.ndarray = Application(ufunc, loop, [array]).compute(backend)
    return result.copy() if np.isfinite(result).all() else None


@lru_cache(_KEPT_PROGRAMS)
def _on_scalars(
    function: Function, ufunc: np.ufunc, loop: UfuncLoop, backend: str, are_doubles: bool
) -> Function:
    """`function` for other numbers of the same types. It raises where NumPy would warn."""

    def with_numpy(*numbers: Any) -> Any:
        call_under(strict_state(ERROR_STATE.get()), partial(function, *numbers))
        return Application(ufunc, loop, numbers).compute(backend)[()]

    if not all(dtype == np.float64 for dtype in loop):
        return with_numpy
    compute = _on_doubles(ufunc, backend)
    if are_doubles and ufunc.nin == 1:  # as `np.sin(t)` is, on the path of many a small call
        return lambda number: compute(number) or with_numpy(number)

    def quickly(*numbers: Any) -> Any:
        # NumPy takes an integer of more than 64 bits for an object.
        is_usual = type(numbers[0]) is not int or not abs(numbers[0]) >> 63
        return (is_usual and compute(*map(float, numbers))) or with_numpy(*numbers)

    return quickly


class UfuncChoices:
    """Which implementation each ufunc has in one call, by name."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self.ours: set[str] = set()  # our formula has given a result
        self.numpys: set[str] = set()  # NumPy has given a result that our formula would not
        self.prefers_ours = True  # for a ufunc that is in neither set
        self.is_exact = True  # whether all results so far are NumPy's, bit for bit
        self._log: list[tuple[Application, Any]] | None = None
        self._logged = 0  # bytes

    def note(self, operations: set[str]) -> None:
        """Note that kernels have computed these inexact operations."""
        self.is_exact &= not operations
        self.ours |= operations & APPROXIMATED

    def defer(self) -> None:
        """Use NumPy's routines for now, although kernels may yet run."""
        self.prefers_ours, self._log, self._logged = False, [], 0

    def resume(self) -> None:
        """Use our formulas, but for those that disagree with a result that has been given."""
        log, self._log, self.prefers_ours = self._log or (), None, True
        for found, result in log:
            name = found.ufunc.__name__
            if name not in self.numpys and not found.agrees(result, self._backend):
                self.numpys.add(name)

    def finish(self) -> None:
        """Prefer NumPy's loops from now on, for no more kernels will run."""
        self.prefers_ours, self._log = False, None

    def takes_formula(self, ufunc: np.ufunc) -> bool:
        """Whether a ufunc of real numbers gets an inexact formula of ours."""
        return ufunc.__name__ in APPROXIMATED_FOR_REALS and self._is_ours(ufunc.__name__)

    def _is_ours(self, name: str) -> bool:
        return name in self.ours or (self.prefers_ours and name not in self.numpys)

    def _concerns(self, function: Function, args: Sequence[Any]) -> bool:
        ufunc = ufunc_of(function)
        if ufunc is None or not (self._log is not None or self._is_ours(ufunc.__name__)):
            return False
        return ufunc.__name__ in APPROXIMATED_FOR_REALS or any(map(_may_be_complex, args))

    def align(
        self, function: Function, args: Sequence[Any], kwargs: NamedOperands, result: Any
    ) -> Any:
        """Replace NumPy's result of a call by our formula's, if this call uses that formula."""
        found = _application(function, args, kwargs) if self._concerns(function, args) else None
        return self._aligned(found, result, kwargs) if found else result

    def _aligned(self, found: Application, result: Any, kwargs: NamedOperands) -> Any:
        is_scalar, name = isinstance(result, np.generic), found.ufunc.__name__
        if not (is_scalar or type(result) in ARRAY_TYPES) or not result.size:
            return result
        if self._log is not None:
            self._remember(found, result, self._log)
            return result
        self.note({name})
        ours = found.compute(self._backend)
        if is_scalar:
            return type(result)(ours[()])
        with np.errstate(all="ignore"):
            np.copyto(result, ours, "unsafe", kwargs.get("where", True))
        return result

    def _remember(
        self, found: Application, result: Any, log: list[tuple[Application, Any]]
    ) -> None:
        """Keep a result to compare later. With no room, it is taken to disagree."""
        self._logged += _ENTRY_BYTES + sum(
            getattr(x, "nbytes", 0) for x in (*found.operands, result)
        )
        if self._logged > _MOST_LOGGED_BYTES:
            self.numpys.add(found.ufunc.__name__)
        else:
            log.append((found._replace(operands=_copies(found.operands)), result.copy()))

    def around(self, function: Function) -> Function:
        """Wrap a function so that `align` is applied to its results."""
        return partial(self._call, function) if ufunc_of(function) else function

    def around_in_loop(self, function: Function) -> Function:
        """`around`, tuned for a loop that runs as plain Python and mostly on doubles."""
        ufunc = ufunc_of(function)
        if ufunc is None or ufunc.__name__ not in self.ours:
            return function
        slowly, is_operator = self.around(function), function in _OPERATORS
        is_elementwise = function is ufunc or is_operator
        if not (is_elementwise and _loop(ufunc, _giving(ufunc, None), *[_DOUBLE] * ufunc.nin)):
            return slowly
        compute = _on_doubles(ufunc, self._backend)

        def call(*args: Any, **kwargs: Any) -> Any:
            types = {*map(type, args)}
            if is_operator and types <= PYTHON_NUMBERS:
                return function(*args, **kwargs)
            is_usual = types <= _DOUBLES and len(args) == ufunc.nin and not kwargs
            if types == {np.ndarray} and function is ufunc and len(args) == 1 and not kwargs:
                result = _on_plain_array(ufunc, args[0], self._backend)
                return slowly(*args) if result is None else result
            return (is_usual and compute(*args)) or slowly(*args, **kwargs)

        return call

    def _call(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        found = _application(function, args, kwargs) if self._concerns(function, args) else None
        if found and (kwargs or len(args) > found.ufunc.nin or function in _IN_PLACE):
            found = found._replace(operands=_copies(found.operands))  # they may be overwritten
        result = caller_at(sites.site_of(function.__name__))(function, *args, **kwargs)
        return self._aligned(found, result, kwargs) if found else result

    def for_replay(self, function: Function, numbers: Sequence[Any]) -> Function | None:
        """What a replay calls on numbers of these types, unless that is the function itself."""
        found = _application(function, numbers, {}) if self._concerns(function, numbers) else None
        are_doubles = _DOUBLES.issuperset(map(type, numbers))
        return found and _on_scalars(function, found.ufunc, found.loop, self._backend, are_doubles)


def _may_be_complex(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind == "c"
    return type(value) in (complex, list, tuple)


def _copies(operands: Sequence[Any]) -> list[Any]:
    return [x.copy() if isinstance(x, np.ndarray) else x for x in operands]

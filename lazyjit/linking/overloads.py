"""Find the compiled signature that Numba would run for a call, compiling it if Numba would.

Only this module of the package imports Numba, or knows its objects.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.np.numpy_support import as_dtype

from lazyjit.ir.casts import DTYPES
from lazyjit.ir.scalar import DType
from lazyjit.linking.llvm_text import LlvmModule, Unlinkable
from lazyjit.linking.recognition import is_vectorized

KEPT_SIGNATURES = 256  # each holds the user's function
_NO_SIGNATURE = "Numba has no signature for these arguments"


class Default(NamedTuple):
    """An argument that the caller left out, which Numba compiles in."""

    value: Any


# A ufunc takes Python's `int`, `float` and `complex` too, which are weak.
ArgumentType = DType | type | Default


@dataclass(frozen=True)
class Overload:
    """One compiled signature, whose code never changes: Numba has frozen its globals."""

    function: Any = field(compare=False)
    compiled: Any = field(compare=False)  # Numba's `CompileResult`
    identity: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.function, self.compiled.signature)

    @property
    def is_ufunc(self) -> bool:
        return is_vectorized(self.function)

    @property
    def inputs(self) -> tuple[DType, ...]:
        given = self.compiled.signature.args
        return tuple(_dtype(x) for x in given if not isinstance(x, numba.types.Omitted))

    @property
    def returns_tuple(self) -> bool:
        kind = self.compiled.signature.return_type
        return type(kind) in (numba.types.Tuple, numba.types.UniTuple) and len(kind) > 0

    @property
    def outputs(self) -> tuple[DType, ...]:
        kind = self.compiled.signature.return_type
        return tuple(map(_dtype, kind if self.returns_tuple else [kind]))

    @property
    def symbol(self) -> str:
        return f"@{self.compiled.fndesc.llvm_func_name}"

    @property
    def uses_svml(self) -> bool:
        """Whether its loop may give some elements to Intel's maths library, and some to C's."""
        return self.is_ufunc and bool(numba.config.USING_SVML)

    def module(self) -> LlvmModule:
        if self.compiled.objectmode:
            raise Unlinkable("it runs in object mode")
        library = self.compiled.library
        with global_compiler_lock:
            # What Numba loads from its own cache has only the copy that it keeps for linking.
            is_loaded = library._disable_inspection
            text = library._get_module_for_linking() if is_loaded else library.get_llvm_str()
            return LlvmModule(str(text))

    def run(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Numba's own results, for arrays of the input dtypes."""
        if self.is_ufunc:
            return [self.function.ufunc(*arrays, signature=self.inputs + self.outputs)]
        rows = np.broadcast(*arrays)
        found = [self._run_once(row) for row in rows]
        columns = enumerate(self.outputs)
        return [np.array([x[k] for x in found], to).reshape(rows.shape) for k, to in columns]

    def _run_once(self, row: Sequence[Any]) -> tuple[Any, ...]:
        given, kinds = iter(row), self.compiled.signature.args
        arguments = (None if isinstance(x, numba.types.Omitted) else next(given) for x in kinds)
        result = self.compiled.entry_point(*arguments)
        return result if type(result) is tuple else (result,)


class Choice(NamedTuple):
    overload: Overload
    still_holds: Callable[[], bool]  # whether Numba would make the same choice now


def _dtype(kind: Any) -> DType:
    kind = numba.types.unliteral(kind)
    if isinstance(kind, numba.types.Number | numba.types.Boolean) and as_dtype(kind) in DTYPES:
        return np.dtype(as_dtype(kind).str)
    raise Unlinkable(f"it takes or returns {kind}, which is not a number")


def _restored(function: Any, signature: Any) -> Overload:
    if is_vectorized(function):
        compiled = function._dispatcher.overloads[signature]
    else:
        function.compile(signature.args)
        compiled = function.overloads[signature.args]
    return Overload(function, compiled, id(compiled))


def choose(
    function: Any, given: Sequence[ArgumentType], before_compiling: Callable[[], object]
) -> Choice:
    """A new signature is an effect, for it changes what later calls choose."""
    chooser = _choose_loop if is_vectorized(function) else _choose_signature
    compiled, among = chooser(function, given, before_compiling)
    overload = Overload(function, compiled, id(compiled))
    return Choice(overload, _test_of_choice(overload, among))


@lru_cache(KEPT_SIGNATURES)  # so that the calls of an unrolled loop share one guard
def _test_of_choice(overload: Overload, among: int | None) -> Callable[[], bool]:
    """It was the best `among` so many signatures, or else an exact match, which stays the best."""
    function, compiled, key = overload.function, overload.compiled, overload.compiled.signature.args
    if overload.is_ufunc:
        return lambda: function.ufunc.ntypes == among
    return lambda: (
        function.overloads.get(key) is compiled
        and (among is None or (len(function.overloads) == among and not function._can_compile))
    )


def _compile(action: Callable[[], object]) -> None:
    try:
        action()
    except Exception as error:  # the user's own call is about to meet it again
        raise Unlinkable("Numba cannot compile it for these arguments") from error


def _choose_loop(
    function: Any, given: Sequence[Any], before_compiling: Callable[[], object]
) -> tuple[Any, int | None]:
    ufunc = function.ufunc

    def resolve() -> tuple[DType, ...] | None:
        try:
            return tuple(ufunc.resolve_dtypes((*given, None))) if ufunc.ntypes else None
        except TypeError:
            return None

    if (loop := resolve()) is None and not function._frozen:
        before_compiling()
        blanks = [x() if isinstance(x, type) else np.empty(0, x) for x in given]
        _compile(lambda: function._compile_for_args(*blanks))
        loop = resolve()
    for signature, compiled in list(function._dispatcher.overloads.items()):
        if compiled.objectmode:
            raise Unlinkable("it runs in object mode")
        if loop == tuple(map(as_dtype, (*signature.args, signature.return_type))):
            return compiled, ufunc.ntypes
    raise Unlinkable(_NO_SIGNATURE)


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, Default):
        return numba.types.Omitted(kind.value)
    if kind == np.float16:
        raise Unlinkable(_NO_SIGNATURE)
    return numba.from_dtype(kind)


def _choose_signature(
    function: Any, given: Sequence[Any], before_compiling: Callable[[], object]
) -> tuple[Any, int | None]:
    wanted, overloads = tuple(map(_numba_type, given)), function.overloads
    if wanted not in overloads and function._can_compile:
        before_compiling()
        _compile(lambda: function.compile(wanted))
    if (exact := overloads.get(wanted)) is not None:
        return exact, None
    signatures = function.nopython_signatures
    try:
        best = function.typingctx.resolve_overload(
            "", signatures, wanted, {}, allow_ambiguous=False
        )
    except (TypeError, numba.core.errors.NumbaError):
        best = None
    if best is None or not all(map(_is_plain_cast, wanted, best.args)):
        raise Unlinkable(_NO_SIGNATURE)
    return overloads[best.args], len(overloads)


def _is_plain_cast(source: Any, target: Any) -> bool:
    """Whether Numba, which converts by way of Python's numbers, gives what `astype` does."""
    if isinstance(source, numba.types.Omitted) or isinstance(target, numba.types.Omitted):
        return bool(source == target)
    given, wanted = _dtype(source), _dtype(target)
    return given.kind == wanted.kind or (wanted.kind != "c" and np.can_cast(given, wanted))

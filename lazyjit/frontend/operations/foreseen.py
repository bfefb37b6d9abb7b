"""Record a call of any pure routine as a step, once a probe has foreseen its results."""

import inspect
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit, probes, routine_steps
from lazyjit.frontend.building.probes import ExpectedArray
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.frontend.operations import views
from lazyjit.frontend.refusals import Unsupported
from lazyjit.ir.nodes import Shape

# A block and its result stay in the second-level cache, from which the copy is nearly free.
_BLOCK_ELEMENTS = 1 << 14
_SHAPING = ("axis", "axes", "keepdims", "deg", "n", "s", "subset_by_index")


@lru_cache(512)
def parameters_of(function: Function) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


class Given(NamedTuple):
    """A call as the user spelled it, whose arguments can be read and replaced by name."""

    function: Function
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def _position(self, name: str) -> int | None:
        names = list(parameters_of(self.function))[: len(self.args)]
        return names.index(name) if name in names else None

    def get(self, name: str) -> Any:
        """The argument or its default, or None if there is no such parameter."""
        if (position := self._position(name)) is not None:
            return self.args[position]
        parameter = parameters_of(self.function).get(name)
        return self.kwargs.get(name, parameter and parameter.default)

    def replaced(self, name: str, value: Any) -> "Given":
        if (position := self._position(name)) is None:
            return self._replace(kwargs={**self.kwargs, name: value})
        return self._replace(args=(*self.args[:position], value, *self.args[position + 1 :]))

    def by_keyword(self) -> "Given":
        """The same call, to which any keyword can then be given anew."""
        named = dict(zip(parameters_of(self.function), self.args, strict=False))
        if len(named) < len(self.args) or named.keys() & self.kwargs.keys():
            raise TypeError("the arguments do not fit")
        return Given(self.function, (), named | dict(self.kwargs))


def forecast_of(given: Given, shape: Shape | None = None) -> probes.Forecast:
    call, operands = probes.opened(*given)
    return probes.forecast(call, *(x._layout for x in operands), shape=shape)


def _copy_unless(call: Function, targets: Sequence[Any], operands: Sequence[Any]) -> None:
    if not operands[-1]:
        routine_steps.copy_results(call, targets, operands[:-1])


def step(
    given: Given,
    *,
    may_fail: bool = True,
    shape: Shape | None = None,
    tried: Given | None = None,
    free: Sequence[int] = (),
    fill: routine_steps.Fill = routine_steps.copy_results,
    unless: Lazy | None = None,
) -> Any:
    """Record a call as a step. A cheaper one may be `tried` in its place, if the shape is known.

    If `unless` turns out true, the call is skipped and its results hold anything.
    """
    shaping = leaves([given.get(name) for name in _SHAPING])
    if any(isinstance(x, Lazy | np.ndarray) for x in shaping):
        raise Unsupported("an array decides the shape of its result")
    forecast = forecast_of(tried or given, shape)
    # The probe left its operands as they were, but a plan's may lie in memory another way.
    for name in parameters_of(given.function):
        if name.startswith("overwrite_") and given.get(name):
            given = given.replaced(name, False)
    call, operands = probes.opened(*given)
    expected = [x for x in forecast.results if isinstance(x, ExpectedArray)]
    blocks = routine_steps.blocks_of(expected[0], free, _BLOCK_ELEMENTS)
    name = given.function.__name__
    fill = routine_steps.copy_results if blocks else fill
    if unless is not None:
        operands, fill = [*operands, unless], _copy_unless
    arrays = iter(
        routine_steps.record(
            name, call, operands, expected, may_fail=may_fail, fill=fill, blocks=blocks
        )
    )
    results = [x if isinstance(x, bool) else _like(next(arrays), x) for x in forecast.results]
    make: Any = getattr(forecast.holder, "_make", forecast.holder)
    return make(results) if make else results[0]


def _like(array: Lazy, expected: ExpectedArray) -> Lazy:
    if expected.is_scalar:
        return emit.decayed(array)
    return views.as_view(array) if expected.is_view else array


def pure(given: Given, *, may_fail: bool = True) -> Any:
    """A step, unless an argument is written to or makes the result's shape depend on the data."""
    for name in ("out", "subset_by_value"):
        if given.get(name) is not None:
            raise Unsupported(f"the argument {name!r} is not supported")
    if any(map(given.get, ("cov", "full", "overwrite_input"))):
        raise Unsupported("cov=, full= and overwrite_input= are not supported")
    return step(given, may_fail=may_fail)

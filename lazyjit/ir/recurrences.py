"""The recurrences that evaluate polynomials, as reducers that take the coefficients in turn.

A term is `(coefficient, factor, is_term, *first)`, and a state has the same form. The values
`first` start the recurrence, and a state holds its running values in their place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lazyjit.ir.complex import choose
from lazyjit.ir.formula import Arrays, Reducer
from lazyjit.ir.interning import interning
from lazyjit.ir.scalar import BOOL, DType

Step = Callable[..., tuple[Any, ...]]
RUNNING = 3  # the place in a state of its first running value


def horner(coefficient: Any, x: Any, total: Any) -> tuple[Any]:
    return (total * x + coefficient,)


def clenshaw(coefficient: Any, twice_x: Any, even: Any, odd: Any) -> tuple[Any, Any]:
    return coefficient - odd, even + odd * twice_x


class _Recurrence(Reducer):
    @property
    def is_ordered(self) -> bool:
        return True


@interning
def recurrence(step: Step, running: int, dtype: DType) -> Reducer:
    """The reducer for a step on so many running values. The first term's coefficient is unused."""

    def body(*values: Any) -> tuple[Any, ...]:
        (_, _, has_begun, *state), (coefficient, factor, is_term, *first) = (
            values[: RUNNING + running],
            values[RUNNING + running :],
        )
        following = zip(step(coefficient, factor, *state), first, state, strict=True)
        chosen = (choose(is_term, choose(has_begun, a, b), old) for a, b, old in following)
        return coefficient, factor, has_begun | is_term, *chosen

    def reference(arrays: Arrays, axes: tuple[int, ...]) -> Arrays:
        (axis,) = axes
        coefficients, factors, are_terms, *firsts = (np.moveaxis(x, axis, 0) for x in arrays)
        state = tuple(first[0] for first in firsts)
        for coefficient, factor in zip(coefficients[1:], factors[1:], strict=True):
            state = step(coefficient, factor, *state)
        last = coefficients[-1], factors[-1], are_terms[-1], *state
        return [np.expand_dims(value, axis) for value in last]

    dtypes = dtype, dtype, BOOL, *[dtype] * running
    return _Recurrence(step.__name__, dtypes, tuple(x.type(0) for x in dtypes), body, reference)

"""Another library's pure function of an array, as a step of the plan."""

from __future__ import annotations

from typing import Any

from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.routing.table import perform
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType


def pure_step(name: str, function: Function, array: Lazy, shape: Shape, dtype: DType) -> Any:
    """Record a hashable function that cannot fail. Its result is in Fortran's order."""
    from lazyjit.frontend.building import probes, routine_steps  # kept out of `import lazyjit`

    def rule(array: Lazy) -> Any:
        expected = probes.ExpectedArray(dtype, shape, tuple(reversed(range(len(shape)))))
        (result,) = routine_steps.record(name, function, [array], [expected], may_fail=False)
        return emit.decayed(result)

    return perform(name, rule, function, (array,))

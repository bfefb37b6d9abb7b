"""Another library's pure function of an array, as a step of the plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.routing.table import perform
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType


def _into_out(call: Function, targets: Sequence[Any], operands: Sequence[Any]) -> None:
    call(*operands, out=targets[0])


def pure_step(
    name: str, function: Function, array: Lazy, shape: Shape, dtype: DType, *, has_out: bool = False
) -> Any:
    """Record a hashable function that cannot fail. Its result is in Fortran's order."""
    from lazyjit.frontend.building import probes, routine_steps  # kept out of `import lazyjit`

    def rule(array: Lazy) -> Any:
        expected = probes.ExpectedArray(dtype, shape, tuple(reversed(range(len(shape)))))
        fill = _into_out if has_out else routine_steps.copy_results
        (result,) = routine_steps.record(
            name, function, [array], [expected], may_fail=False, fill=fill
        )
        return emit.decayed(result)

    return perform(name, rule, function, (array,))

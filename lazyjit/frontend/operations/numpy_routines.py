"""NumPy's rarer pure functions, as steps whose results a probe foresees."""

from typing import Any

import numpy as np

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.routing.table import operation


def _register(function: Function, *, may_fail: bool) -> None:
    @operation(function)
    def rule(*args: Any, **kwargs: Any) -> Any:
        from lazyjit.frontend.operations import foreseen  # kept out of `import lazyjit`

        return foreseen.pure(foreseen.Given(function, args, kwargs), may_fail=may_fail)


_function: Any
for _function in (
    *(np.linalg.cond, np.linalg.matrix_rank, np.linalg.svdvals),
    *(np.nanpercentile, np.nanquantile, np.polyfit),
):
    _register(_function, may_fail=True)
for _function in (np.i0, np.nanmedian, np.sort_complex):
    _register(_function, may_fail=False)

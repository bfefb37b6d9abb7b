"""SciPy's `logsumexp`, `softmax` and `log_softmax`, with one exponential for each element."""

from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.building import watches
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.operations.foreseen import Given, step


def _fusable(given: Given, name: str) -> Lazy | None:
    x, axis = as_lazy(given.get(name)), given.get("axis")
    is_usual = axis is None or all(
        type(k) is int for k in (axis if type(axis) is tuple else [axis])
    )
    return x if is_usual and x.dtype.char in "fd" and x.ndim and x.size and axis != () else None


def logsumexp(given: Given) -> Any:
    """Floats with no weights or signs fuse."""
    given = given.by_keyword()
    a, keepdims = _fusable(given, "a"), given.get("keepdims")
    is_plain = given.kwargs.keys() <= {"a", "axis", "keepdims"} and type(keepdims) is bool
    if a is None or not is_plain:
        return step(given, may_fail=False)
    options = {"axis": given.get("axis"), "keepdims": True}
    peak = a.max(**options)
    is_finite = np.isfinite(peak)
    gaps = a - np.where(is_finite, peak, 0)  # the one step whose overflow SciPy reports
    with watches.SILENT:
        # The greatest terms are kept out of the sum, so that the others keep their digits.
        is_peak = gaps == 0
        ties = is_peak.sum(dtype=a.dtype, **options)
        rest = np.where(is_peak, 0, np.exp(gaps)).sum(**options)
        total: LazyResult = np.where(is_finite, np.log1p(rest + (ties - 1)) + peak, peak)
    return total if keepdims else np.squeeze(total, options["axis"])[()]


def softmax(given: Given) -> Any:
    """Floats fuse."""
    given = given.by_keyword()
    if (x := _fusable(given, "x")) is None or not given.kwargs.keys() <= {"x", "axis"}:
        return step(given, may_fail=False)
    options = {"axis": given.get("axis"), "keepdims": True}
    peak = x.max(**options)
    if given.function.__name__ == "softmax":
        weights = np.exp(x - peak)
        return weights / weights.sum(**options)
    gaps = x - np.where(np.isfinite(peak), peak, 0)
    weights = np.exp(gaps)
    with np.errstate(divide="ignore"):
        return gaps - np.log(weights.sum(**options))

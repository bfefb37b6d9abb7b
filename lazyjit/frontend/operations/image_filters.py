"""The everyday filters of `scipy.ndimage`, fused as reductions over a sliding window.

As in SciPy, each pass sums in float64 and is then rounded to the result's dtype.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.arrays.symbolic import Symbolic, current_value, satisfies
from lazyjit.frontend.building import emit, library_calls, watches
from lazyjit.frontend.building.arguments import integer
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.operations.foreseen import Given, step
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.refusals import Unsupported
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType

_DOUBLE: DType = np.dtype(np.float64)
_PADDING = {
    "reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge",
    "wrap": "wrap", "grid-wrap": "wrap", "constant": "constant",
}  # fmt: skip
_OPTIONS = frozenset("axis cval input mode order output sigma size truncate weights".split())
_MOST_AXES = 3
# Each term that is written out has edges of its own, and so costs kernels to compile.
_MOST_WRITTEN_OUT, _LONGEST_WRITTEN_OUT = 9, 5
_MOST_TAPS = 256
# SciPy's running sums and extremes take the same time for any size.
_LONGEST_MEAN, _LONGEST_EXTREME = 9, 25
_MOST_RANKED = 27  # as many as `np.median` fuses
_LEAST_SIGMA = 1e-15  # SciPy skips an axis with no more


class _Filtering(NamedTuple):
    """What the passes of one call share."""

    given: Given
    dtype: DType  # of the result

    def each(self, name: str, rank: int) -> list[Any]:
        """An argument that is given once, or for each axis."""
        value = self.given.get(name)
        return list(value) if type(value) in (list, tuple) else [value] * rank

    def axis(self, x: Lazy) -> int:
        return normalize_axis_index(integer(self.given.get("axis")), x.ndim)

    def windows(self, x: LazyResult, extents: Shape, *, is_flipped: bool = False) -> LazyResult:
        """A view with a copy of `x` for each place in the window, whose axes come first."""
        is_inside = all(n // 2 < m for n, m in zip(extents, x.shape, strict=True))
        if prod(extents) > _MOST_TAPS or not is_inside:
            raise Unsupported("the window is too large to fuse")
        mode = _PADDING[self.given.get("mode")]
        widths = [(n // 2, (n - 1) // 2)[:: -1 if is_flipped else 1] for n in extents]
        if mode == "constant":
            padded = np.pad(emit.cast(x, _DOUBLE), widths, constant_values=self.given.get("cval"))
        else:
            padded = np.pad(x, widths, mode)  # type: ignore[call-overload]
        return sliding_window_view(padded, x.shape)

    def correlated(
        self, x: LazyResult, weights: Any, axis: int, *, is_flipped: bool = False
    ) -> LazyResult:
        taps = emit.cast(as_lazy(weights), _DOUBLE)
        extents = _along(x, axis, taps.size)
        windows = self.windows(x, extents, is_flipped=is_flipped)
        taps = (taps[::-1] if is_flipped else taps).reshape(extents + (1,) * x.ndim)
        return emit.cast(_folded(np.add, np.multiply, windows, taps), self.dtype)

    def smoothed(self, x: LazyResult, sigma: Any, order: Any, axis: int) -> LazyResult:
        truncate = float(self.given.kwargs.get("truncate", 4.0))
        if isinstance(sigma, Lazy) or not satisfies(sigma, partial(np.less, _LEAST_SIGMA)):
            raise Unsupported("sigma must be a positive number")
        radius = _radius(truncate, current_value(sigma))
        satisfies(sigma, partial(_has_radius, radius, truncate))
        if radius > _MOST_TAPS:
            raise Unsupported("the window is too large to fuse")
        # SciPy's response to an impulse gives its own weights, for a sigma that may change.
        impulse = np.eye(1, 2 * radius + 1, radius)[0].copy()
        function = sys.modules["scipy.ndimage"].gaussian_filter1d
        options = {"sigma": sigma, "order": order, "mode": "constant", "radius": radius}
        if isinstance(sigma, Symbolic):
            response = step(Given(function, (boundary.constant(impulse),), options), may_fail=False)
        else:
            response = boundary.constant(function(impulse, **options))
        return self.correlated(x, response, axis, is_flipped=True)

    def blurred(self, x: LazyResult, orders: Sequence[Any]) -> LazyResult:
        for axis, pair in enumerate(zip(self.each("sigma", x.ndim), orders, strict=True)):
            if isinstance(pair[0], Lazy) or satisfies(pair[0], partial(np.less, _LEAST_SIGMA)):
                x = self.smoothed(x, *pair, axis)
        return emit.cast(x, self.dtype)

    def boxes(self, x: Lazy, longest: int) -> list[Shape]:
        """The window of each pass of a filter that is given a size."""
        if self.given.function.__name__.endswith("1d"):
            sizes = _along(x, self.axis(x), integer(self.given.get("size")))
        else:
            sizes = tuple(map(integer, self.each("size", x.ndim)))
        if max(sizes) > longest or min(sizes) < 1:
            raise Unsupported("the window is too large to fuse")
        return [_along(x, axis, n) for axis, n in enumerate(sizes) if n > 1]


def _radius(truncate: float, sigma: Any) -> int:
    return int(truncate * float(sigma) + 0.5)


def _has_radius(radius: int, truncate: float, sigma: Any) -> bool:
    return bool(radius <= truncate * float(sigma) + 0.5 < radius + 1)


def _along(x: LazyResult, axis: int, length: int) -> Shape:
    return tuple(length if k == axis else 1 for k in range(x.ndim))


def _folded(ufunc: np.ufunc, term: Callable[..., Any], *windows: LazyResult) -> LazyResult:
    """Combine a function of windows and weights over the window's axes."""
    extents = windows[0].shape[: windows[0].ndim // 2]
    if prod(extents) > _MOST_WRITTEN_OUT or max(extents) > _LONGEST_WRITTEN_OUT:
        return ufunc.reduce(term(*windows), tuple(range(len(extents))))
    places = product(*map(range, extents))
    return reduce(ufunc, (term(*(x[place] for x in windows)) for place in places))


def _correlate1d(how: _Filtering, x: Lazy, *, is_flipped: bool) -> LazyResult:
    return how.correlated(x, how.given.get("weights"), how.axis(x), is_flipped=is_flipped)


def _weighted(values: LazyResult, weights: LazyResult) -> LazyResult:
    return np.where(abs(weights) > np.finfo(float).eps, values * weights, 0)  # SciPy skips the rest


def _correlate(how: _Filtering, x: Lazy, *, is_flipped: bool) -> LazyResult:
    weights: LazyResult = emit.cast(as_lazy(how.given.get("weights")), _DOUBLE)
    windows = how.windows(x, weights.shape, is_flipped=is_flipped)
    weights = (np.flip(weights) if is_flipped else weights)[(...,) + (np.newaxis,) * x.ndim]
    return _folded(np.add, _weighted, windows, weights)


def _gaussian1d(how: _Filtering, x: Lazy) -> LazyResult:
    return how.smoothed(x, how.given.get("sigma"), how.given.get("order"), how.axis(x))


def _gaussian(how: _Filtering, x: Lazy) -> LazyResult:
    return how.blurred(x, how.each("order", x.ndim))


def _derivatives(how: _Filtering, x: Lazy, order: int) -> list[LazyResult]:
    return [how.blurred(x, [order * (k == axis) for k in range(x.ndim)]) for axis in range(x.ndim)]


def _gradient_magnitude(how: _Filtering, x: Lazy) -> LazyResult:
    return np.sqrt(reduce(np.add, (slope * slope for slope in _derivatives(how, x, 1))))


def _gaussian_laplace(how: _Filtering, x: Lazy) -> LazyResult:
    return reduce(np.add, _derivatives(how, x, 2))


def _laplace(how: _Filtering, x: Lazy) -> LazyResult:
    return reduce(np.add, (how.correlated(x, [1, -2, 1], axis) for axis in range(x.ndim)))


def _edges(across: list[int], how: _Filtering, x: Lazy) -> LazyResult:
    own = how.axis(x)
    result = how.correlated(x, [-1, 0, 1], own)
    for axis in range(x.ndim):
        result = result if axis == own else how.correlated(result, across, axis)
    return result


def _uniform(how: _Filtering, x: LazyResult) -> LazyResult:
    for box in how.boxes(x, _LONGEST_MEAN):
        total = _folded(np.add, partial(emit.cast, dtype=_DOUBLE), how.windows(x, box))
        x = emit.cast(total / prod(box), how.dtype)
    return x


def _extreme(ufunc: np.ufunc, how: _Filtering, x: LazyResult) -> LazyResult:
    for box in how.boxes(x, _LONGEST_EXTREME):
        x = emit.cast(
            _folded(ufunc, partial(emit.cast, dtype=x.dtype), how.windows(x, box)), how.dtype
        )
    return x


def _median(how: _Filtering, x: Lazy) -> LazyResult:
    sizes = tuple(map(integer, how.each("size", x.ndim)))
    if prod(sizes) > _MOST_RANKED or prod(sizes) % 2 == 0:
        raise Unsupported("the window must be small, and have a middle")
    return np.median(how.windows(x, sizes), tuple(range(x.ndim)))


_SUMS: dict[str, Callable[[_Filtering, Lazy], LazyResult]] = {
    "correlate1d": partial(_correlate1d, is_flipped=False),
    "convolve1d": partial(_correlate1d, is_flipped=True),
    "correlate": partial(_correlate, is_flipped=False),
    "convolve": partial(_correlate, is_flipped=True),
    "gaussian_filter1d": _gaussian1d,
    "gaussian_filter": _gaussian,
    "gaussian_gradient_magnitude": _gradient_magnitude,
    "gaussian_laplace": _gaussian_laplace,
    "laplace": _laplace,
    "prewitt": partial(_edges, [1, 1, 1]),
    "sobel": partial(_edges, [1, 2, 1]),
}
_MEANS = dict.fromkeys(("uniform_filter", "uniform_filter1d"), _uniform)
_RANKS: dict[str, Callable[[_Filtering, Lazy], LazyResult]] = {
    **dict.fromkeys(("maximum_filter", "maximum_filter1d"), partial(_extreme, np.maximum)),
    **dict.fromkeys(("minimum_filter", "minimum_filter1d"), partial(_extreme, np.minimum)),
    "median_filter": _median,
}
FUSED = _SUMS | _MEANS | _RANKS


def _suits(given: Given, x: Lazy, dtype: DType) -> bool:
    name, mode = given.function.__name__, given.get("mode")
    if name not in FUSED or not _OPTIONS.issuperset(given.kwargs) or type(mode) is not str:
        return False
    if x.ndim > _MOST_AXES or x.size < 4 * library_calls.FEWEST_FUSED or mode not in _PADDING:
        return False
    if name in _RANKS:  # SciPy ranks float64 copies
        return dtype == x.dtype and mode != "constant" and (dtype.char in "fdbBhHiI")
    return dtype.char in "fd" and x.dtype.kind in "biuf"


def fused(given: Given, dtype: DType) -> Lazy | None:
    """The result of a call that SciPy accepts, whose arguments go by keyword, if it can fuse."""
    x = as_lazy(given.get("input"))
    if not _suits(given, x, dtype):
        return None
    name = given.function.__name__
    with watches.SILENT:
        try:
            result = emit.cast(FUSED[name](_Filtering(given, dtype), x), dtype)
        except Unsupported:
            return None
        if name in _SUMS or x.dtype.kind != "f":
            return emit.copied(result, order=tuple(range(x.ndim)))
        # What a NaN or an infinity does to the others depends on SciPy's algorithm, so it runs.
        is_tame = (abs(x) < float(np.finfo(x.dtype).max) / _MOST_TAPS).all()
    own = step(given, may_fail=False, unless=is_tame)
    chosen: LazyResult = np.where(is_tame, result, own)
    return emit.copied(chosen, order=tuple(range(x.ndim)))

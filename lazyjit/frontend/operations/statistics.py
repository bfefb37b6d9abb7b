"""Means, variances, norms and integrals: formulas over sums."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy, LazyResult, Selection
from lazyjit.frontend.arrays.symbolic import specialised
from lazyjit.frontend.building import checks, emit, watches
from lazyjit.frontend.building.arguments import AxisArg, axis_index, integer, integers, is_several
from lazyjit.frontend.building.operands import Array, as_lazy, as_operand, promoted
from lazyjit.frontend.concrete.ndarrays import Function, supported
from lazyjit.frontend.operations import ufuncs, views
from lazyjit.frontend.operations.reductions import Domain, domain_of, fold
from lazyjit.frontend.refusals import Unsupported
from lazyjit.frontend.routing import selections, table
from lazyjit.ir.scalar import DType

operation = partial(table.operation, template=True)

_DOUBLE = np.dtype(np.float64)


def _inexact(a: Lazy, dtype: DType | None = None) -> DType:
    if dtype is None:
        return a.dtype if a.dtype.kind in "fc" else _DOUBLE
    if np.dtype(dtype).kind not in "fc":
        raise Unsupported("dtype= must be a float or complex type")
    return supported(dtype)


def _per(total: LazyResult, count: Any) -> Lazy:
    """A total divided by a count, in the total's own dtype."""
    if not isinstance(count, Lazy):
        if count <= 0:
            raise Unsupported("there are too few elements")  # NumPy gives a warning
        count = np.float64(count) if total.dtype == np.float16 else count
    return emit.decayed(emit.copied(total / count, total.dtype, total._layout.order))


_quietly_per = np.errstate(divide="ignore", invalid="ignore")(_per)  # as the NaN functions divide


def _mean_of(elements: Domain, dtype: DType, keepdims: bool) -> Lazy:
    count = _expected(elements.count(keepdims), watches.EMPTY_MEAN)
    return _per(fold(np.add, elements, dtype, keepdims), count)


def _expected(count: Any, message: str) -> Any:
    """A count, with a warning attached if it depends on the data and is not positive."""
    is_known = not isinstance(count, Lazy)
    return count if is_known else emit.with_notice(count, count <= 0, message)


def _squared_magnitude(x: Lazy) -> LazyResult:
    return np.add(np.square(x.real), np.square(x.imag)) if x.dtype.kind == "c" else np.square(x)


def _sum_of_squares(x: Lazy, axes: object, keepdims: bool) -> Lazy:
    """The sum of squares in a norm, which NumPy computes, and warns of, as a product."""
    with watches.reported_as("multiply"):
        squares = _squared_magnitude(x)
    return squares.sum(axes, keepdims=keepdims)


def _numbers(elements: Domain) -> Domain:
    """Narrow a reduction's domain to the elements that are not NaN."""
    if elements.array.dtype.kind not in "fc":
        return elements
    array, mask = views.as_copy(elements.array), elements.mask
    present = ~np.isnan(array)
    return elements._replace(array=array, mask=present if mask is None else present & mask)


def _register_mean(skips_nan: bool, *keys: table.OperationKey) -> None:
    @operation(*keys, out=True)
    def rule(
        a: Array,
        axis: AxisArg = None,
        dtype: DType | None = None,
        *,
        keepdims: bool = False,
        where: object = True,
    ) -> Lazy:
        elements = domain_of(a, axis, keepdims, where)
        if skips_nan and a.dtype.kind in "fc":
            elements = _numbers(elements)
            total = fold(np.add, elements, _inexact(a, dtype), keepdims)
            return _quietly_per(total, _expected(elements.count(keepdims), watches.EMPTY_NANMEAN))
        if dtype is None and a.dtype == np.float16:
            return _mean_of(elements, np.dtype(np.float32), keepdims).astype(a.dtype)
        return _mean_of(elements, _inexact(a, dtype), keepdims)


_register_mean(False, np.mean, "mean")
_register_mean(True, np.nanmean)


def _is_usual_mean(a: Lazy, mean: Lazy) -> bool:
    """Whether a given mean leaves deviations that are floats of the array's rank."""
    if type(a) is Selection or np.ndim(mean) > a.ndim:
        return False
    mean = as_operand(mean)
    return emit.kind(mean) is not complex and promoted(a, mean).kind in "fc"


def _register_spread(finish: Function, skips_nan: bool, *keys: table.OperationKey) -> None:
    @operation(*keys, out=True)
    def rule(
        a: Array,
        axis: AxisArg = None,
        dtype: DType | None = None,
        *,
        ddof: float | None = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
        correction: float | None = None,
    ) -> LazyResult:
        if correction is not None and specialised(ddof) != 0:
            raise ValueError("ddof= and correction= are one argument")
        ddof = ddof if correction is None else correction
        elements = domain_of(a, axis, keepdims, where)
        drops_nan = skips_nan and a.dtype.kind in "fc"
        elements = _numbers(elements) if drops_nan else elements
        if mean is not None and not _is_usual_mean(a, mean):
            raise Unsupported("this mean= is not supported")
        freedom = elements.count(keepdims) - specialised(ddof)
        freedom = _expected(freedom, watches.NO_FREEDOM + "." * drops_nan)
        per = _quietly_per if drops_nan else _per
        if (centre := mean) is None:
            centre = per(fold(np.add, elements, _inexact(a, dtype), True), elements.count(True))
        # With where= alone, NumPy too computes the elements that it then leaves out.
        used = elements.mask if drops_nan or elements.selected_rank else None
        deviations = ufuncs.apply(np.subtract, elements.array, centre, mask=used)
        with watches.reported_as("multiply") if drops_nan else nullcontext():
            deviations = emit.cast(deviations, a.dtype) if drops_nan else deviations
            squares = _squared_magnitude(deviations)
        total = fold(np.add, elements.over(squares), dtype, keepdims)
        if elements.mask is not None:
            freedom = emit.decayed(np.where(freedom > 0, freedom, np.nan if drops_nan else 0))
        return finish(per(total, freedom))


_register_spread(lambda variance: variance, False, np.var, "var")
_register_spread(lambda variance: variance, True, np.nanvar)
_register_spread(np.sqrt, False, np.std, "std")
_register_spread(np.sqrt, True, np.nanstd)


@operation(np.average)
def _average(
    a: Array,
    axis: AxisArg = None,
    weights: object = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> object:
    if weights is None:
        if returned or not a.size:
            raise Unsupported("there must be elements, and returned= needs weights")
        return a.mean(axis, keepdims=keepdims)
    weights = as_lazy(weights)
    is_selected = a.ndim == weights.ndim == 1 and selections.common_mask([a, weights]) is not None
    if not is_selected and weights.shape != a.shape:
        axis = normalize_axis_tuple(integers(axis), a.ndim)
        if weights.shape != layouts.permute(a.shape, axis):
            raise ValueError("the weights do not match the axes")
        weights = weights.transpose(sorted(range(len(axis)), key=axis.__getitem__))
        weights = weights.reshape([n if k in axis else 1 for k, n in enumerate(a.shape)])
    dtype = np.result_type(_inexact(a), weights.dtype)
    scale: LazyResult = weights.sum(axis, dtype, keepdims=keepdims)
    checks.require(scale != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
    average = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale
    if returned and scale.shape != average.shape:
        scale = np.broadcast_to(scale, average.shape).copy()
    return (average, scale) if returned else average


@operation(np.linalg.norm)
def _norm(x: Array, ord: object = None, axis: AxisArg = None, keepdims: bool = False) -> LazyResult:
    """Every vector norm, and the matrix norms that need no singular values."""
    x, ord = views.converted(x, _inexact(x)), specialised(ord)
    axes = tuple(range(x.ndim)) if axis is None else integers(axis)
    is_plain = ord is None or type(ord) in (int, float, str, np.int64, np.float64)
    has_norm = len(axes) in (1, 2) or ord is axis is None
    if not (is_plain and has_norm) or type(axis) is list:
        raise Unsupported("these arguments are not supported")
    if ord is None or (len(axes), ord) in ((1, 2), (2, "fro")):
        with watches.as_for(np.dot) if axis is None else nullcontext():
            total = _sum_of_squares(x, axes, keepdims)
        norm = np.sqrt(total)
        return views.as_view(norm) if keepdims and (axis is None or len(axes) > 1) else norm
    if not x.size:
        raise Unsupported("the array is empty")
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
        return (sums.max if ord > 0 else sums.min)(axes, keepdims=keepdims)
    if len(axes) == 2 or isinstance(ord, str):
        raise Unsupported(f"the matrix norm {ord!r} is not supported")
    magnitudes = abs(x)
    if ord in (np.inf, -np.inf):
        return (magnitudes.max if ord > 0 else magnitudes.min)(axes, keepdims=keepdims)
    if ord in (0, 1):
        return (magnitudes if ord else x != 0).sum(axes, magnitudes.dtype, keepdims=keepdims)
    total = (magnitudes ** float(ord)).sum(axes, keepdims=keepdims)
    return total ** (1 / total.dtype.type(ord))


@operation(np.linalg.vector_norm)
def _vector_norm(
    x: Array, /, *, axis: AxisArg = None, keepdims: bool = False, ord: Any = 2
) -> Lazy:
    if axis is None and not keepdims:
        return _norm(x.ravel(), ord, 0)
    if ord == 2 and is_several(axis) and x._layout.c_contiguous:
        norm: LazyResult = np.sqrt(_sum_of_squares(emit.cast(x, _inexact(x)), axis, keepdims))
    else:
        norm = _norm(x, ord, integer(axis), keepdims)
    return views.as_view(norm) if keepdims else norm


@operation(np.linalg.matrix_norm)
def _matrix_norm(x: Array, /, *, keepdims: bool = False, ord: object = "fro") -> Lazy:
    """The matrix norms that need no singular values."""
    return _norm(x, ord, (-2, -1), keepdims)


@operation(np.trapezoid)
def _trapezoid(y: Array, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> LazyResult:
    if x is not None and (x := as_lazy(x)).ndim == 1:
        dx = views.oriented(np.diff(x), axis, y.ndim)
    elif x is not None:
        dx = np.diff(x, axis=axis)
    index = axis_index(axis, y.ndim)
    heights = views.along(y, index, 1) + views.along(y, index, None, -1)
    return (np.multiply(dx, heights) / 2.0).sum(axis)


@operation(np.cov)
def _cov(
    m: Array, y: object = None, rowvar: bool = True, bias: bool = False, ddof: float | None = None
) -> Lazy:
    variables = [m] if y is None else [m, as_lazy(y)]
    if any(given.ndim not in (1, 2) or 1 in given.shape or not given.size for given in variables):
        raise Unsupported("the variables must be vectors, or matrices of several rows and columns")
    rows: LazyResult = np.vstack([given if rowvar else given.T for given in variables])
    rows = emit.cast(rows, np.result_type(rows.dtype, _DOUBLE))
    centred = rows - rows.mean(1, keepdims=True)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else integer(ddof))
    return _per(np.dot(centred, centred.T.conj()), freedom).squeeze()


@operation(np.corrcoef)
def _corrcoef(x: Array, y: object = None, rowvar: bool = True) -> LazyResult:
    """Real variables, two or more."""
    covariance = _cov(x, y, rowvar)
    if covariance.dtype.kind == "c" or not covariance.ndim:
        raise Unsupported("there must be several real variables")
    spread = np.sqrt(covariance.diagonal())
    return np.clip(covariance / spread[:, np.newaxis] / spread, -1, 1)

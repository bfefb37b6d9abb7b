"""Convert datetimes and timedeltas between units, as NumPy does, by arithmetic on their ticks."""

from functools import cache
from math import gcd
from typing import Any

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.frontend.arrays.proxies import LazyResult
from lazyjit.frontend.building import emit
from lazyjit.frontend.refusals import Unsupported
from lazyjit.ir.scalar import DType

TICKS: DType = np.dtype(np.int64)
NAT = np.iinfo(TICKS).min

_SECOND = 10**18
_ATTOSECONDS = {
    "W": 604_800 * _SECOND, "D": 86_400 * _SECOND, "h": 3600 * _SECOND, "m": 60 * _SECOND,
    **{unit: _SECOND // 1000**k for k, unit in enumerate("s ms us ns ps fs as".split())},
}  # fmt: skip
_MONTHS = {"Y": 12, "M": 1}
_DAY: DType = np.dtype("M8[D]")
# The calendar repeats in eras of 400 years. Starting its years in March puts each leap day last.
_ERA_DAYS, _ERA_MONTHS = 146_097, 4800
_FIRST_ERA_DAYS, _FIRST_ERA_MONTHS = 11_017, 362  # from 1970 to 1 March 2000


@cache
def wraps_on_overflow() -> bool:
    """Whether the installed NumPy's sums, products and casts of times wrap, as kernels do."""
    longest = np.array([np.iinfo(TICKS).max], "m8[s]")
    try:
        return bool((longest + longest).size + (longest * 3).size + longest.astype("m8[ms]").size)
    except OverflowError:
        return False


def require_wrapping() -> None:
    if not wraps_on_overflow():
        raise Unsupported("this NumPy checks times for overflow")


def _floored(ticks: LazyResult, divisor: int) -> LazyResult:
    if divisor == 1:
        return ticks
    formula = elementwise.with_scalar(np.floor_divide, (TICKS,) * 3, np.int64(divisor))
    assert formula is not None
    return emit.mapped(formula, ticks)


def _affine(ticks: LazyResult, factor: int, term: Any = 0) -> LazyResult:
    """By ufuncs, which unlike the operators of scalars wrap in silence."""
    scaled = ticks if factor == 1 else np.multiply(ticks, factor)
    return scaled if type(term) is int and not term else np.add(scaled, term)


def _rescaled(ticks: LazyResult, source: int, target: int) -> LazyResult:
    above, below = (length // gcd(source, target) for length in (source, target))
    if max(above, below) > np.iinfo(TICKS).max:
        raise Unsupported("the units are too far apart")
    if above > 1:
        require_wrapping()
    return _floored(_affine(ticks, above), below)


def _days_before(year: LazyResult) -> LazyResult:
    """Of a year within its era."""
    return _affine(year, 365, np.subtract(_floored(year, 4), _floored(year, 100)))


def _months_of(days: LazyResult) -> LazyResult:
    days = _affine(days, 1, -_FIRST_ERA_DAYS)
    era = _floored(days, _ERA_DAYS)
    day = _affine(era, -_ERA_DAYS, days)
    # Without the leap days so far, every year has 365.
    leaps = np.add(_affine(_floored(day, 36_524), -1, _floored(day, 1460)), _floored(day, 146_096))
    year = _floored(np.subtract(day, leaps), 365)
    month = _floored(_affine(np.subtract(day, _days_before(year)), 5, 2), 153)
    return _affine(era, _ERA_MONTHS, _affine(year, 12, np.add(month, _FIRST_ERA_MONTHS)))


def _days_of(months: LazyResult) -> LazyResult:
    months = _affine(months, 1, -_FIRST_ERA_MONTHS)
    era = _floored(months, _ERA_MONTHS)
    month = _affine(era, -_ERA_MONTHS, months)
    year = _floored(month, 12)
    day = _floored(_affine(_affine(year, -12, month), 153, 2), 5)
    return _affine(era, _ERA_DAYS, np.add(_days_before(year), np.add(day, _FIRST_ERA_DAYS)))


def _length(dtype: DType) -> tuple[bool, int]:
    """Whether a tick is counted in months, and how many of those or else of attoseconds it is."""
    unit, count = np.datetime_data(dtype)
    return unit in _MONTHS, count * (_MONTHS.get(unit) or _ATTOSECONDS[unit])


def converted(ticks: LazyResult, source: DType, target: DType) -> LazyResult:
    """The same times in another unit, rounded down."""
    units = [np.datetime_data(dtype) for dtype in (source, target)]
    if units[0] == units[1] or "generic" in (units[0][0], units[1][0]):
        return ticks
    (is_calendar, old), (to_calendar, new) = _length(source), _length(target)
    day = _length(_DAY)[1]
    if source.kind != target.kind or (source.kind == "m" and is_calendar != to_calendar):
        raise Unsupported(f"converting {source} to {target} is not supported")
    if is_calendar == to_calendar:
        result = _rescaled(ticks, old, new)
    elif to_calendar:
        result = _floored(_months_of(_rescaled(ticks, old, day)), new)
    else:
        require_wrapping()
        result = _rescaled(_days_of(_affine(ticks, old)), day, new)
    return emit.mapped(elementwise.where(TICKS), np.equal(ticks, NAT), NAT, result)

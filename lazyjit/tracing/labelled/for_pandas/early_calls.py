"""Which of pandas' calls on real objects a replay can make before its work."""

from __future__ import annotations

import operator

import numpy as np

from lazyjit.tracing.labelled.early import HELPERS, early
from lazyjit.tracing.labelled.for_pandas.objects import TABLES, Axis, Frame, Series
from lazyjit.tracing.labelled.for_pandas.schemas import pd
from lazyjit.tracing.labelled.rules import ARITHMETIC, COMPARISONS, Call
from lazyjit.tracing.labelled.schemas import OPAQUE
from lazyjit.tracing.state.symbols import Symbol

_TIMES = pd.Series(pd.to_datetime([0]))
_DATES, _DURATIONS, _ILOC = type(_TIMES.dt), type((_TIMES - _TIMES).dt), type(_TIMES.iloc)
_GROUPS = pd.api.typing.SeriesGroupBy, pd.api.typing.DataFrameGroupBy
_FIELDS = (
    "year month day hour minute second dayofyear day_of_year dayofweek day_of_week weekday "
    "quarter days_in_month days seconds"
).split()
_TRANSFORMS = "mean sum std var min max median count size first last rank cumsum".split()


def _is_positional(call: Call) -> bool:
    keys = call.args[1] if type(call.args[1]) is tuple else call.args[1:]
    return all(type(key) in (int, slice, Symbol) for key in keys)


def _is_named_transform(call: Call) -> bool:
    return len(call.args) == 2 and type(call.args[1]) is str and call.args[1] in _TRANSFORMS


def _has_other_dtype(call: Call) -> bool:
    """Whether it works on strings, categories or times, of which kernels can make no use."""
    return any(type(x) is Series and x.schema.dtype is OPAQUE for x in call.args)


def _is_of_indexes(call: Call) -> bool:
    is_unary_or_binary = len(call.args) == getattr(call.function, "nin", 2) and not call.kwargs
    return is_unary_or_binary and not any(type(x) in TABLES for x in call.args)


def _is_lookup(call: Call) -> bool:
    return len(call.args) == 2 and type(call.args[1]) is dict and not call.kwargs


HELPERS.update((_DATES, _DURATIONS, _ILOC, *_GROUPS))
early(TABLES, "iloc", "groupby")
early((_ILOC,), operator.getitem, test=_is_positional)
early((Series,), "dt")
early((Axis, _DATES, _DURATIONS), *_FIELDS, "total_seconds")
early((Axis,), "values", "to_numpy")
early((Series,), *COMPARISONS, operator.sub, "isin", "isna", "notna", test=_has_other_dtype)
early((Series,), "map", test=_is_lookup)
early((Series,), "corr", "cov", "shift", "diff")
early((Frame,), "select_dtypes", "median", "quantile", "mean", "std", "sum", "min", "max")
early((Axis,), np.ufunc, *ARITHMETIC, *COMPARISONS, test=_is_of_indexes)
early(_GROUPS, operator.getitem, "cumsum", "shift", "diff", "pct_change", "rank")
early(_GROUPS, "transform", test=_is_named_transform)

"""Which of xarray's calls on real objects a replay can make before its work."""

from __future__ import annotations

import operator

import numpy as np

from lazyjit.tracing.labelled.early import HELPERS, early
from lazyjit.tracing.labelled.for_xarray.objects import LABELLED, Array
from lazyjit.tracing.labelled.for_xarray.schemas import xr
from lazyjit.tracing.labelled.rules import Call

_DATES = type(xr.DataArray(np.zeros(1, "M8[ns]")).dt)
_LINE = xr.DataArray([0.0], dims="x")
_WINDOWS = type(_LINE.rolling(x=1)), type(_LINE.coarsen(x=1))


def _is_not_a_name(call: Call) -> bool:
    return type(call.args[1]) is not str


HELPERS.update((_DATES, *_WINDOWS))
early(LABELLED, "isel", "sel", "squeeze", "expand_dims", "rename", "diff")
early(LABELLED, "differentiate", "median", "quantile", "rolling", "coarsen")
early(_WINDOWS, "mean", "sum", "std", "min", "max")
early((Array,), operator.getitem, test=_is_not_a_name)
early((Array,), "dt")
early((_DATES,), *"year month day hour minute dayofyear dayofweek days_in_month".split())

"""Methods that pandas computes from the values alone, as steps of the plan and not graph breaks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyjit import frontend
from lazyjit.ir.scalar import DType
from lazyjit.tracing.labelled.for_pandas.alignment import mapped
from lazyjit.tracing.labelled.for_pandas.objects import TABLES, Series, Table
from lazyjit.tracing.labelled.for_pandas.schemas import PANDAS, pd
from lazyjit.tracing.labelled.members import Member
from lazyjit.tracing.labelled.rules import Call, checked, rule
from lazyjit.tracing.labelled.schemas import Declined, Frozen, Sample, freeze, thaw
from lazyjit.tracing.state.composites import Composite

_MODEL = pd.Series([1.0])
_WINDOWS = {
    "rolling": type(_MODEL.rolling(1)),
    "expanding": type(_MODEL.expanding()),
    "ewm": type(_MODEL.ewm(1)),
}
# Any other option may bring in the index, or change the number of rows.
_OPTIONS = frozenset(
    "window min_periods center com span halflife alpha adjust ignore_na ddof bias q "
    "limit pct ascending skipna".split()
)

Method = tuple[str, Frozen]  # a name, and the arguments


def _called(holder: Any, *methods: Method) -> Any:
    for name, arguments in methods:
        args, kwargs = thaw(arguments)
        holder = getattr(holder, name)(*args, **kwargs)
    return holder


@dataclass(frozen=True)
class _OnValues:
    """A function that calls one method after another on an array, by way of pandas."""

    methods: tuple[Method, ...]

    def __call__(self, values: np.ndarray) -> Any:
        kind = pd.Series if values.ndim == 1 else pd.DataFrame
        result = np.array(_called(kind(values, copy=False), *self.methods))
        return result if result.ndim else result[()]


def _method(call: Call) -> Method:
    call.specialise()
    args, kwargs = call.args[1:], call.kwargs
    are_numbers = all(type(x) in (bool, int, float, type(None)) for x in (*args, *kwargs.values()))
    if not are_numbers or len(args) > 1 or not _OPTIONS.issuperset(kwargs):
        raise Declined("it has no compiled form with these arguments")
    return call.function.__name__, freeze((args, kwargs))


def _of_rows(call: Call, table: Table, *methods: Method) -> Composite:
    def computed(dtype: DType, values: Any) -> Any:
        return frontend.pure_step(methods[0][0], _OnValues(methods), values, values.shape, dtype)

    if not table.rows.length:
        raise Declined("it is empty")
    whole = Call(call.space, _Methods(methods), None, (table,))
    return call.space.new(mapped(whole, computed, (table,)))


@dataclass(frozen=True)
class _Methods:
    """A function that calls one method after another."""

    methods: tuple[Method, ...]

    def __call__(self, holder: Any) -> Any:
        return _called(holder, *self.methods)


class Window(Member):
    """What `rolling`, `expanding` or `ewm` gives."""

    method: Method


@rule(TABLES, *_WINDOWS)
def _window(call: Call, table: Table, /, *args: Any, **kwargs: Any) -> Composite:
    method = _method(call)
    # Invalid arguments must raise on this line.
    probe = Call(call.space, _Methods((method, ("mean", freeze(((), {}))))), None, (table,))
    probe.outcome(PANDAS, type(table.schema), pins_names=False)
    window = Window.of(call, method, _WINDOWS[method[0]], _called)
    window.contents.method = method
    return window


@rule((Window,), "mean", "sum", "std", "var", "min", "max", "median", "count", "quantile")
def _of_window(call: Call, window: Window, /, *args: Any, **kwargs: Any) -> Composite:
    return _of_rows(call, window.owner, window.method, _method(call))


@rule(TABLES, "rank", "ffill", "bfill", "interpolate")
def _of_neighbours(call: Call, table: Table, /, **kwargs: Any) -> Composite:
    return _of_rows(call, table, _method(call))


@rule((Series,), "median", "quantile", "skew", "kurt", "sem")
def _statistic(call: Call, series: Series, /, *args: Any, **kwargs: Any) -> Any:
    method, values = _method(call), series.values
    dtype = call.outcome(PANDAS, Sample, pins_names=False).dtype
    if not series.rows.length or values.dtype not in (np.float64, np.int64) or dtype != np.float64:
        raise Declined("the dtype of the result may depend on the data")
    result = frontend.pure_step(method[0], _OnValues((method,)), values, (), np.dtype(float))
    return checked(result, dtype, [])

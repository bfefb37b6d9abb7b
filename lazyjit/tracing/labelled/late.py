"""Pure calls of the library, such as `groupby`, which a replay makes as it builds its result.

Nothing is known of what they give but its class. So whatever is done with that is another such
call, or else makes it an ordinary real object.
"""

from __future__ import annotations

import operator
from functools import partial
from time import perf_counter_ns
from typing import Any

import numpy as np

from lazyjit import events, frontend
from lazyjit.events import Site
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.lines import caller_at
from lazyjit.remedies import Remedy
from lazyjit.tracing import probing
from lazyjit.tracing.labelled.contents import Contents, Entry, deferred, substituted
from lazyjit.tracing.labelled.members import Member
from lazyjit.tracing.labelled.rules import ARITHMETIC, COMPARISONS, LOGICAL, UNARY, Call
from lazyjit.tracing.labelled.schemas import Declined
from lazyjit.tracing.state.composites import Composite, Recipe
from lazyjit.tracing.state.escape import Escape

# Tracing a call and its breaks takes a few milliseconds, which fusing this many rows wins back.
_FEWEST_WORTH_TRACING = 1 << 19
# These change nothing unless they are asked to, and run no code of the user's unless given some.
_NAMES = frozenset(
    """abs add agg aggregate all any argmax argmin assign assign_attrs assign_coords astype
    between bfill clip coarsen concat copy corr count cov cummax cummin cumprod cumsum cut
    describe diff differentiate div dot drop drop_duplicates drop_vars dropna dt ewm
    expand_dims expanding ffill fillna first groupby groupby_bins head idxmax idxmin iloc
    integrate interp interpolate isel isin isna isnull join kurt last loc mask max mean
    median melt merge min mul nlargest notna notnull nsmallest nunique pad pct_change pivot
    pivot_table prod qcut quantile rank reindex rename replace resample reset_index roll
    rolling round sel sem set_index shift size skew sort_index sort_values sortby squeeze
    stack std sub sum T tail to_dataset to_frame total_seconds transform transpose unstack
    value_counts var weighted where""".split()
)
_OPERATIONS = frozenset(
    {np.ufunc, operator.getitem, operator.matmul, *ARITHMETIC, *LOGICAL, *COMPARISONS, *UNARY}
)
_BY_NAME = ("agg", "aggregate", "transform", "pivot_table")  # a string can name any method
_KEEPING_ROWS = ("getitem", "getattr", "transform")  # of a group-by object or an indexer
_TABLES = ("Series", "DataFrame", "DataArray", "Dataset")


class Unknown(Contents):
    """What such a call gave."""

    def __init__(self, recipe: Recipe, size: int) -> None:
        self.kind, self.recipe, self.size = type(recipe.made), recipe, size
        self.refers_to_others = self.kind.__name__ not in _TABLES and self.kind not in SCALAR_TYPES

    def shares(self, entry: Entry) -> bool:
        return True


def is_pure(key: Any) -> bool:
    return key in _NAMES if type(key) is str else key in _OPERATIONS


def _require_pure(call: Call, name: str, owner: Contents | None) -> None:
    if call.kwargs.get("inplace", False) is not False or "out" in call.kwargs:
        raise Declined("it works in place")
    if type(call.function) is np.ufunc and len(call.args) != call.function.nin:
        raise Declined("it works in place")
    given = list(leaves((call.args, call.kwargs)))
    if owner and name in _BY_NAME:
        names = (x for x in given if type(x) is str and x not in _NAMES)
        if any(hasattr(owner.kind, x) for x in names) or type in map(type, given):
            raise Declined("it is given a function")
    operands = [x for x in given if isinstance(x, Contents) and not x.refers_to_others]
    is_large = any(x.length >= _FEWEST_WORTH_TRACING for x in operands)
    if is_large and Unknown in map(type, operands) and name not in _NAMES:
        raise Declined("it is large enough for later work on it to be traced")


def _timed(site: Site, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    start = perf_counter_ns()
    result = caller_at(site)(function, *args, **kwargs)
    if events.listeners:
        events.emit(events.ForeignCall(site, start, perf_counter_ns()))
    return result


def evaluated(call: Call, name: str, owner: Contents | None) -> Composite:
    """Make the call now. A replay's error would come later, so nothing may be able to tell."""
    session = call.space.session
    attempt = session.attempt
    if (
        session.recorder.errors.scopes
        or session.stores
        or attempt.written
        or attempt.body.has_acted
    ):
        raise Declined("it has no compiled form, and comes inside a block or after an effect")
    _require_pure(call, name, owner)
    args, kwargs = substituted(
        (call.args, call.kwargs), lambda x: x.snapshot() if isinstance(x, Member) else x
    )
    recipe = deferred(partial(_timed, sites.site_of(name), call.function), *args, **kwargs)
    escape = Escape(session.outside, session.hand_over, recipe.parts)
    needs_graph = escape.lazies or session.recorder.writes.written or session.recorder.errors.checks
    reason = Remedy.LABELLED.of(f"{name} is left to its library")
    escape.resolve(frontend.hand_over(escape.lazies, reason) if needs_graph else [])
    parts = list(map(escape.real, recipe.parts))
    try:
        made = probing.filtered("error", partial(recipe.function, *parts))
    except Exception as error:
        raise Declined(f"it gives {type(error).__name__}") from None
    kind = type(made)
    is_theirs = kind.__module__.partition(".")[0] in ("pandas", "xarray")
    if not (is_theirs or kind in SCALAR_TYPES) or any(made is part for part in parts):
        raise Declined(f"it gives a {kind.__name__}")
    recipe.made = made
    session.fallible.append(recipe)
    # The size follows the inputs', which are guarded, so that equal calls take the same way.
    sizes = [x.length for x in leaves((call.args, call.kwargs)) if isinstance(x, Contents)]
    aggregates = owner is not None and owner.refers_to_others and name not in _KEEPING_ROWS
    return call.space.new(Unknown(recipe, 0 if aggregates else max(sizes, default=0)))

"""Errors that depend on data: prove that they cannot happen, or else record a check."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lazyjit.events import Site
from lazyjit.frontend.arrays.proxies import Lazy, LazyOrNumber, LazyResult
from lazyjit.frontend.arrays.symbolic import specialised
from lazyjit.frontend.building import emit, ranges
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.concrete.ndarrays import Bounds
from lazyjit.frontend.concrete.sites import site_of
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported, Unusual, unless_it_warns
from lazyjit.ir import builder, reducers
from lazyjit.ir.formula import Formula
from lazyjit.ir.interning import interning
from lazyjit.ir.scalar import Scalar, where
from lazyjit.lines import caller_at
from lazyjit.remedies import Remedy

_INDEX, _UNSIGNED = builder.INDEX, np.dtype(np.uint64)


def bounds(value: Lazy) -> Bounds:
    """The least and greatest that an integer or bool array can hold, whatever the inputs are."""
    return ranges.of_node(emit.node_of(value) if value._layout.part else emit.contents(value))


def extremes(value: Lazy, mask: Lazy | None = None) -> Bounds:
    """Run the graph for the range of some integers: `min(0, least)` and `max(-1, greatest)`."""
    recorder = current.recorder
    # Without hooks, the user's code may write an array between two syncs.
    known = recorder.bindings.ranges if recorder.listener.hooked and mask is None else {}
    found = known.get((emit.contents(value).serial, value._layout))
    if found is None:
        wide, where = emit.cast(value, _INDEX), True if mask is None else mask
        ends = as_lazy([wide.min(initial=0, where=where), wide.max(initial=-1, where=where)])
        del wide  # the sync would store it
        found = tuple(
            boundary.peek(ends, Remedy.LENGTH.of("a length depends on the largest value")).tolist()
        )
        known[emit.contents(value).serial, value._layout] = found
    return found


def check(value: Lazy, ufunc: np.ufunc, judge: Callable[[Any], None]) -> None:
    """Defer a check: the next sync gives `judge` the whole array's reduction by a ufunc."""
    if value.size:
        node = emit.node_of(value, value._layout.order)
        reducer = reducers.of_ufunc(ufunc, node.dtype)
        if node.shape and reducer:
            node = builder.reshape(builder.reduce(reducer, (node,), tuple(range(value.ndim))), ())
        current.recorder.check(node, judge)


def require(condition: Lazy, error: type[Exception], message: str) -> None:
    """Raise an error, by the next sync, unless all of a bool array holds."""
    check(condition, np.logical_and, partial(_raise_unless, error, message))


def require_not_negative(value: Lazy, message: str) -> None:
    if bounds(value)[0] < 0:
        require(value >= 0, ValueError, message)


def vet_tolerances(rtol: LazyOrNumber, atol: Any) -> None:
    """Warn of a tolerance that is not finite, as NumPy does if it checks invalid values."""
    known = {"rtol": rtol, "atol": atol}
    unknown = [name for name, value in known.items() if isinstance(value, Lazy)]
    if not unknown:
        unless_it_warns(np.isclose, 0.0, 0.0, specialised(rtol), specialised(atol))
    elif (mode := np.geterr()["invalid"]) != "ignore":
        if len(unknown) > 1:
            raise Unsupported("both tolerances are computed")
        tolerance = known.pop(unknown[0])
        fixed = {name: specialised(value) for name, value in known.items()}
        judge = partial(_judge_tolerance, site_of("isclose"), mode, fixed, unknown[0])
        current.recorder.check(emit.node_of(tolerance), judge)


def _judge_tolerance(
    site: Site, mode: Any, fixed: dict[str, Any], name: str, value: np.ndarray
) -> None:
    if not all(np.isfinite(x).all() for x in (value, *fixed.values())):
        with np.errstate(all="ignore", invalid=mode):
            caller_at(site)(np.isclose, 0.0, 0.0, **fixed, **{name: value})


def confined(index: Lazy, length: int, mode: object, message: str) -> LazyResult:
    """Indices in `range(length)`: checked, wrapped or clipped, as a `mode=` argument asks."""
    index = emit.cast(index, _INDEX)
    if mode not in ("raise", "wrap", "clip"):
        raise Unusual(f"mode={mode!r} is not supported")
    low, high = bounds(index)
    if low >= 0 and high < length:
        return index
    if mode == "raise":
        require((index >= 0) & (index < length), ValueError, message)
    return index % length if mode == "wrap" else np.clip(index, 0, length - 1)


def _raise_unless(error: type[Exception], message: str, holds: object) -> None:
    if not holds:
        raise error(message)


def _wrapped(index: Scalar, length: Scalar) -> tuple[Scalar, Scalar]:
    position = where(index < 0, index + length, index)
    return position, position.bitcast(_UNSIGNED) < length.bitcast(_UNSIGNED)


@interning
def _position() -> Formula:
    """The formula that counts an index from the start, and gives 0 if it is out of bounds."""

    def body(index: Scalar, length: Scalar) -> Scalar:
        position, valid = _wrapped(index, length)
        return where(valid, position, 0)

    return Formula(
        "position", (_INDEX, _INDEX), _INDEX, body,
        lambda i, n: np.where((i >= -n) & (i < n), i % n, 0),
    )  # fmt: skip


@interning
def _offender() -> Formula:
    """The formula that gives an index's bits if it is out of bounds, and otherwise 0."""
    return Formula(
        "offender", (_INDEX, _INDEX), _UNSIGNED,
        lambda index, length: where(_wrapped(index, length)[1], 0, index.bitcast(_UNSIGNED)),
        lambda i, n: np.where((i >= -n) & (i < n), 0, i).astype(_UNSIGNED),
    )  # fmt: skip


def positions(index: Lazy, axis: int, length: int) -> Lazy:
    """An index array as int64 positions that are safe to use, checked to be in bounds."""
    if not length:
        raise IndexError("the indexed axis is empty")
    low, high = bounds(index)
    if low >= 0 and high < length:
        return emit.cast(index, _INDEX)
    checked = current.recorder.errors.checked
    subject = emit.contents(index).serial, index._layout, length
    if (low < -length or high >= length) and subject not in checked:
        checked.add(subject)
        # Zero is in bounds, so any other maximum is an offending index.
        offenders = emit.mapped(_offender(), index, length)
        check(offenders, np.maximum, partial(_raise_for_offender, axis, length))
    return emit.mapped(_position(), index, length)


def _raise_for_offender(axis: int, length: int, offender: np.uint64) -> None:
    if offender:
        index = offender.astype(_INDEX)
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")

"""The derivatives of NumPy's sorts, order statistics, transforms, convolutions and the like."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lazyjit.frontend.building import emit
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.gradients.routines import Outcome, Shares, equivalent, pullback
from lazyjit.gradients.terms import NoDerivative, Term, resized, term
from lazyjit.ir import marks

OTHER_NORM: dict[Any, Any] = {
    None: "forward",
    "backward": "forward",
    "forward": "backward",
    "ortho": "ortho",
}


@equivalent("numpy.sort")
def _sort(a: Term, axis: int, **_: object) -> Term:
    return np.take_along_axis(a, np.argsort(a, axis), axis)


@pullback("numpy.partition")
def _partition(outcome: Outcome, a: Term, kth: object, axis: int) -> Shares:
    y, g = outcome.only()
    by_rank = np.take_along_axis(g, np.argsort(y, axis), axis)
    return [(a, np.take_along_axis(by_rank, np.argsort(np.argsort(a, axis), axis), axis))]


def _at_shares(a: Term, shares: Any, axes: tuple[int, ...], *, skips_nan: bool = False) -> Term:
    """Linear quantiles along some axes, which stay. Equal elements share a rank."""
    kept = [k for k in range(a.ndim) if k not in axes]
    shape = [1 if k in axes else n for k, n in enumerate(a.shape)]
    rows = a.transpose(*kept, *axes).reshape(prod(shape), -1)
    rows = term(marks.computed_once(emit.node_of(rows)))
    ordered, count = np.sort(rows), (~np.isnan(rows)).sum(1)

    def at_rank(rank: Term) -> Term:
        value = np.take_along_axis(ordered, np.clip(rank, 0, count - 1)[:, np.newaxis], 1)
        return rows.mean(1, where=rows == value)

    found = []
    for place in ((count - 1) * float(share) for share in np.ravel(shares)):
        rank = place.astype(np.int64)
        low, part = at_rank(rank), place - rank
        between = np.where(part > 0, low + part * (at_rank(rank + 1) - low), low)
        found.append(between if skips_nan else between * np.where(count < rows.shape[1], np.nan, 1))
    return np.stack(found).reshape(*np.shape(shares), *shape)


def _skipping_nan(
    whole: int, a: Term, q: Any, axis: Any = None, *, keepdims: bool = False, method: str = "linear"
) -> Term:
    if method != "linear" or isinstance(q, np.ndarray | np.generic):
        raise NoDerivative("only the linear method, at constant quantiles, has a rule")
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    found = _at_shares(a, np.true_divide(q, whole), axes, skips_nan=True)
    return found if keepdims else found.squeeze(tuple(k - a.ndim for k in axes))


equivalent("numpy.nanquantile")(partial(_skipping_nan, 1))
equivalent("numpy.nanpercentile")(partial(_skipping_nan, 100))
equivalent("numpy.nanmedian")(partial(_skipping_nan, 1, q=0.5))


@equivalent("lazyjit._median")
def _median(a: Term, axes: tuple[int, ...]) -> Term:
    return _at_shares(a, 0.5, axes)


@equivalent("lazyjit._quantile")
def _linear_quantile(a: Term, q: Any, axes: tuple[int, ...]) -> Term:
    return _at_shares(a, q, axes)


def _register_quantile(name: str, whole: int) -> None:
    @equivalent(name)
    def rule(a: Term, q: Any, axis: tuple[int, ...], method: str, keepdims: bool) -> Term:
        if method != "linear":
            raise NoDerivative("only the linear method has a rule")
        return _at_shares(a, np.true_divide(q, whole), axis)


_register_quantile("numpy.quantile", 1)
_register_quantile("numpy.percentile", 100)


def _twice_inside(length: int, n: int, axis: int, like: Term) -> Term:
    """How many of a real signal's `n` frequencies each of the first `length` stands for."""
    place: Term = emit.iota(length, axis, like.ndim)
    return emit.cast(1 + ((place > 0) & (2 * place < n)), like.real.dtype)


def _register_transform(name: str) -> None:
    @pullback(f"numpy.fft.{name}")
    def rule(outcome: Outcome, a: Term, n: int, axis: int, norm: Any) -> Shares:
        g = outcome.only()[1]
        if name == "rfft":
            halved = g.conj() / _twice_inside(g.shape[axis], n, axis, g)
            back: Term = np.fft.irfft(halved, n, axis, OTHER_NORM[norm])
        elif name == "irfft":
            back = np.fft.rfft(g, n, axis, OTHER_NORM[norm]).conj()
            back = back * _twice_inside(back.shape[axis], n, axis, g)
        else:  # its matrix is symmetric
            back = getattr(np.fft, name)(g, n, axis, norm)
        return [(a, resized(back, axis, a.shape[axis]))]


for _name in ("fft", "ifft", "rfft", "irfft"):
    _register_transform(_name)


def padded(a: Term, axis: int, before: int, length: int) -> Term:
    """An array with zeros before it along an axis, and after it up to a length."""
    moved = np.flip(resized(np.flip(a, axis), axis, before + a.shape[axis]), axis)
    return resized(moved, axis, length)


def _of_convolution(g: Term, a: Term, v: Term, start: int) -> tuple[Term, Term]:
    """The cotangents of two signals, from that of their full convolution's part from `start`."""
    full = padded(g, 0, start, len(a) + len(v) - 1)
    return np.convolve(full, v[::-1], "valid"), np.convolve(full, a[::-1], "valid")


def _start(mode: str, shorter: int) -> int:
    return {"full": 0, "same": (shorter - 1) // 2, "valid": shorter - 1}[mode]


@pullback("numpy.convolve")
def _convolve(outcome: Outcome, a: Term, v: Term, mode: str) -> Shares:
    shares = _of_convolution(outcome.only()[1], a, v, _start(mode, min(len(a), len(v))))
    return zip((a, v), shares, strict=True)


@pullback("numpy.correlate")
def _correlate(outcome: Outcome, a: Term, v: Term, mode: str) -> Shares:
    start = len(a) // 2 if mode == "same" and len(a) < len(v) else _start(mode, min(len(a), len(v)))
    of_a, of_v = _of_convolution(outcome.only()[1], a, v[::-1].conj(), start)
    return (a, of_a), (v, of_v[::-1].conj())


@equivalent("numpy.interp")
def _interp(x: Term, xp: Term, fp: Term, left: Any, right: Any, period: Any) -> Term:
    """At a knot, the slope is that to its right."""
    if period is not None:
        x, xp = x % abs(period), xp % abs(period)
        order = np.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    y = fp[0]
    if len(xp) > 1:
        segment = as_lazy(np.searchsorted(xp, x, "right") - 1).clip(0, len(xp) - 2)
        x0, x1, f0, f1 = (part[segment] for part in (xp[:-1], xp[1:], fp[:-1], fp[1:]))
        y = f0 + (f1 - f0) / (x1 - x0) * (x - x0)
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    return np.where(x > xp[-1], fp[-1] if right is None else right, y)


@equivalent("lazyjit._reduceat")
def _reduceat(a: Term, starts: Term, name: str, axis: int) -> Term:
    if name != "add":
        raise NoDerivative("only add.reduceat has a rule")
    a = np.moveaxis(a, axis, 0)
    stops = np.concatenate([starts[1:], emit.filled(len(a), (1,), starts.dtype)])
    before = np.concatenate([np.zeros_like(a[:1]), np.cumsum(a, 0)])
    is_run = emit.widened(starts < stops, a.ndim)
    return np.moveaxis(np.where(is_run, before[stops] - before[starts], a[starts]), 0, axis)


@pullback("roll")
def _roll(outcome: Outcome, a: Term, shift: Term) -> Shares:
    length = a.shape[-1]
    return [(a, outcome.cotangent[..., (emit.iota(length) + shift) % length])]


@equivalent("lazyjit._of_rows")
def _of_rows(a: Term, mask: Term, name: str) -> Term:
    return getattr(a, name)(0, where=emit.widened(mask, a.ndim))

"""The derivatives of SciPy's transforms, convolutions and linear filters."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lazyjit.frontend.building import emit
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.gradients.routines import Outcome, Shares, equivalent, pullback, scipy_call
from lazyjit.gradients.sequences import OTHER_NORM, padded
from lazyjit.gradients.terms import NoDerivative, Term, along, resized

_PADDING = {
    "reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge",
    "wrap": "wrap", "grid-wrap": "wrap",
}  # fmt: skip
# With these, a filter whose weights are symmetric has a symmetric matrix.
_SYMMETRIC_MODES = ("reflect", "grid-mirror", "wrap", "grid-wrap", "constant", "grid-constant")


def _as_numpys(name: str, x: Term, **options: Any) -> Term:
    if "s" in options and "axes" not in options:
        options["axes"] = tuple(range(-len(options["s"]), 0))
    return getattr(np.fft, name)(x, **options)


for _kind in ("fft", "ifft", "rfft", "irfft"):
    for _name in (_kind, f"{_kind}2", f"{_kind}n"):
        equivalent(f"scipy.fft.{_name}")(partial(_as_numpys, _name))


def _back_along(g: Term, family: str, is_inverse: bool, kind: int, norm: Any, axis: int) -> Term:
    """Apply the transpose of a cosine or sine transform, an orthogonal matrix between scalings."""
    if is_inverse:
        kind, norm = {2: 3, 3: 2}.get(kind, kind), OTHER_NORM[norm]
    orthogonal = partial(scipy_call, f"fft.i{family}", type=kind, axis=axis, norm="ortho")
    if norm == "ortho":
        return orthogonal(g)
    if kind == 1:
        raise NoDerivative("type 1 has a rule only with norm='ortho'")
    length = g.shape[axis]
    is_special = emit.iota(length, axis, g.ndim) == (0 if family == "dct" else length - 1)
    if kind == 2:
        g = np.where(is_special, g * 2**0.5, g)
    back = orthogonal(g) * (2 * length) ** (-0.5 if norm == "forward" else 0.5)
    return np.where(is_special, back / 2**0.5, back) if kind == 3 else back


def _of_real_transform(
    name: str, outcome: Outcome, x: Term, type: int = 2, norm: Any = None, **sizes: Any
) -> Shares:
    if sizes.keys() - {"n", "s", "axis", "axes"}:
        raise NoDerivative("it has no derivative with these arguments")
    everywhere = range(-len(sizes.get("s", x.shape)), 0) if name.endswith("n") else -1
    g, family = outcome.only()[1], name.strip("in")
    for axis in np.ravel(sizes.get("axes", sizes.get("axis", everywhere))) % x.ndim:
        g = _back_along(g, family, name.startswith("i"), type, norm, int(axis))
        g = resized(g, int(axis), x.shape[axis])
    return [(x, g)]


for _name in "dct idct dctn idctn dst idst dstn idstn".split():
    pullback(f"scipy.fft.{_name}")(partial(_of_real_transform, _name))


def _of_symmetric(name: str, outcome: Outcome, input: Term, **options: Any) -> Shares:
    modes = options.get("mode", "reflect")
    is_odd = all(size % 2 for size in np.ravel(options.get("size", 3)))
    is_even = not np.any(np.asarray(options.get("order", 0)) % 2)
    has_mode = set([modes] if isinstance(modes, str) else modes) <= set(_SYMMETRIC_MODES)
    if not (is_odd and is_even and has_mode) or np.any(options.get("origin", 0)):
        raise NoDerivative("its weights must be symmetric, and its mode not 'nearest' or 'mirror'")
    options = {key: value for key, value in options.items() if key not in ("cval", "output")}
    return [(input, scipy_call(f"ndimage.{name}", outcome.only()[1], **options))]


for _name in """gaussian_filter gaussian_filter1d gaussian_laplace laplace uniform_filter
    uniform_filter1d""".split():
    pullback(f"scipy.ndimage.{_name}")(partial(_of_symmetric, _name))


def _filtered(
    flips: bool, input: Term, weights: Any, output: Any = None, mode: str = "reflect", cval: Any = 0
) -> Term:
    weights = as_lazy(weights)
    weights = np.flip(weights) if flips else weights.conj()
    for axis, taps in enumerate(weights.shape):
        before, length = (taps - flips) // 2, input.shape[axis]
        if mode in _PADDING:
            places = np.pad(emit.iota(length), (before, taps - 1 - before), _PADDING[mode])  # type: ignore[call-overload]
            input = np.take(input, places, axis)
        else:
            place = emit.iota(length + taps - 1, axis, input.ndim) - before
            is_inside = (place >= 0) & (place < length)
            input = np.where(is_inside, padded(input, axis, before, length + taps - 1), cval)
    windows = sliding_window_view(input, weights.shape)
    return (windows * weights).sum(tuple(range(-weights.ndim, 0)))


def _filtered_along(
    flips: bool,
    input: Term,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0,
) -> Term:
    shape = [-1 if k == axis % input.ndim else 1 for k in range(input.ndim)]
    return _filtered(flips, input, as_lazy(weights).reshape(shape), output, mode, cval)


for _name in ("convolve", "correlate"):
    equivalent(f"scipy.ndimage.{_name}")(partial(_filtered, _name == "convolve"))
    equivalent(f"scipy.ndimage.{_name}1d")(partial(_filtered_along, _name == "convolve"))


def _of_convolution(
    name: str, outcome: Outcome, in1: Term, in2: Term, mode: str = "full", method: str = "auto"
) -> Shares:
    g, correlates = outcome.only()[1], name.startswith("correlate")
    other = np.flip(in2).conj() if correlates else in2
    for axis, (m, n) in enumerate(zip(in1.shape, in2.shape, strict=True)):
        middle = n // 2 if name == "correlate2d" else (n - 1) // 2
        start = {"full": 0, "same": middle, "valid": min(m, n) - 1}[mode]
        g = padded(g, axis, start, m + n - 1)
    first, second = (scipy_call("signal.convolve", g, np.flip(x), "valid") for x in (other, in1))
    return (in1, first), (in2, np.flip(second).conj() if correlates else second)


for _name in "convolve convolve2d correlate correlate2d fftconvolve oaconvolve".split():
    pullback(f"scipy.signal.{_name}")(partial(_of_convolution, _name))


@pullback("scipy.signal.lfilter")
def _lfilter(outcome: Outcome, b: Any, a: Any, x: Term, axis: int = -1) -> Shares:
    y, g = outcome.only()
    axis, length = axis % x.ndim, x.shape[axis]

    def backwards(numerator: Any) -> Term:
        return np.flip(scipy_call("signal.lfilter", numerator, a, np.flip(g, axis), axis), axis)

    def at_lags(signal: Term, taps: Term) -> Term:
        lags = range(min(taps.size, length))
        sums = [(w[along(axis, k, None)] * signal[along(axis, 0, length - k)]).sum() for k in lags]
        return resized(np.stack(sums), 0, taps.size).reshape(taps.shape)

    w = backwards([1])
    yield x, backwards(b)
    for taps, signal in ((b, x), (a, -y)):
        if isinstance(taps, np.ndarray | np.generic):
            yield taps, at_lags(signal, taps)
        elif isinstance(taps, list | tuple):  # some of its items may be operands
            yield from zip(taps, at_lags(signal, as_lazy(taps)), strict=True)

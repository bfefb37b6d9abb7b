"""The filters of `scipy.ndimage` that fuse."""

from itertools import cycle

import numpy as np
import pytest

import lazyjit
from lazyjit.frontend.building import library_calls, routine_steps
from lazyjit.frontend.operations import image_filters
from tests.routines.programs import compare, function_of

SPELLINGS = {
    "correlate1d convolve1d": ["a, w", "i, w[:4], 0, 'f4'", "t, [1, 2], axis=1", "x, w[:3]"],
    "correlate convolve": ["a, k", "x, k[:2, :3]", "t, np.eye(3)[:, None], output=float"],
    "gaussian_filter1d": ["a, sigma", "x, 0.8, 0, 1"],
    "gaussian_filter": ["a, 1", "x, (sigma, 0), (1, 2), truncate=2", "t, sigma / 3"],
    "gaussian_gradient_magnitude gaussian_laplace": ["a, sigma"],
    "laplace prewitt sobel": ["a", "t", "i, output=float"],
    "uniform_filter maximum_filter minimum_filter": ["a, 4", "x, (1, 7)", "t, 3"],
    "uniform_filter1d maximum_filter1d minimum_filter1d": ["a, 2, 0", "x, 9"],
    "median_filter": ["a, 3", "i, (1, 5)", "x, size=5"],
}
EXAMPLES = {name: calls for names, calls in SPELLINGS.items() for name in names.split()}


@pytest.fixture(autouse=True)
def routines_run(monkeypatch):
    """Make small arrays fuse, and list the shapes that SciPy is asked for."""
    monkeypatch.setattr(library_calls, "FEWEST_FUSED", 8)
    shapes, run = [], routine_steps._parts
    monkeypatch.setattr(routine_steps, "_parts", lambda x, r: shapes.append(x.ndim) or run(x, r))
    return shapes


def images(rng):
    return {
        "a": rng.normal(size=(17, 23)), "x": np.asfortranarray(rng.random((19, 14), "f4")),
        "i": rng.integers(0, 256, (11, 12)).astype("u1"), "t": rng.normal(size=(5, 6, 7)),
        "w": rng.normal(size=7), "k": rng.normal(size=(4, 5)), "sigma": rng.uniform(1.38, 1.6),
    }  # fmt: skip


def test_every_fused_filter_has_an_example():
    assert EXAMPLES.keys() == image_filters.FUSED.keys()


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_filter_has_scipys_results_in_every_mode(name, routines_run):
    is_sum = not name.startswith(("m", "uniform"))
    modes = ["reflect", "mirror", "nearest", "wrap", *["constant"] * (name[0] != "m")]
    with lazyjit.options(backend="numpy"):
        pairs = zip(cycle(EXAMPLES[name]), modes)
        calls = (f"ndimage.{name}({call}, mode={mode!r}, cval=0.7)" for call, mode in pairs)
        compare(", ".join(calls), images, exact=name[0] == "m", calls=2)
    assert not is_sum or max(routines_run, default=1) == 1  # at most a Gaussian's weights


@pytest.mark.parametrize(
    "source",
    [
        "y = ndimage.gaussian_filter(a * 2, sigma); np.hypot(ndimage.sobel(y), y)",
        "ndimage.maximum_filter(a, 3) == a, ndimage.median_filter(x, 3) - ndimage.correlate(x, k)",
    ],
)
def test_filters_fuse_with_their_neighbours(source):
    compare(source, images, exact=False)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
@pytest.mark.parametrize(
    "call", ["uniform_filter(a, 3)", "maximum_filter(a, 3)", "sobel(a)", "convolve(a, np.eye(3))"]
)
def test_a_replay_treats_what_is_not_finite_as_scipy_does(call, odd):
    plain, a = function_of(f"ndimage.{call}", "a"), images(np.random.default_rng(0))["a"]
    traced = lazyjit.trace(plain, backend="numpy")
    traced(a)
    a[3, 4] = odd
    np.testing.assert_allclose(traced(a), plain(a), atol=1e-13)


def test_a_wider_gaussian_is_traced_again():
    plain, a = function_of("ndimage.gaussian_filter(a, s)", "as"), np.eye(30)
    traced = lazyjit.trace(plain, backend="numpy")
    for sigma in (1.0, 1.1, 2.0, 0.0, 0.9, 50.0):
        np.testing.assert_allclose(traced(a, sigma), plain(a, sigma), atol=1e-14)
    assert traced.cache_info().hits >= 2

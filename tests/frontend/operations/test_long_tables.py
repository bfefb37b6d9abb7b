"""Searches of long tables, and polynomials of high degree."""

import numpy as np
import pytest

from tests.frontend.harness import check, fallbacks
from tests.warnings.hearing import messages

RNG = np.random.default_rng(0)
SERIES = [
    "np.polyval(c, x)",
    "np.polynomial.polynomial.polyval(x, c)",
    "np.polynomial.chebyshev.chebval(x, c)",
]


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u8"])
def test_keys_in_any_order_find_their_places(dtype):
    table = np.sort(RNG.integers(100, 2000, 700)).astype(dtype)
    drawn = RNG.integers(0, 2100, 5003).astype(dtype)
    rising, wave = np.sort(drawn), (1050 + 1000 * np.sin(np.arange(5003) / 90)).astype(dtype)
    if dtype == "f8":
        rising[::501], wave[::703] = np.nan, -np.inf
    source = (
        "t.searchsorted(k), t[::-2][::-1].searchsorted(k[::2], 'right'), np.interp(k, t, t % 7)"
    )
    for keys in (drawn, rising, rising[::-1].copy(), wave):
        counters, _ = check(source, {"t": table.copy, "k": keys.copy}, exact=True)
        assert not fallbacks(counters)


@pytest.mark.parametrize("source", SERIES)
@pytest.mark.parametrize("dtypes", ["dd", "fd", "df", "ll", "dD"])
def test_a_long_series_has_numpys_values(source, dtypes):
    c, x = RNG.uniform(-3, 3, 90).astype(dtypes[0]), RNG.uniform(-1, 1, (9, 21)).astype(dtypes[1])
    for points in (x.T, x[0, 0, ...]):
        check(source, {"c": c.copy, "x": lambda x=points: x}, exact="D" not in dtypes)


@pytest.mark.parametrize("source", [*SERIES, "np.vander(x, len(c))"])
def test_the_graph_of_a_series_does_not_grow_with_its_degree(source):
    sizes = []
    for degree in (50, 900):
        makers = {"c": lambda n=degree: np.ones(n), "x": lambda: np.linspace(-1, 1, 40)}
        counters, _ = check(source, makers, exact=True)
        sizes.append(counters["KernelLaunch"])
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("source", SERIES)
@pytest.mark.parametrize("point", [0.5, np.nan, 1e30, np.inf])
def test_a_long_series_warns_as_numpys_does(source, point):
    want, got = messages(source, {"c": lambda: np.ones(60), "x": lambda: np.array([0.1, point])})
    assert got == want


@pytest.mark.parametrize(
    "source",
    [
        "np.gcd(k, k[0]), np.lcm(k.T, k.T[::-1].astype('i4')), np.gcd(k, 12), np.lcm(k[0, 0], k)",
        "np.unpackbits(k.astype('u1')), np.unpackbits(k.astype('u1'), 1, bitorder='little')",
        "np.median(k), np.median(k * 0.5, 0), np.quantile(k * 0.5, [0.1, 0.75], 1)",
    ],
)
def test_large_operands_that_take_another_way_give_numpys_results(source):
    counters, _ = check(source, {"k": RNG.integers(-999, 999, (150, 140)).copy})
    assert not fallbacks(counters)

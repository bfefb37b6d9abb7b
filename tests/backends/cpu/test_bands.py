"""Reductions down the columns of wide tables."""

import pytest

import lazyjit
from lazyjit.backends.cpu import bands, loader
from lazyjit.runtime import cache
from tests.frontend.harness import check
from tests.schedule.plans import normal, passes_over, planned


@pytest.mark.parametrize("shape", [(17, 2 * bands.PANEL + 5), (100, 701), (2100, 131)])
def test_each_column_meets_each_of_its_terms_once(shape):
    a = normal(*shape)
    source = "a.sum(0), a.argmax(0), a[:, 0] @ a[::-1], (a > 2).sum(0), (a * 1j).sum(0)"
    check(source, {"a": a.copy})
    check("a *= a[0] + 2; a.max(0), a", {"a": a.copy})


def test_bands_change_no_bit(monkeypatch):
    a, totals = normal(500, 700), []
    for fewest in (0, 2**60):
        monkeypatch.setattr(bands, "FEWEST_BYTES", fewest)
        loader.clear()
        cache.clear()
        with lazyjit.options(cache_dir=""):
            totals.append(lazyjit.trace(lambda a: a.sum(0))(a).tobytes())
    assert totals[0] == totals[1]


@pytest.mark.parametrize("shape", [(2100, 70), (2100, 2100)])
@pytest.mark.parametrize(
    "both", [lambda a, x, y: (a @ x, y @ a), lambda a, x, y: (a.max(0) * x, a.sum(1) + y)]
)
def test_sums_along_both_axes_fetch_a_table_once(both, shape):
    a = normal(*shape)
    assert passes_over(planned(both, a, a[0].copy(), a[:, 0].copy()), a.size) == 1

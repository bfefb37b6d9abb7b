"""A search of a table that is not sorted gives NumPy's result, wherever the table comes from."""

import numpy as np
import pytest

import lazyjit
from lazyjit import frontend
from lazyjit.frontend.pending import boundary
from lazyjit.ir.graph import post_order
from lazyjit.ir.nodes import Call
from tests.tracing.helpers import attempt

KEYS = np.random.default_rng(0).uniform(-1, 41, (60, 50))
SORTED = np.arange(40.0)
SHUFFLED = np.random.default_rng(1).permutation(SORTED)
GAPPED, ENDING_IN_NAN = (np.where(k == SORTED, np.nan, SORTED) for k in (20, 39))
TABLES = [SORTED, SORTED, SHUFFLED, GAPPED, SORTED[::-1].copy(), ENDING_IN_NAN, SORTED]

SEARCHES = {
    "searchsorted": lambda x, table: np.searchsorted(table, x, "right"),
    "digitize": lambda x, table: np.digitize(x, table, right=True),
    "interp": lambda x, table: np.interp(x, table, np.arange(len(table)) % 7, left=x[0, 0]),
}


def given(search, x, table):
    return search(x, table)


def viewed(search, x, table):
    return search(x.T, table[15:25])


def computed(search, x, table):
    return search(x * 1, table * 1)


def written(search, x, table):
    table[3] = x[0, 0] // 100 + 3
    table[::-1] *= 1
    return search(x, table)


@pytest.mark.parametrize("source", [given, viewed, computed, written])
@pytest.mark.parametrize("search", SEARCHES)
def test_each_call_of_a_search_gives_numpys_result(search, source):
    traced = lazyjit.trace(source, strict=True)
    for table in TABLES:
        got, want = (attempt(f, SEARCHES[search], KEYS, table.copy()) for f in (traced, source))
        np.testing.assert_array_equal(got, want, strict=True)
    assert traced.cache_info().hits > 0


@pytest.mark.parametrize("search", SEARCHES)
def test_a_constant_table_need_not_be_sorted(search):
    def function(x):
        return SEARCHES[search](x, np.array([1, 9, np.nan, 20, 30]))

    np.testing.assert_array_equal(lazyjit.trace(function)(KEYS), function(KEYS), strict=True)


@pytest.mark.parametrize("search", SEARCHES)
def test_a_sorted_input_needs_no_library_step(on_numpy, search):
    result = SEARCHES[search](lazyjit.lazy(KEYS), boundary.adopt(SORTED))
    assert Call not in {type(node.op) for node in post_order([frontend.pending_node(result)])}


def test_a_histogram_whose_computed_edges_hold_nan():
    def counts(x):
        return np.histogram(x, np.linspace(x.min(), x.max(), 5))[0]

    traced, x = lazyjit.trace(counts), np.arange(50_000.0)
    for _ in range(3):
        assert traced(x).tolist() == [12_500] * 4
    x[7] = np.nan
    assert traced(x).tolist() == counts(x).tolist() == [0, 0, 0, 1]

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lazyjit

DATA = np.random.default_rng(0).standard_normal((300, 40))
WEIGHTS = np.linspace(1, 2, 40)


def score(table, weights):
    scaled = 2 * weights - 1  # lazy when it meets the table, from either side
    return np.sqrt(np.abs(table * scaled)) - scaled / (table**2 + 1) + table.sum(axis=0)


def assert_same_dask_array(got, want):
    assert (type(got), got.chunks) == (da.Array, want.chunks)
    np.testing.assert_array_equal(got.compute(), want.compute(), strict=True)


FRAME = pd.DataFrame(DATA, pd.date_range("2020", periods=300), [f"c{i}" for i in range(40)])


def assert_same_but_for_the_order_of_sums(got, want):
    xr.testing.assert_allclose(got, want, rtol=0, atol=1e-12)
    xr.testing.assert_identical(got.copy(data=want.data), want)


TABLES = {
    "DataFrame": (FRAME, pd.testing.assert_frame_equal),
    "Series": (FRAME.iloc[0], pd.testing.assert_series_equal),
    "DataArray": (xr.DataArray(FRAME, dims=["day", "name"]), assert_same_but_for_the_order_of_sums),
    "Dask array": (da.from_array(DATA, chunks=100), assert_same_dask_array),
}


@pytest.mark.parametrize("kind", TABLES)
def test_another_librarys_array_gives_the_plain_result_with_its_labels(kind):
    table, assert_same = TABLES[kind]
    traced = lazyjit.trace(score)
    for factor in (1, 2, 3):
        assert_same(traced(factor * table, WEIGHTS), score(factor * table, WEIGHTS))


def test_arrays_taken_from_a_frame_compile_and_can_go_back():
    def add_norm(frame):
        x, y = frame["c0"].to_numpy(), frame["c1"].to_numpy()
        frame["norm"] = np.sqrt(x * x + y * y)

    got, want = (pd.concat([FRAME] * 100) for _ in range(2))
    lazyjit.trace(add_norm)(got)
    add_norm(want)
    pd.testing.assert_frame_equal(got, want, check_exact=True)
    assert lazyjit.metrics.counter_value("KernelLaunch") == 1


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "data.npy", DATA)
    return tmp_path / "data.npy"


def test_a_memory_map_compiles_and_gives_numpys_types(path):
    def head_and_ramp(x):
        return x[:2], np.maximum(2 * x - 1, 0)

    mapped = np.load(path, mmap_mode="r")
    for got, want in zip(lazyjit.trace(head_and_ramp)(mapped), head_and_ramp(mapped), strict=True):
        assert type(got) is type(want)
        np.testing.assert_array_equal(got, want)
    assert lazyjit.metrics.counter_value("KernelLaunch") == 1


@lazyjit.trace
def double_and_flush(x):
    x *= 2
    x.flush()


def test_writes_to_a_memory_map_reach_its_file(path):
    double_and_flush(np.load(path, mmap_mode="r+"))
    np.testing.assert_array_equal(np.load(path), 2 * DATA)


def test_a_read_only_memory_map_refuses_writes(path):
    with pytest.raises(ValueError, match="read-only"):
        double_and_flush(np.load(path, mmap_mode="r"))

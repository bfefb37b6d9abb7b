import os
import subprocess
import sys
from collections import Counter
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.base import tokenize
from distributed import Client, LocalCluster

import lazyjit
from tests.integration import functions
from tests.integration.functions import counters, ramp, smooth, standardise, thread_count

DATA = np.random.default_rng(0).standard_normal((400, 300))


@pytest.fixture(scope="module")
def cluster():
    with (
        patch.dict(os.environ),  # a cluster sets OMP_NUM_THREADS in this process too
        # The profiler holds frames at random, and a temporary that one keeps alive is stored.
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    cluster.run(lazyjit.metrics.clear_all)
    return cluster


def gathered(client):
    return sum(map(Counter, client.run(counters).values()), Counter())


def test_the_second_worker_loads_what_the_first_compiled(client):
    def unseen(x):
        return np.floor(x * 7) % 3 - np.abs(x)

    first, second = client.nthreads()
    for worker in (first, second):
        future = client.submit(lazyjit.trace(unseen), DATA, workers=[worker], pure=False)
        np.testing.assert_array_equal(future.result(), unseen(DATA))
    counted = client.run(counters)
    assert "KernelCompile" in counted[first], counted
    assert "KernelCompile" not in counted[second]
    assert counted[second]["PersistentCacheHit"] > 0


def test_map_blocks_runs_a_kernel_for_each_block(client):
    blocks = da.from_array(DATA, chunks=(100, 150)).map_blocks(functions.traced_ramp, slope=3.0)
    np.testing.assert_array_equal(client.compute(blocks).result(), ramp(DATA, 3.0))
    assert gathered(client)["KernelLaunch"] == 8


def test_map_overlap_matches_the_whole_array(client):
    blocks = da.from_array(DATA, chunks=(100, 300))
    smoothed = blocks.map_overlap(lazyjit.trace(smooth), depth={0: 1}, boundary="periodic")
    np.testing.assert_array_equal(client.compute(smoothed).result(), smooth(DATA))
    assert gathered(client)["Sync"] == 4


def test_apply_ufunc_keeps_labels(client):
    field = xr.DataArray(DATA, dims=["time", "site"], coords={"site": np.arange(300) * 2})

    def apply(fn, array):
        core = [["time"]]
        return xr.apply_ufunc(
            fn, array, input_core_dims=core, output_core_dims=core, dask="parallelized"
        )

    got = client.compute(apply(lazyjit.trace(standardise), field.chunk(site=100))).result()
    xr.testing.assert_allclose(got, apply(standardise, field), rtol=0, atol=1e-13)
    assert gathered(client)["Sync"] == 3


def test_a_worker_with_one_thread_runs_kernels_on_one(client):
    assert set(client.run(thread_count).values()) == {1}


def test_the_threaded_scheduler_runs_one_function_on_several_threads():
    blocks = da.from_array(DATA, chunks=(25, 300)).map_blocks(lazyjit.trace(ramp))
    np.testing.assert_array_equal(blocks.compute(scheduler="threads", num_workers=4), ramp(DATA))


def test_tokens_follow_the_function_and_its_options_alone():
    def token(fn):
        return tokenize(fn, ensure_deterministic=True)

    traced = lazyjit.trace(ramp)
    before = token(traced)
    traced(DATA)
    assert token(traced) == before == token(lazyjit.trace(ramp))
    assert len({before, token(lazyjit.trace(smooth)), token(lazyjit.trace(strict=True)(ramp))}) == 3

    script = (
        "import dask.base, lazyjit; from tests.integration.functions import ramp;"
        "print(dask.base.tokenize(lazyjit.trace(ramp)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == before

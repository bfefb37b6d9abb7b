import multiprocessing
import os
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
import pytest

import lazyjit
from tests.integration import functions
from tests.integration.functions import Model, call_and_count, thread_count

X = np.linspace(-2, 2, 1000)
IMPORTABLE = {
    "decorated": (functions.decorated, X * X + 1),
    "wrapped under another name": (functions.traced_ramp, functions.ramp(X)),
    "method": (Model(3.0).predict, 3 * X + 1),
}


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
@pytest.mark.parametrize("name", IMPORTABLE)
def test_a_traced_function_pickles_after_use_and_stays_traced(name, pickler):
    fn, want = IMPORTABLE[name]
    fn(X)
    result, launches, _ = call_and_count(pickle.loads(pickler.dumps(fn)), X)
    np.testing.assert_array_equal(result, want)
    assert launches == 1


@pytest.mark.parametrize(
    ("name", "want"),
    [("decorated", X * X + 1), ("wrapped", functions.ramp(X)), ("method", 3 * X + 1)],
)
def test_a_pickle_that_version_0_1_made_loads_and_runs_kernels(name, want):
    stored = Path(__file__).with_name("pickles") / f"{name}.pickle"
    result, launches, _ = call_and_count(pickle.loads(stored.read_bytes()), X)
    np.testing.assert_array_equal(result, want)
    assert launches == 1


def test_a_closure_cloudpickles_with_its_options():
    offset = np.arange(10_000.0)[:, None]

    @lazyjit.trace(threads=3)
    def shifted(x):
        return x[:3] + offset, lazyjit.get_option("threads")

    (result, threads), launches, _ = call_and_count(pickle.loads(cloudpickle.dumps(shifted)), X)
    np.testing.assert_array_equal(result, X[:3] + offset)
    assert (threads, launches) == (3, 1)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_multiprocessing_pool_runs_kernels(method):
    functions.decorated(np.ones(3_000_000))  # the parent's worker threads exist
    with multiprocessing.get_context(method).Pool(1) as pool:
        result, launches, pid = pool.apply(call_and_count, (functions.decorated, X))
    np.testing.assert_array_equal(result, X * X + 1)
    assert (launches, pid != os.getpid()) == (1, True)


def test_joblib_runs_a_decorated_function_of_a_script(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import joblib, lazyjit, numpy as np\n"
        "@lazyjit.trace\n"
        "def f(x): return (x * x + 1).sum()\n"
        "def job(x): return float(f(x)), lazyjit.metrics.counter_value('KernelLaunch') > 0\n"
        # So large an array reaches the workers as a memory map.
        "print(joblib.Parallel(2)(joblib.delayed(job)(np.full(10**6, v)) for v in (1., 2.)))\n"
    )
    printed = subprocess.check_output([sys.executable, script], text=True)
    assert printed == "[(2000000.0, True), (5000000.0, True)]\n"


def test_joblib_workers_share_the_cores_between_them():
    counts = joblib.Parallel(2)(joblib.delayed(thread_count)() for _ in range(2))
    assert max(counts) <= max(1, joblib.cpu_count() // 2)


def test_threadpoolctl_limits_the_threads_for_its_block_even_on_a_first_call():
    script = (
        "import lazyjit, threadpoolctl\n"
        "with threadpoolctl.threadpool_limits(5):\n"
        "    from lazyjit.backends import threads\n"
        "    print(threads.count())\n"
        "print(threads.count())\n"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["5", str(thread_count())]

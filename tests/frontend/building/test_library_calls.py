"""Library steps: shared among threads, and order statistics by selecting one rank at a time."""

from concurrent import futures
from functools import partial

import numpy as np
import pytest

import lazyjit
from lazyjit.frontend.building import library_calls
from lazyjit.frontend.operations import ordering
from lazyjit.frontend.routing import rowwise
from tests.frontend.harness import LAYOUTS, check, fallbacks

pytestmark = pytest.mark.usefixtures("on_numpy")


def samples(dtype, layout, shape=(3, 4, 41)):
    array = np.random.default_rng(0).uniform(0, 50, shape).astype(dtype)
    if array.dtype.kind == "f":
        array[0, 0, 3], array[1, 1, :30], array[1, 2, 5] = np.nan, np.inf, -np.inf
    return LAYOUTS[layout](array)


@pytest.mark.parametrize(
    "source",
    [
        "np.sort(x), np.sort(x, 0), np.argsort(x, 1, 'stable'), np.partition(x, 3)[..., 3] * 1",
        "np.fft.fft2(x[2:]), np.fft.rfft(x[2], 64, 0), np.fft.irfftn(x[2:], (2, 3, 8), (0, 1, 2))",
        "np.median(x, 2), np.median(x, (0, 2)), np.percentile(x, [10, 50], 2)",
    ],
)
@pytest.mark.parametrize("layout", ["C", "reversed"])
def test_threads_that_share_a_step_give_numpys_bits(monkeypatch, source, layout):
    pools = []
    pool = futures.ThreadPoolExecutor
    monkeypatch.setattr(futures, "ThreadPoolExecutor", lambda n: pools.append(n) or pool(n))
    monkeypatch.setattr(library_calls, "FEWEST_PER_THREAD", 1)
    with lazyjit.options(threads=3):
        check(source, {"x": partial(samples, "f8", layout)}, exact="fft" not in source)
    assert max(pools) == 2


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "u1"])
@pytest.mark.parametrize("shortest", [1, 512])
def test_order_statistics_have_numpys_bits(monkeypatch, dtype, shortest):
    monkeypatch.setattr(ordering, "SHORTEST_SELECTED", shortest)
    monkeypatch.setattr(ordering, "FEWEST_RANKED", 1)
    for operand in ("x, {}axis=2", "x[2], {}", "x[..., 1:], {}axis=(1, 2)", "x[1], {}axis=0"):
        calls = [f"np.median({operand.format('')})"]
        for q in (
            "0",
            "100",
            "2.5",
            "[99, 0, 50]",
            "[0, 2.5, 5]",
            "[[25], [75]]",
            "range(1, 99, 7)",
        ):
            calls.append(f"np.percentile({operand.format(q + ', ')})")
        calls += [f"np.quantile({operand.format(q)})" for q in ("0.3, ", "1, ")]
        counters, _ = check(", ".join(calls), {"x": partial(samples, dtype, "C")}, exact=True)
        assert fallbacks(counters) == []


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1"])
@pytest.mark.parametrize("name", ["sum", "mean", "var", "std"])
def test_later_groups_of_wide_rows_read_only_their_own(monkeypatch, name, dtype):
    counts, of_rows = [], rowwise._of_rows
    monkeypatch.setattr(
        rowwise, "_of_rows", lambda *a, name: counts.append(len(a[0])) or of_rows(*a, name)
    )
    source = ", ".join(f"x[np.arange(20) % 6 == {k}].{name}(axis=0)" for k in range(7))
    counters, _ = check(source, {"x": lambda: np.arange(1280).reshape(20, 64).astype(dtype)})
    assert (counters["Sync"], counts.count(20)) == (1, 3)

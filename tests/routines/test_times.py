"""Datetimes and timedeltas, as integers."""

import warnings

import numpy as np
import pytest

import lazyjit
from tests.routines.programs import compare, function_of
from tests.warnings.hearing import heard

NAT = np.iinfo(np.int64).min
COUNT = 60


def times(rng):
    def drawn(dtype, reach, shape=COUNT, gaps=0.1):
        ticks = rng.integers(-reach, reach, shape)
        ticks[rng.random(shape) < gaps] = NAT
        return ticks.view(dtype).copy()

    return {
        "t": drawn("M8[s]", 10**10), "u": drawn("M8[ms]", 10**13), "day": drawn("M8[D]", 10**6),
        "d": drawn("m8[s]", 10**6), "e": drawn("m8[h]", 3), "full": drawn("M8[s]", 9**9, gaps=0),
        "table": np.asfortranarray(drawn("M8[m]", 10**7, (5, 7))), "n": int(rng.integers(1, 9)),
        "start": np.datetime64(int(rng.integers(10**4)), "D"), "k": rng.integers(-99, 99, COUNT),
        "x": rng.normal(size=COUNT), "huge": drawn("m8[s]", 2**63 - 1),
        "swapped": drawn("M8[s]", 10**10).astype(">M8[s]"),
    }  # fmt: skip


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    "source",
    [
        "t - u, t + d, e + day, t - e, d - e, -d, abs(d), t - start, start - day, t + k",
        "t < u, t <= t, t > start, u >= day, t == t, t != t, np.isnat(d), np.isfinite(t)",
        "d * 3, k * d, d * x, d / 2.5, d / n, d // 7, (t - full) / np.timedelta64(n, 'D')",
        "d // e, d % e, d / e, (u - np.datetime64('2020-03-01T06')) // np.timedelta64(15, 'm')",
        "np.maximum(t, u), np.minimum(t, u), np.fmax(t, u), np.fmin(t, u), t.clip(day, start)",
        "t.max(), full.max(), full.min(), np.ptp(full), table.max(0), t.argmax(), t.argmin()",
        "np.sort(t), np.searchsorted(np.sort(t), u), np.diff(t), np.diff(table, axis=0), e.sum()",
        "np.where(x > 0, t, day), np.where(x > 0, d, np.timedelta64('NaT')), np.stack([t, u], 1)",
        "t[1:] - t[:-1], t[3], t[k % 7], table.T, t.reshape(6, -1), t.copy(), np.roll(t, 2, 0)",
        "t.astype('i8'), d.astype(float), k.astype('m8[D]'), k.view('M8[h]'), t.view('i8')",
        "len(t) + t.ndim + (t - u).shape[0] + x, (t - u).dtype, np.asarray(t), swapped - t",
        "x[t > start].sum() > 0, t[x > 0].min(), (t[x > 0] - start).max(), start + n",
        "y = t + d; part = y[2:9]; part += e[2:9]; y[x > 1] = start; y, part",
        "y = t + d; ticks = y[1:].view('i8'); ticks[0] = 7; y.copy()",
        "t += d; u[::2] = day[::2]; d[0] = np.timedelta64('NaT'); d *= 2; t",
    ],
)
def test_an_operation_has_numpys_results_and_replays(backend, source):
    with lazyjit.options(backend=backend), warnings.catch_warnings(action="ignore"):
        compare(source, times)


@pytest.mark.parametrize("source", ["Y", "3M", "W", "D", "6h", "s", "ns"])
def test_every_unit_converts_to_every_other(source):
    def make(rng):
        edges = np.arange(-3, 4) + np.array([[0], [59], [11016], [-719_469], [47_541]])
        ticks = [*edges.ravel(), *rng.integers(-(10**6), 10**6, 300) * 997, NAT]
        return {"t": np.array(ticks).view(f"M8[{source}]")}

    units = ["Y", "2Y", "M", "W", "D", "7h", "m", "ms"]
    with lazyjit.options(backend="numpy"):
        compare(", ".join(f"t.astype('M8[{unit}]')" for unit in units), make, calls=2)


@pytest.mark.parametrize(
    "source",
    [
        "huge + huge, huge * 3, huge.astype('m8[ns]')",
        "np.unique(t), np.argsort(full), d.mean(), np.cumsum(d), np.isin(t, t[:9]), d / k",
        "y = t + d; text = str(y[0]); y += d; y, text, y.tolist(), [a for a in y[:2]]",
        "y = t + d; part = y[1:]; np.datetime_as_string(y); part[0] = start; y",
        "t + t",
        "d + e.astype('m8[Y]')",
        "t[1:] - u",
        "day += d; day",
        "np.add(t, d, out=t), np.max(table, 0, table[0]), t.astype(object).tolist(), t * 1",
    ],
)
def test_anything_else_is_numpys(source):
    with lazyjit.options(backend="numpy"), warnings.catch_warnings(action="ignore"):
        compare(source, times, steps=False)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("source", ["d // e", "d % e", "d / e", "d / 0.0", "d * np.inf"])
def test_warnings_are_numpys(backend, source):
    plain = function_of(source, "de")
    traced = lazyjit.trace(plain, backend=backend)
    for pair in ([5, 2], [5, 2], [5, 0], [NAT, 1], [NAT, 0], [0, 0]):
        d, e = np.array(pair).view("m8[s]").reshape(2, 1)
        assert heard(traced, d, e)[1] == heard(plain, d, e)[1]


def test_a_replay_sees_another_unit():
    traced = lazyjit.trace(function_of("(t - t[0]) / np.timedelta64(1, 's')", "t"))
    for unit, seconds in [("s", 1), ("s", 1), ("m", 60), ("s", 1)]:
        assert traced(np.arange(3).astype(f"M8[{unit}]"))[1] == seconds


def test_the_present_is_no_constant():
    traced = lazyjit.trace(function_of("np.datetime64('now') - t", "t"))
    for _ in range(3):
        traced(np.zeros(3, "M8[s]"))
    assert traced.cache_info().hits == 0


def test_views_of_computed_times_share_their_memory():
    source = "y = t + 1; z = t + 2; y, y[1:], z, z[1:].view('i8')"
    traced = lazyjit.trace(function_of(source, "t"))
    for _ in range(3):
        y, part, z, ticks = traced(np.zeros(3, "M8[s]"))
        assert np.shares_memory(y, part) and np.shares_memory(z, ticks)

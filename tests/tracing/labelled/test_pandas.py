import gc
import subprocess
import sys
import warnings
import weakref
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest

import lazyjit
from lazyjit.tracing.labelled import routing
from tests.tracing.helpers import N, untraceable
from tests.tracing.labelled.sameness import assert_same, compare_calls


def table(rng, rows=12):
    index = pd.date_range(f"20{rng.integers(10, 30)}", periods=rows, freq="h", name="when")
    frame = pd.DataFrame({name: rng.integers(-8, 9, rows) / 4 for name in "abc"}, index)
    frame.iloc[rng.integers(rows), 0] = np.nan
    frame.iloc[0, 1:] = 0, -1
    frame["n"], frame["kind"] = rng.integers(1, 5, rows), rng.choice(["p", "q"], rows)
    frame.attrs = {"source": "test"}
    return frame, float(rng.integers(1, 4))


def arithmetic(df, k):
    return (df.a * k - df["b"]) / (1 + df.n) ** 2, df.a // df.b, 2 % df.b, -df.a, df.a * df.a


def ufuncs_warn_and_operators_do_not(df, k):
    return np.log(df.b), np.sqrt(df.c), df.a / df.b, np.divide(df.c, df.b), np.hypot(df.a, k)


def choices(df, k):
    limited = df.a.where(df.b > 0).mask(df.c.between(0, k), -k).fillna(df.c).clip(k, -k)
    return limited, df.a.clip(lower=df.b), df.a.replace([np.nan, 0], k), df.n.isin([1, 3])


def reductions(df, k):
    a = df.a * k
    totals = a.sum(), a.sum(min_count=12), a.mean(skipna=False), a.count(), (a > 0).any()
    return (
        *totals,
        a.std(),
        a.var(ddof=0),
        np.std(a),
        a.min(),
        df.n.mean(),
        (a - a.mean()) / a.max(),
    )


def whole_frames(df, k):
    numbers = df[["a", "b", "c"]]
    scores = (numbers - numbers.mean()) / numbers.std()
    return scores, scores.abs().max(axis=1), numbers.div(df.n, axis=0), df[["a", "n"]].sum()


def series_in_time(df, k):
    change = df.c.pct_change()
    return change, df.a.diff(2), df.a.shift(-1), df.a.cumsum(), (df.a * k).cummax()


def windows_and_ranks(df, k):
    scaled = df.a * k
    smooth = scaled.rolling(3, min_periods=1).mean() - scaled.ewm(span=4).std()
    return smooth, scaled.rank(), scaled.ffill(), scaled - scaled.median(), scaled.quantile(0.25)


def positions_and_weights(df, k):
    growth = (1 + df.c * k).cumprod()
    daily = df.b * np.sin(2 * np.pi * df.index.hour / 24)
    mixed = df[["b", "c"]] * [k, 2], df[["b", "c"]] @ np.array([k, 1.0])
    return growth.iloc[2::3] / growth.iloc[-1], daily, *mixed, df.a.add(df.b, fill_value=0)


def masked_reductions(df, k):
    return (df.a * k)[df.b > 0].sum(), df.loc[df.c < 0, "b"].max(), df[df.n > 0].c.mean()


def assigns_to_its_argument(df, k):
    df["d"] = df.a * k
    df["d"] += df.b
    df["a"], df["flag"] = np.where(df.d > 0, df.c, k), True
    return df, df.a + df.d


def assigns_to_a_copy(df, k):
    out = df.copy()
    for name in out.columns:
        if name != "kind":
            out[name] = out[name] * k
    out.loc[out.a > 0, "b"] = -k
    out.loc[out.c < 0, "c"] *= 2
    return out.drop(columns="n").rename(columns={"a": "first"})


def chains_methods(df, k):
    def total(frame, scale):
        return frame.assign(total=lambda d: (d.x + d.c) * scale)

    return df.assign(x=df.a + df.b).pipe(total, k)


def keeps_earlier_values(df, k):
    before, whole = df["a"], df.assign(z=1.0)
    df["a"] = df.b * k
    doubled = df.c * 2
    alias, renamed = doubled, doubled.rename("old")
    doubled[doubled < 0] = 0.0
    doubled += 1
    return before, whole, alias, renamed, alias is doubled


def builds_from_arrays(df, k):
    x = df.b.to_numpy() * k
    series = pd.Series(x, index=df.index, name="x")
    frame = pd.DataFrame({"x": x, "twice": series * 2, "one": 1.0})
    x[0] = 99
    matrix = pd.DataFrame(np.column_stack([x, df.c]), columns=["p", "q"])
    named = pd.DataFrame.from_dict(OrderedDict(x=series, y=df.c))
    return series, frame, matrix, named, pd.concat([series, df.a], axis=1), x


def asks_what_it_is(df, k):
    s = df.a * k
    kinds = isinstance(s, pd.Series), isinstance(s, pd.DataFrame | np.ndarray), type(s)
    return *kinds, len(s), s.shape, s.name, "a" in df, hasattr(df, "z"), list(df), s + 1


def reads_strings_and_times(df, k):
    daytime = (df.index.hour.values > 5) & (df.kind == "p")
    centred = df.a - df.groupby("kind")["a"].transform("mean")
    return centred.where(daytime, k), df.kind.map({"p": 1.0, "q": 2.0}) * df.b.iloc[0]


FUSED = [
    arithmetic, ufuncs_warn_and_operators_do_not, choices, reductions, whole_frames,
    series_in_time, windows_and_ranks, masked_reductions, assigns_to_its_argument,
    assigns_to_a_copy, chains_methods, keeps_earlier_values, builds_from_arrays, asks_what_it_is,
    reads_strings_and_times, positions_and_weights,
]  # fmt: skip

# A mean of no values is Python's NaN, and `clip` between NaNs gives the object itself.
TESTS_FOR_NAN = {choices: 1, reductions: 1, masked_reductions: 1}


@pytest.mark.parametrize("program", FUSED)
def test_it_replays_as_one_graph_with_the_librarys_results(program):
    traced = lazyjit.trace(program, backend="numpy")
    compare_calls(program, traced, table)
    report = traced.explain(*table(np.random.default_rng(0)))
    assert (report.mode, report.fallbacks) == ("replayed", [])
    assert len({sync.site.line for sync in report.syncs}) == TESTS_FOR_NAN.get(program, 0)
    assert traced.cache_info().misses == 1


@pytest.mark.parametrize("program", [reductions, assigns_to_a_copy, windows_and_ranks])
def test_kernels_give_the_librarys_results(program):
    compare_calls(program, lazyjit.trace(program), table)
    assert lazyjit.metrics.counter_value("KernelLaunch") > 0


def aligns(df, k):
    return df.a * k + (df.b * 2).iloc[::-1].iloc[1:]


def promotes_by_the_data(df, k):
    return (df.n * 2).where(df.b > 9), (df.n + 1).where(df.b < 9), df.n // (df.n - 1)


def changes_a_result_in_foreign_code(df, k):
    result = df.a * k
    column, attrs = df.b, result.attrs
    result.fillna(7, inplace=True)
    df.iloc[0, 1] = 5.0
    attrs["later"] = True
    df.index.name = "renamed"
    return result + 1, result, column * 2, df.b * 2


def groups_before_assigning(df, k):
    out = df.copy()
    groups = out.groupby("kind")
    out["z"] = out.a * k
    return groups["z"].transform("sum")


def raises_after_assigning(df, k):
    df["z"] = df.a * k
    return df["missing"]


def writes_to_a_column_by_position(df, k):
    column = df["a"]
    column.iloc[0] = k
    return column, column * 2


def iterates(df, k):
    return next(iter(df[["b", "a"]] * k)), [*(df.n * 2)][:3], f"{(df.n * 2).iloc[0]}"


@pytest.mark.parametrize(
    "program",
    [
        *(aligns, promotes_by_the_data, changes_a_result_in_foreign_code),
        *(groups_before_assigning, raises_after_assigning, iterates),
        writes_to_a_column_by_position,
    ],
)
def test_what_is_left_to_the_library_is_right(program):
    traced = lazyjit.trace(program, backend="numpy")
    compare_calls(program, traced, lambda rng: table(rng, 4 * N), calls=2)
    assert lazyjit.metrics.counter_value("Sync") > 0


def test_the_librarys_own_work_on_the_way_to_the_result_replays():
    def summary(df, k):
        cost = (df.a * k).dropna()
        means = cost.groupby(df.kind).agg(["mean", "max"]) / k
        return means.sort_values("max"), cost.resample("D").sum(), cost.idxmax(), pd.cut(cost, 3)

    traced = lazyjit.trace(summary, backend="numpy")
    compare_calls(summary, traced, table)
    assert traced.cache_info()[:2] == (2, 1)


def test_an_error_of_the_library_comes_before_a_later_write():
    def program(first, second, calls):
        result = (first * 2).reindex(second.index)
        calls += 1
        return result

    traced, calls = lazyjit.trace(program, backend="numpy"), np.zeros(N)
    unique = pd.Series(np.ones(N), np.arange(N) % N)
    traced(unique, unique, calls)
    with pytest.raises(ValueError, match="duplicate"):
        traced(unique.set_axis(np.arange(N) // 2), unique, calls)
    assert calls[0] == 1


@pytest.mark.parametrize("step", [1, 2])
def test_masked_rows_have_the_frequency_that_pandas_gives_them(step):
    def rows(df, mask):
        doubled = df[["a", "b"]] * 2
        return doubled[mask] + 1, doubled.a[mask] + 1, doubled.loc[mask, "b"] + 1

    df, mask = table(np.random.default_rng(0), N)[0], np.arange(N) % step == 0
    assert_same(lazyjit.trace(rows, backend="numpy")(df, mask), rows(df, mask))


def test_a_replay_notices_each_change_of_labels():
    def add(first, second):
        return first + second * 2

    traced, base = (
        lazyjit.trace(add, backend="numpy"),
        pd.Series([1.0, 2, 3], list("xyz"), name="a"),
    )
    marked = base.copy()
    marked.attrs["units"] = "m"
    others = [base, base[::-1], base.rename("b"), base.rename_axis("key"), base.astype("f4")]
    others += [
        base.astype("Float64"),
        base.astype(object),
        marked,
        base.set_flags(allows_duplicate_labels=False),
    ]
    for other in others:
        traced.cache_clear()
        traced(base, base.copy())
        assert_same(
            (traced(base, other), traced(other, base)), (add(base, other), add(other, base))
        )


def test_one_replay_serves_every_column_and_every_window_of_a_frame():
    def score(column, start):
        part = column.iloc[start : start + 5]
        return (column - part.mean()) / column.std()

    traced, frame = lazyjit.trace(score, backend="numpy"), table(np.random.default_rng(0))[0]
    for start, name in enumerate("abc"):
        assert_same(traced(frame[name], start), score(frame[name], start))
    assert traced.cache_info().misses == 1


def test_a_branch_on_a_reduction_replays_each_way():
    def program(df, k):
        scaled = df.b * k
        return scaled.abs() if (scaled < -3).any() else (scaled + df.c).rename("mild")

    traced = lazyjit.trace(program, backend="numpy")
    compare_calls(program, traced, lambda rng: table(rng, N), calls=6)
    assert traced.cache_info().hits >= 3


def test_no_stand_in_reaches_an_attribute_a_closure_or_foreign_code(capsys):
    class Model:
        def fit(self, df, k):
            self.scaled, self.parts = df.a * k, {"method": (df.b + 1).abs, "loc": (df * 1).loc}
            rest = df.c - 1
            print(rest.name, rest)
            untraceable()
            return lambda: rest

    def observe(fit):
        model, (df, k) = Model(), table(np.random.default_rng(0), N)
        closure = fit(model, df.drop(columns="kind"), k)
        found = model.scaled, model.parts["method"](), model.parts["loc"][:, "a"], closure()
        return *found, capsys.readouterr().out

    assert_same(observe(lazyjit.trace(Model.fit, backend="numpy")), observe(Model.fit))


def test_a_warning_can_be_an_error():
    traced = lazyjit.trace(lambda s: np.log(s - 1) / 0, backend="numpy")
    with warnings.catch_warnings(action="error"):
        assert_same(traced(pd.Series([3.0])), pd.Series([np.inf]))
        with pytest.raises(RuntimeWarning, match="invalid value encountered in log"):
            traced(pd.Series([0.0]))


def test_nothing_keeps_the_users_frame_or_its_values():
    traced = lazyjit.trace(assigns_to_a_copy, backend="numpy")
    gc.disable()
    try:
        for seed in range(2):
            df, k = table(np.random.default_rng(seed))
            result = traced(df, k)
            held = [weakref.ref(x) for x in (df, df.index, result, result.b.values.base)]
            del df, result
            assert [reference() for reference in held] == [None] * 4
    finally:
        gc.enable()


def test_a_release_without_copy_on_write_is_left_to_the_library():
    assert routing.is_known_release("pandas", "3.0.0rc1")
    assert not routing.is_known_release("pandas", "2.3.1")
    script = """if 1:
        import numpy as np, pandas as pd, lazyjit, sys
        pd.__version__ = "2.3.1"
        assert lazyjit.trace(abs)(pd.Series([-1.0])).tolist() == [1.0]
        assert not lazyjit.metrics.counter_value("Sync") and "xarray" not in sys.modules
        assert "lazyjit.tracing.labelled.routing" in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_series_makes_nothing_import_another_library():
    script = """if 1:
        import pandas as pd, xarray, lazyjit, sys
        before = set(sys.modules)
        assert lazyjit.trace(abs, backend="numpy")(pd.Series([-1.0])).tolist() == [1.0]
        assert lazyjit.metrics.counter_value("Sync") == 1
        assert not {"dask", "scipy"} & (set(sys.modules) - before)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_values_give_pythons_nan_and_no_bounds_the_object_itself():
    def summary(values, low):
        doubled = values * 2
        return doubled.mean(), doubled[doubled > 9].max(), doubled.clip(low, np.nan) is doubled

    traced = lazyjit.trace(summary, backend="numpy")
    for value, low in ((5.0, 0.0), (5.0, np.nan), (1.0, 0.0), (np.nan, 0.0), (5.0, 0.0)):
        values = pd.Series([value, value])
        assert_same(traced(values, low), summary(values, low))
    assert traced.cache_info().hits


def test_a_call_of_the_library_raises_although_its_result_is_not_used():
    @lazyjit.trace(backend="numpy")
    def validated(df):
        df.pivot(index="row", columns="column", values="value")
        return df.value * 2 + 1

    frames = [pd.DataFrame({"row": [0, row], "column": 0, "value": 1.0}) for row in (1, 1, 0)]
    assert [list(validated(df)) for df in frames[:2]] == [[3, 3]] * 2
    assert validated.cache_info().hits == 1
    with pytest.raises(ValueError, match="duplicate"):
        validated(frames[2])


def test_a_middling_call_that_cannot_replay_is_left_to_the_library():
    def spread(df, k):
        scores = np.exp(df.b * k) / df.n.sum()
        return scores, df.groupby("kind").b.apply(lambda values: values.max())

    traced = lazyjit.trace(spread, backend="numpy")
    compare_calls(spread, traced, lambda rng: table(rng, 40_009))
    assert (traced.cache_info().misses, lazyjit.metrics.counter_value("Sync")) == (1, 0)


def test_a_replay_notices_that_the_library_gives_another_class():
    def looked_up(df):
        doubled = df.value * 2 + 1
        found = df.set_index("key").value.loc[1]
        is_high = doubled.values.sum() > 20
        return (found.sum() if isinstance(found, pd.Series) else -found), doubled, bool(is_high)

    traced = lazyjit.trace(looked_up, backend="numpy")
    for last, top in [(1, 3.0), (1, 30.0), (2, 30.0), (2, 3.0), (1, 3.0), (1, 30.0)]:
        df = pd.DataFrame({"key": [0, 1, last], "value": [1, 2, top]})
        assert_same(traced(df), looked_up(df))
    assert traced.cache_info().hits

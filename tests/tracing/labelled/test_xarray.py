import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lazyjit
from tests.tracing.helpers import N, untraceable
from tests.tracing.labelled.sameness import assert_same, compare_calls


def weather(rng, times=4):
    def field(*shape):
        values = rng.integers(-8, 9, shape) / 4
        values.flat[0], values.flat[-1] = 0, -1
        return values

    t = field(times, 3, 2)
    t[:, 1, 1] = t[rng.integers(times), 0, 1] = np.nan
    variables = {
        "t": (("time", "lat", "lon"), t, {"units": "K", "height": 2}),
        "u": (("lon", "time", "lat"), field(2, times, 3), {"units": "m/s", "height": 2}),
        "land": (("lat", "lon"), field(3, 2)),
    }
    coords = {
        "time": pd.date_range(f"20{rng.integers(10, 30)}", periods=times, freq="h"),
        "lat": ("lat", np.array([-30.0, 0, 30]) + rng.integers(9), {"units": "degrees"}),
        "run": int(rng.integers(9)),
    }
    return xr.Dataset(variables, coords, {"title": "test"}), float(rng.integers(1, 4))


def broadcasts_by_name(ds, k):
    return ds.t * k - ds["u"], ds.u + ds.t, np.cos(np.deg2rad(ds.lat)) * ds.land, -ds.t.T


def ufuncs_warn_and_operators_do_not(ds, k):
    return np.log(ds.land), ds.u / ds.land, np.hypot(ds.u, ds.t), np.float64(k) / ds.u


def choices(ds, k):
    masked = ds.t.where(ds.land > 0).fillna(ds.u).clip(-k, k)
    return masked, xr.where(ds.t.isnull(), k, ds.u), ds.where(ds.land < 0, 0), xr.ones_like(ds.u)


def reductions(ds, k):
    t = ds.t * k
    along = t.mean("time"), t.std(("lat", "lon"), ddof=1), t.max("time"), t.count("lat")
    return *along, t.sum("time", min_count=4), t.var(), t.mean(skipna=False), t.cumsum("time")


def whole_datasets(ds, k):
    fields = ds[["t", "u"]]
    return (fields - fields.mean("time")) / fields.std("time") * k, ds.max("lon", keep_attrs=False)


def selects(ds, k):
    change = ds.t.isel(time=-1) - ds.t.isel(time=0)
    steps = (ds.u * k).diff("time").isel(lon=0, lat=slice(1, None)).roll(lat=1)
    return steps, change * k, ds.u[0] + 1, ds.t.diff("time") * 2, ds.time.dt.hour * ds.u


def assigns_to_its_argument(ds, k):
    ds["speed"] = abs(ds.u) * k
    ds["speed"].attrs["units"] = "knots"
    ds["t"] += ds.speed
    return ds.speed * 2, ds.assign(cold=ds.t < 0)


def names_its_result(ds, k):
    out = (ds.t - 273 * k).rename("celsius")
    out.attrs["units"] = "C"
    out.attrs.update(source=ds.t.attrs["units"])
    other = ds.u * 2
    other.name, other.attrs = "twice", ds.t.attrs
    return out, other, xr.Dataset({"a": out, "b": other}, attrs={"k": 1})


def builds_from_arrays(ds, k):
    values = ds.t.values * k
    same = xr.DataArray(values, coords=ds.t.coords, dims=ds.t.dims)
    rows = xr.DataArray(values[0], {"lat": ds.lat.values + 1}, ("lat", "lon"), "rows")
    values[0, 0] = 5
    return same - ds.u, same, rows * 2, isinstance(same, xr.DataArray), same.sizes["lat"]


FUSED = [
    broadcasts_by_name, ufuncs_warn_and_operators_do_not, choices, reductions, whole_datasets,
    selects, assigns_to_its_argument, names_its_result, builds_from_arrays,
]  # fmt: skip


@pytest.mark.parametrize("program", FUSED)
def test_it_replays_as_one_graph_with_the_librarys_results(program):
    traced = lazyjit.trace(program, backend="numpy")
    compare_calls(program, traced, weather)
    report = traced.explain(*weather(np.random.default_rng(0)))
    assert (report.mode, report.syncs, report.fallbacks) == ("replayed", [], [])
    assert traced.cache_info().misses == 1


def test_kernels_give_a_weighted_mean_and_a_missing_weight_still_raises():
    def mean(ds, k):
        return (ds.t * k).weighted(np.cos(np.deg2rad(ds.lat)) * ds.land).mean(("lat", "lon"))

    traced = lazyjit.trace(mean)
    compare_calls(mean, traced, weather)
    assert traced.cache_info().hits == 2
    ds, k = weather(np.random.default_rng(0))
    ds.land[0, 0] = np.nan
    with pytest.raises(ValueError, match="missing values"):
        traced(ds, k)


def aligns(ds, k):
    return ds.t * k + (ds.u * 2).isel(lat=[2, 0])


def shares_a_variable(ds, k):
    out = xr.Dataset({"a": ds.t * k})
    first, second = out.a, out["a"]
    first.attrs["note"] = "both see this"
    out["a"].encoding["zlib"] = True
    flipped = out["a"].T
    untraceable()
    return out, second, flipped


def changes_its_arguments_attributes(ds, k):
    before = ds.t * k
    ds.t.attrs["units"] = "C"
    return before, ds.t * k


@pytest.mark.parametrize("program", [aligns, shares_a_variable, changes_its_arguments_attributes])
def test_what_is_left_to_the_library_is_right(program):
    traced = lazyjit.trace(program, backend="numpy")
    compare_calls(program, traced, lambda rng: weather(rng, 4 * N // 6), calls=2)
    assert lazyjit.metrics.counter_value("Sync") > 0


def test_a_replay_notices_each_change_of_labels_and_options():
    def add(first, second):
        return first + second * 2

    traced = lazyjit.trace(add, backend="numpy")
    coords = {"x": [0, 1], "run": 1}
    base = xr.DataArray(np.arange(4.0).reshape(2, 2), coords, ("x", "y"), "a", {"units": "m"})
    others = [
        base.T,
        base[::-1],
        base.rename("b"),
        base.rename(y="z"),
        base.assign_attrs(units="s"),
    ]
    others += [base.assign_coords(run=2), base.assign_coords(x=[1, 2]), base.drop_vars("x")]
    for other in others:
        traced.cache_clear()
        traced(base, base.copy())
        assert_same(
            (traced(base, other), traced(other, base)), (add(base, other), add(other, base))
        )
    traced(base, base)
    with xr.set_options(keep_attrs=False):
        assert_same(traced(base, base), add(base, base))


def test_chunked_arrays_stay_chunked_and_uncomputed():
    def refuse(*args, **kwargs):
        raise AssertionError("something was computed")

    ds, k = weather(np.random.default_rng(0))
    traced = lazyjit.trace(broadcasts_by_name, backend="numpy")
    traced(ds, k)
    with dask.config.set(scheduler=refuse):
        got = traced(ds.chunk(time=2), k)
    assert got[0].chunks == ((2, 2), (3,), (2,))
    assert_same(got[0].compute(), broadcasts_by_name(ds, k)[0])


def reduces(ds, k):
    scaled = ds * k
    mean, total = ds.mean("lon"), scaled.sum("lon")
    ds["twice"] = ds.t * 2
    return mean, scaled, total, mean.copy(), ds.max("lon")


def edits_shared_attributes(ds, k):
    mean = ds.mean("lon")
    mean.attrs["title"] = "mean"
    return mean, ds.attrs["title"]


def negates(ds, k):
    return -ds, abs(ds), ds.round()


def takes_variables_after_an_edit(ds, k):
    ds["scaled"] = ds.t * k
    return ds[["t", "scaled"]], ds.t


def takes_a_variable_after_new_attributes(ds, k):
    ds.attrs = {"note": "new"}
    return ds.t, ds.t * k


def marks_a_variable_of_a_reduction(ds, k):
    mean = ds.mean("lon")
    mean["t"].attrs.update(scale=2)
    return (mean,)


def copies_or_shares_coordinates(ds, k):
    total, deep = ds.t + ds.u, ds.t.copy()
    total += ds.t
    return total, total * k, ds.t * k, (ds * k).mean("lon"), deep.run, (deep + deep).run


def returns_a_dataset_and_its_variable(ds, k):
    scaled = ds * k
    return scaled, scaled.t


@pytest.mark.parametrize(
    "program",
    [
        *(reduces, edits_shared_attributes, negates, takes_variables_after_an_edit),
        *(returns_a_dataset_and_its_variable, takes_a_variable_after_new_attributes),
        *(marks_a_variable_of_a_reduction, copies_or_shares_coordinates),
    ],
)
def test_results_share_the_attributes_that_the_librarys_do(program):
    compare_calls(program, lazyjit.trace(program, backend="numpy"), weather)


def test_an_item_of_attrs_is_assigned_in_the_dict_that_others_hold():
    @lazyjit.trace(backend="numpy")
    def marked(ds):
        ds.attrs["seen"] = True
        return ds.t * 2 + 1

    for _ in range(2):
        ds, _ = weather(np.random.default_rng(0))
        held = ds.attrs
        marked(ds)
        assert held == {"title": "test", "seen": True}
    assert marked.cache_info().hits == 1


def median_before(field):
    before = field.median("time")
    field += 100
    return before * 2 if field.values[0, 0] > 100 else before * 3


def padded_before(field):
    before = field.pad(time=1)
    field += 100
    return field * 2 if field.values[0, 0] > 100 else before


@pytest.mark.parametrize("program", [median_before, padded_before])
def test_the_library_reads_values_before_a_later_write_on_every_path(program):
    traced = lazyjit.trace(program, backend="numpy")
    for sign in (1, 1, -1, -1):
        got, want = (xr.DataArray(np.full((50, 1000), sign), dims=("time", "x")) for _ in "ab")
        assert_same(traced(got), program(want))

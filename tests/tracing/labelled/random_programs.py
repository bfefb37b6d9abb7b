"""Draw random programs on labelled objects. Each line is kept if the library accepts it."""

import linecache
import random
import re
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import xarray as xr

import lazyjit
from lazyjit.tracing.state import costs
from tests.tracing.labelled.sameness import compare_calls

ROWS = 7


def _floats(rng, shape, dtype=float):
    """Quarters, so that sums are exact in any order; with zeros, and in some calls NaNs."""
    values = (rng.integers(-8, 9, shape) / 4).astype(dtype)
    values[rng.random(shape) < rng.choice([0, 0.3])] = np.nan
    return values


def pandas_inputs(rng, flavour):
    start = int(rng.integers(5))
    index = [
        pd.RangeIndex(start, start + ROWS),
        pd.date_range(f"202{start}", periods=ROWS, name="day"),
        pd.Index(rng.integers(0, 5, ROWS), name="id"),
        pd.Index([f"r{start + row}" for row in range(ROWS)]),
    ][flavour % 4]
    columns = {"a": _floats(rng, ROWS), "b": _floats(rng, ROWS), "n": rng.integers(-3, 4, ROWS)}
    columns |= {"h": _floats(rng, ROWS, "f4"), "m": rng.random(ROWS) < 0.5}
    mixed = pd.DataFrame(columns | {"k": rng.choice(["p", "q"], ROWS)}, index)
    block = pd.DataFrame(_floats(rng, (ROWS, 3)), index, list("abc"))
    parts = pd.DataFrame({name: _floats(rng, ROWS) for name in "abc"}, index, copy=False)
    series = pd.Series(_floats(rng, ROWS), index.copy(), name=["a", None, "s"][rng.integers(3)])
    if flavour % 3 == 0:
        series.attrs, block.attrs = {"units": "m"}, {"units": "s", "source": ["x"]}
    return {
        "mixed": mixed, "block": block, "parts": parts, "series": series,
        "stranger": pd.Series(_floats(rng, ROWS), index[::-1] if flavour % 4 != 2 else index),
        "weights": pd.Series(_floats(rng, 3), list("abc")),
        "vector": _floats(rng, ROWS), "number": float(rng.integers(-4, 5)) / 2,
        "count": int(rng.integers(1, 4)),
    }  # fmt: skip


def xarray_inputs(rng, flavour):
    start = int(rng.integers(5))
    coords = {
        "t": pd.date_range(f"202{start}", periods=3),
        "y": ("y", np.arange(4.0) + start, {"units": "km"} if flavour % 2 else {}),
        "area": (("y", "x"), rng.integers(1, 4, (4, 2)).astype(float)),
        "level": float(start),
    }
    if flavour % 3 == 0:
        del coords["area"], coords["level"]
    variables = {
        "a": (("t", "y", "x"), _floats(rng, (3, 4, 2)), {"units": "K", "range": np.arange(2)}),
        "b": (("x", "y"), _floats(rng, (2, 4)), {"units": "m", "note": "b"}),
        "n": (("t", "y"), rng.integers(-3, 4, (3, 4))),
        "h": (("y",), _floats(rng, 4, "f4")),
    }
    data = xr.Dataset(variables, coords, {"title": "data"})
    if flavour % 4 == 1:
        data["a"].encoding, data["y"].encoding = {"zlib": True}, {"dtype": "f4"}
    y = data["y"].copy(deep=True).drop_vars("level", errors="ignore")
    return {
        "data": data,
        "field": xr.DataArray(_floats(rng, (4, 3)), {"y": y, "level": -1.0}, ("y", "t"), "a"),
        "stranger": xr.DataArray(_floats(rng, 4), {"y": np.arange(4.0) + start + 1}, "y"),
        "vector": _floats(rng, 4), "grid": _floats(rng, (4, 2)),
        "number": float(rng.integers(-4, 5)) / 2, "count": int(rng.integers(1, 4)),
    }  # fmt: skip


# In a line, L is a labelled value, A an array-like one (a Series or a DataArray), T a table (a
# DataFrame or a Dataset), M a mask, N a number, O any operand and V a new name. (a|b) is a choice.
_OPERATOR = "(+|-|*|/|*|-|//|%|<|<=|==|!=|>)"
_UNARY = "np.(sqrt|exp|log|sin|abs|negative|floor|isnan|square|sign|log1p|tanh)"
_BINARY = "np.(add|divide|maximum|fmin|hypot|arctan2|greater|power|logical_and)"
_KEY = "('a'|'b'|'n'|'h'|'z')"
_SHARED = [
    *[f"V = L {_OPERATOR} O", f"V = O {_OPERATOR} L", f"V = T[{_KEY}]", "V = T.(a|b|n|h)"] * 3,
    f"V = {_UNARY}<L>", f"V = {_BINARY}<L, O>", f"V = {_BINARY}<O, L>", "V = (-|~|+)L",
    "V = abs<L>", "V = L ** (2|0.5|-1|count)", "V = M (&|^) M", "V = A > N", "V = A <= A",
    "V = L.where<M>", "V = L.where<M, O>", "V = L.fillna<O>", "V = L.clip<O, O>",
    "V = L.clip<(None|N), (None|N)>", "V = L.(isnull|notnull|round|copy)<>", "V = L.round<1>",
    "V = L.astype<(float|int|bool|'float32')>", "V = L.copy<deep=False>", "V = A.rename<'w'>",
    "V = L.(sum|mean|min|max|std|var|count|prod|any|all)<>", "V = np.(mean|sum|std|max)<L>",
    "V = A.(values|to_numpy<>|shape|name|ndim|size|dtype)", "V = np.asarray<A>", "V = len<A>",
    "V = np.where<M, A, N>", "V = T[['b', 'a']]", "V = T.assign<z=A, a=A>",
    f"T[{_KEY}] = A", f"T[{_KEY}] (*|+)= N", "A (+|*|/)= O", "A.name = 'renamed'",
    "L.attrs['units'] = 'J'", "L.attrs = dict<note='new'>", "V = L.attrs.get<'units'>",
    f"T[{_KEY}].attrs.update<scale=2>", "V = L.pipe<np.square>", f"V = {_KEY} in T",
    "V = [name for name in T]", "V = hasattr<L, ('a'|'index'|'values'|'dims')>", "V = L is L",
    "V = isinstance<L, [pd.Series, xr.DataArray][(0|1)]>", "V = type<L>", "V = id<L> > 0",
    "vector[:2] = N", "V = L.median<>", "V = L.clip<(None|np.nan), (np.nan|O)>",
    "V = L.where<L.isnull<>>.(mean|min|std)<>",
]  # fmt: skip
_PANDAS = [
    "V = L.(sub|div|rsub|mul|ge)<O, axis=(0|1|'index')>", "V = L.mask<M, O>", "V = L.abs<>",
    "V = T.(sum|mean|min|max|std|var|count|prod|any|all)<axis=(0|1|1|None)>",
    "V = L.(sum|mean|min|std|any)<skipna=False>", "V = L.(sum|prod)<min_count=(1|6)>",
    "V = L.(std|var)<ddof=(0|2|7)>", "V = L.(cumsum|cumprod|cummax|cummin)<skipna=(True|False)>",
    "V = L.(shift|diff|pct_change)<(1|-2|count|9)>", "V = L.shift<1, fill_value=N>",
    "V = A.between<O, O>", "V = L.isin<[1, 0.5]>", "V = L.replace<([np.inf, -np.inf]|0), N>",
    "V = L[M]", "V = L[M]", f"V = T.loc[(M|:), {_KEY}]", "A[M] = (N|A)", "V = np.clip<L, N, N>",
    f"T.loc[M, {_KEY}] = (N|A)", f"T.loc[M, {_KEY}] *= 2", f"T[{_KEY}] = (N|vector|A.values)",
    "V = pd.Series<(vector|N|A), index=L.index(|, name='q'|, dtype=float)>",
    "V = pd.Series<vector>", "V = L.(rank|ffill|interpolate)<>",
    "V = L.ewm<span=3>.(mean|std)<>", "V = A.(sem|skew)<>", "V = mixed.k.map<dict<p=1.0, q=2.0>>",
    "V = pd.DataFrame<dict<a=A, b=(A|vector|N)>>", "V = pd.concat<[A, A], axis=1>",
    "V = pd.DataFrame<T.to_numpy<> * 2, index=T.index, columns=T.columns>", "V = A.to_frame<>",
    "V = T.(values|shape|columns|index)", "V = T.drop<columns=('k'|['m', 'k']|'a')>",
    "V = T.rename<columns=dict<a='z'>>", "V = T.assign<z=lambda d: d.a * 2>", "V = vector[M]",
    "V = mixed.(m|k)", "V = mixed.k == 'p'", "V = L.rolling<2>.(mean|sum)<>", "V = L.dropna<>",
    "V = T.groupby<mixed.k>['a'].transform<'mean'>", "V = L.iloc[(1:|0|count)]", "T *= 2",
    "L.iloc[0] = 1", "V = L.iloc[(-1|:-2|::2)]", "V = A.(add|rdiv)<A, fill_value=N>",
    "V = pd.(isna|notna)<L>", "V = A.apply<np.(log|abs)>", "V = T (*|-) [1, 0.5, count]",
    "V = T @ (weights|vector[:3])", "V = pd.DataFrame.from_dict<dict<a=A, b=vector>>",
    "V = (A|2) * np.sin<L.index>", "V = L.index.day + A", "T['z'] = L.index.day / 2",
    "V = A.corr<A>", "V = A[A > 9].(mean|max|var|sum)<>",
    "V = A.groupby<mixed.k>.(mean|size)<>", "V = A.sort_values<>", "V = A.(idxmax|describe)<>",
    "L.fillna<0, inplace=True>", "V = A.quantile<0.5>", "V = T.fillna<T.mean<>>",
    "V = L.index.(dayofyear|values)", "V = A.to_numpy<(float|'f4'|None), copy=(True|False)>",
]  # fmt: skip
_DIM = "('t'|'y'|'x'|['y', 'x']|...)"
_XARRAY = [
    *[f"V = L.(sum|mean|min|max|std|var|count|prod|any|all)<{_DIM}>"] * 3,
    f"V = L.(sum|mean|max|std)<{_DIM}, (skipna=False|keep_attrs=False|skipna=True)>",
    f"V = L.sum<{_DIM}, min_count=(1|3)>", f"V = L.(std|var)<{_DIM}, ddof=(1|3)>",
    "V = xr.where<M, O, O>", "V = L.(y|area|level)", "V = L.coords['y']", "V = A.T",
    "V = A.transpose<'y', ...>", "V = A.(cumsum|cumprod)<('t'|'y')>", "V = A.shift<y=(1|-2)>",
    "V = xr.(zeros_like|ones_like)<L>", "V = xr.full_like<L, N>", "V = float<A>", "V = A.item<>",
    "V = xr.DataArray<A.values * 2, A.coords, A.dims(|, name='q', attrs=A.attrs)>",
    "V = xr.DataArray<grid, dims=['y', 'x'], coords=dict<y=(data.y|np.arange<4.0>)>>",
    "V = xr.Dataset<dict<a=A, b=(A|tuple<['y', vector]>)>>", "V = L.assign_attrs<units='W'>",
    "V = A.copy<data=A.values + 1>", "V = A.to_dataset<name='a'>", "V = T.drop_vars<'n'>",
    "V = L.sizes['y']", "V = A.dims", "T['z'] = 'y', vector", "A.values[...] = N",
    "V = L.isel<(t=0|t=count - 1|y=slice<1, 3>|x=[0])>", "V = A[0]", "V = A.sel<t=A.t.values[1]>",
    "V = A.weighted<abs<data.h>.fillna<1>>.(mean|sum)<'y'>", "V = A.diff<'y'>", "V = L.t.dt.month",
    "A.encoding['zlib'] = False", "A[0] = 1", "V = A.roll<y=(1|count)>",
    "V = xr.apply_ufunc<np.hypot, L, O>",
    "V = A.isel<(y=-1|y=slice<None, None, 2>|t=0, y=slice<1, 4>)>",
    "V = A.sum<axis=(0|-1)>",
    "V = A.rolling<y=2>.mean<>",
]  # fmt: skip
LIBRARIES = {"pandas": (pandas_inputs, _PANDAS), "xarray": (xarray_inputs, _XARRAY)}
_NUMBERS = ["0", "2", "-1.5", "0.1", "np.nan", "np.float64(0.5)", "np.int64(3)", "True"]
_ARRAYS, _TABLES = (pd.Series, xr.DataArray), (pd.DataFrame, xr.Dataset)
_MODULES = {"np": np, "pd": pd, "xr": xr}


def _is_mask(value):
    dtypes = value.dtypes if isinstance(value, pd.DataFrame) else [getattr(value, "dtype", None)]
    return isinstance(value, _ARRAYS + _TABLES) and all(dtype == np.bool for dtype in dtypes)


def _line(draw, template, scope):
    def named(test):
        return [name for name, value in scope.items() if test(value)]

    numbers = _NUMBERS + named(lambda x: isinstance(x, float | int | np.number)) * 2
    arrays = named(lambda x: isinstance(x, _ARRAYS))
    labelled = arrays + named(lambda x: isinstance(x, _TABLES))
    choices = {
        "A": arrays, "T": labelled[len(arrays) :], "L": labelled, "N": numbers,
        "M": named(_is_mask) + [f"({name} > 0)" for name in arrays[-2:]],
        "O": labelled + numbers[::2] + named(lambda x: type(x) is np.ndarray),
        "V": [f"v{len(scope)}"],
    }  # fmt: skip
    while (choice := re.search(r"\(([^()]*)\)", template)) is not None:
        picked = draw.choice(choice[1].split("|"))
        template = template[: choice.start()] + picked + template[choice.end() :]
    template = re.sub(r"(?<! )<(?!=)", "(", template)
    template = re.sub(r"(?<! )>(?!=)", ")", template)
    # The latest values are the likeliest, so that operations form chains.
    return re.sub(
        r"(?<![.'\w])[ATLNMOV]\b",
        lambda letter: draw.choice((names := choices[letter[0]]) + names[-2:] * 2),
        template,
    )


def draw_program(library, seed, lines=8):
    """A program's text, its function, and a function from a generator to its arguments."""
    draw, (inputs, own) = random.Random(seed), LIBRARIES[library]

    def run(body):
        scope = inputs(np.random.default_rng(0), seed)
        with warnings.catch_warnings(action="ignore"):
            exec("\n".join(body), dict(_MODULES), scope)
        return scope

    body, scope = [], run([])
    parameters = list(scope)
    while len(body) < lines:
        line = _line(draw, draw.choice(_SHARED + own), scope)
        try:
            with warnings.catch_warnings(action="ignore"):
                exec(line, dict(_MODULES), scope)
        except Exception:
            if draw.random() < 0.02:  # the error must be the library's too
                body.append(line)
                break
            scope = scope if line.startswith("v") else run(body)
        else:
            body.append(line)
    results = [name for name in scope if name not in parameters]
    if seed % 2:
        results = results[-2:]
    body.append(f"return ({''.join(f'{name}, ' for name in results)})")
    text = f"def program({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in body)
    filename, namespace = f"<{library} program {seed}>", dict(_MODULES)
    linecache.cache[filename] = len(text), None, text.splitlines(True), filename
    exec(compile(text, filename, "exec"), namespace)
    return text, namespace["program"], lambda rng: tuple(inputs(rng, seed).values())


def check_program(library, seed, backend="numpy"):
    """Compare three calls of a program with the library's, and say if any was replayed."""
    text, program, make_args = draw_program(library, seed, 3 + seed % 6)
    traced = lazyjit.trace(program, backend=backend)
    # Most count their arrays as large, or one call left to the library would leave them all to it.
    with mock.patch.object(costs, "OPERATION", 0 if seed % 5 else costs.OPERATION):
        try:
            compare_calls(program, traced, make_args, rtol=1e-4, hears_all=False)
        except AssertionError as error:
            error.add_note(f"{library} program {seed}:\n{text}")
            raise
    return traced.cache_info().hits > 0

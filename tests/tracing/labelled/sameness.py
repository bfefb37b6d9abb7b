"""Compare labelled results with the library's: labels, dtypes, attributes, sharing and warnings."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

_TOLERANCES = {np.dtype("f4"): 1e-4, np.dtype("f8"): 1e-10}


def _assert_same_values(got, want, rtol):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (got, want)
    if want.dtype in _TOLERANCES:
        rtol = max(rtol, _TOLERANCES[want.dtype])
        np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol)
    elif want.dtype == object:
        assert list(map(repr, got.flat)) == list(map(repr, want.flat))
    else:
        np.testing.assert_array_equal(got, want)


def _assert_same_index(got, want):
    pd.testing.assert_index_equal(got, want, exact=True)
    assert getattr(got, "freq", None) == getattr(want, "freq", None)


def _assert_same_variables(got, want, rtol):
    assert list(got) == list(want)
    for name, variable in want.items():
        assert type(got[name]) is type(variable)
        assert (got[name].dims, got[name].encoding) == (variable.dims, variable.encoding)
        assert repr(got[name].attrs) == repr(variable.attrs)
        _assert_same_values(got[name].values, variable.values, rtol)


def assert_same(got, want, rtol=0):
    """`rtol` is for results that are computed from single-precision ones."""
    assert type(got) is type(want), (got, want)
    if type(want) is dict:
        assert list(got) == list(want)
        assert_same(list(got.values()), list(want.values()), rtol)
    elif type(want) in (list, tuple):
        for one, other in zip(got, want, strict=True):
            assert_same(one, other, rtol)
    elif isinstance(want, pd.Series | pd.DataFrame):
        _assert_same_index(got.index, want.index)
        assert (got.attrs, got.flags) == (want.attrs, want.flags)
        if isinstance(want, pd.Series):
            assert (repr(got.name), got.dtype) == (repr(want.name), want.dtype)
            _assert_same_values(got, want, rtol)
        else:
            _assert_same_index(got.columns, want.columns)
            for place in range(want.shape[1]):
                assert_same(got.iloc[:, place], want.iloc[:, place], rtol)
    elif isinstance(want, xr.DataArray | xr.Dataset):
        assert (repr(got.attrs), got.encoding) == (repr(want.attrs), want.encoding)
        assert list(got.xindexes) == list(want.xindexes) or set(got.xindexes) == set(want.xindexes)
        for name, index in want.indexes.items():
            _assert_same_index(got.indexes[name], index)
        _assert_same_variables(got.coords.variables, want.coords.variables, rtol)
        if isinstance(want, xr.DataArray):
            assert got.name == want.name
            _assert_same_variables({0: got.variable}, {0: want.variable}, rtol)
        else:
            _assert_same_variables(got.data_vars.variables, want.data_vars.variables, rtol)
    elif isinstance(want, pd.Index):
        _assert_same_index(got, want)
    elif isinstance(want, pd.api.extensions.ExtensionArray):
        pd.testing.assert_extension_array_equal(got, want)
    elif isinstance(want, np.ndarray | np.generic | float):
        if isinstance(want, np.ndarray) and want.flags.writeable:
            assert got.flags.writeable
        _assert_same_values(got, want, rtol)
    else:
        assert got == want


def scribble(values):
    """Change each labelled value in place, which shows on any other that shares its memory."""
    with warnings.catch_warnings(action="ignore"):
        for mark, value in enumerate(values):
            if isinstance(value, pd.Series | pd.DataFrame | xr.DataArray | xr.Dataset):
                variables = value.data_vars.values() if isinstance(value, xr.Dataset) else ()
                variables = *variables, *getattr(value, "coords", {}).values()
                # xarray shares an empty dict only if somebody has looked at it.
                for attrs in filter(None, (x.attrs for x in (value, *variables))):
                    attrs["mark"] = mark
            if isinstance(value, pd.Series) and len(value) and value.dtype.kind == "f":
                value.iloc[0] = mark
            elif (
                isinstance(value, pd.DataFrame) and value.size and value.dtypes.iloc[0].kind == "f"
            ):
                value.iloc[-1, 0] = mark
            elif isinstance(value, xr.DataArray) and value.size and value.values.flags.writeable:
                value.values[(0,) * value.ndim] = mark


def observed(function, args):
    """What a call gives or raises, and the warnings that it gives."""
    with warnings.catch_warnings(record=True, action="always") as heard:
        try:
            result = function(*args)
        except Exception as error:
            result = type(error)
    # NumPy words a warning differently when both operands are scalars.
    return result, {(w.category, str(w.message).replace("scalar ", "")) for w in heard}


def compare_calls(plain, traced, make_args, *, calls=3, rtol=0, hears_all=True):
    """Call both on equal arguments, which differ from call to call."""
    for seed in range(calls):
        got_args, want_args = (make_args(np.random.default_rng(seed)) for _ in range(2))
        (got, heard), (want, due) = observed(traced, got_args), observed(plain, want_args)
        assert_same((got, got_args), (want, want_args), rtol)
        assert heard == due if hears_all and not isinstance(want, type) else heard <= due, (
            heard ^ due
        )
        if type(want) is tuple:
            scribble(got)
            scribble(want)
            assert_same((got, got_args), (want, want_args), rtol)

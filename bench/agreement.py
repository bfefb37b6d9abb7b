"""Says where a workload's result differs from NumPy's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

# Of an array's largest magnitude, by bits of precision: whole programs amplify rounding.
TOLERANCE = {16: 1e-2, 32: 1e-3, 64: 1e-9}
_TABLES = ("DataFrame", "Dataset")


def differences(got: Any, want: Any, where: str = "result") -> Iterator[str]:
    """One line for each difference of type, dtype, shape or value."""
    if type(got) is not type(want):
        yield f"{where}: {type(got).__name__}, NumPy gives {type(want).__name__}"
    elif isinstance(want, dict):
        yield from differences(list(got.items()), list(want.items()), f"{where}.items")
    elif isinstance(want, list | tuple):
        if len(got) != len(want):
            yield f"{where}: {len(got)} items, NumPy gives {len(want)}"
        for i, pair in enumerate(zip(got, want, strict=False)):
            yield from differences(*pair, f"{where}[{i}]")
    elif type(want).__module__.startswith(("pandas", "xarray")):
        yield from differences(_unlabelled(got), _unlabelled(want), where)
    elif type(want).__module__.startswith("scipy.sparse"):
        yield from differences(vars(got.tocoo()), vars(want.tocoo()), where)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        yield from _array_differences(np.asarray(got), np.asarray(want), where)
    elif type(want).__eq__ is object.__eq__ and hasattr(want, "__dict__") and got is not want:
        yield from differences(vars(got), vars(want), where)  # such as two fitted models
    elif got != want:
        yield f"{where}: {got!r:.80}, NumPy gives {want!r:.80}"


def _unlabelled(value: Any) -> Any:
    """The labels and the values of a pandas or an xarray object, in plain containers."""
    if type(value).__name__ in _TABLES:
        return value.attrs, {name: value[name] for name in value}
    if hasattr(value, "dims"):
        coords = {name: coordinate.values for name, coordinate in value.coords.items()}
        return value.name, value.attrs, value.dims, coords, value.values
    return value.name, value.attrs, str(value.dtype), np.asarray(value.index), np.asarray(value)


def _array_differences(got: np.ndarray, want: np.ndarray, where: str) -> Iterator[str]:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        yield f"{where}: {got.dtype}{got.shape}, NumPy gives {want.dtype}{want.shape}"
        return
    if want.dtype.kind in "fc":
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        slack = TOLERANCE[np.finfo(want.dtype).bits] * largest
        same = np.isclose(got, want, rtol=0, atol=slack, equal_nan=True)
    else:
        same = got == want
    if (wrong := np.flatnonzero(~same)).size:
        i = wrong[0]
        yield (
            f"{where}: {wrong.size} of {want.size} differ; "
            f"at {i}, {got.flat[i]!r}, NumPy gives {want.flat[i]!r}"
        )


def leaves(value: Any) -> list[np.ndarray]:
    """The arrays and numbers in nested containers."""
    if type(value).__name__ in _TABLES:
        value = {name: value[name] for name in value}
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [np.asarray(value)]

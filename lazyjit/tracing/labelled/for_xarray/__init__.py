"""The rules for xarray's DataArrays and Datasets. Importing this package registers them."""

from lazyjit.tracing.labelled.for_xarray import (
    access,
    construction,
    early_calls,
    elementwise,
    positions,
    reductions,
    weighting,
)

__all__ = [
    "access",
    "construction",
    "early_calls",
    "elementwise",
    "positions",
    "reductions",
    "weighting",
]

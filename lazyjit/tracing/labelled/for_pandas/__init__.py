"""The rules for pandas' Series and DataFrames. Importing this package registers them."""

from lazyjit.tracing.labelled.for_pandas import (
    access,
    construction,
    early_calls,
    elementwise,
    positions,
    reductions,
    steps,
)

__all__ = [
    "access",
    "construction",
    "early_calls",
    "elementwise",
    "positions",
    "reductions",
    "steps",
]

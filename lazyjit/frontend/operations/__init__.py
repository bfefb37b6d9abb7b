"""The rules of the table of operations. Importing a module registers its rules."""

from lazyjit.frontend.operations import (
    composites,
    creation,
    indexing,
    library,
    products,
    rearrangement,
    reductions,
    statistics,
    ufuncs,
    views,
)

__all__ = [
    "composites", "creation", "indexing", "library", "products", "rearrangement", "reductions",
    "statistics", "ufuncs", "views",
]  # fmt: skip

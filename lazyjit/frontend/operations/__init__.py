"""The rules of the table of operations. Importing a module registers its rules."""

from lazyjit.frontend.operations import (  # noqa: F401
    composites,
    counting,
    creation,
    factorings,
    indexing,
    masked,
    numpy_routines,
    ordering,
    placing,
    polynomials,
    products,
    queries,
    rearrangement,
    reductions,
    searching,
    signals,
    splits,
    statistics,
    ufuncs,
    views,
)

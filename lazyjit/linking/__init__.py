"""Turn the machine-level code of the user's Numba functions into formulas of our IR.

Numba lowers a function to LLVM IR, in which its helpers and frozen globals are already in place.
That text is translated into scalar primitives, which can have no effects, so whatever translates
is pure. Nothing here imports Numba before the program has.
"""

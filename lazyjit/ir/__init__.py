"""The intermediate forms: array nodes, scalar formulas, loop kernels and plans."""

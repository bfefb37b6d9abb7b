"""A JIT for NumPy: put `@lazyjit.trace` on a function and change nothing else."""

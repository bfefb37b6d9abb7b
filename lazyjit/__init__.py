"""A JIT for NumPy: put `@lazyjit.trace` on a function and change nothing else."""

__version__ = "0.1.0"

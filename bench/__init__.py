"""Benchmarks of lazyjit beside NumPy and its peers: `python -m bench`."""

"""Write routines as Python source for Numba: what the `numba` and `cuda` backends share."""

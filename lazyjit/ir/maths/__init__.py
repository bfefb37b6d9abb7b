"""Mathematical functions as branch-free scalar code, which every backend vectorises.

The real functions take float32 or float64. Each computes all of its cases and selects one, so
whatever a discarded case does with NaN or infinity is harmless.
"""

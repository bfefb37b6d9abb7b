"""Loops over data that comes in batches, loading the next while kernels run on this one."""

from lazyjit.units.auto import AutoPredictUnit, AutoUnit
from lazyjit.units.loader import prefetch

__all__ = ["AutoPredictUnit", "AutoUnit", "prefetch"]

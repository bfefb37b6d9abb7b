"""Datetimes and timedeltas, which kernels see as int64 counts of their unit, or ticks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lazyjit.ir.scalar import DType


@dataclass(frozen=True, eq=False, slots=True)
class Times:
    """An array or a scalar of a datetime or timedelta dtype. Its ticks may be lazy or symbolic."""

    ticks: Any
    dtype: DType


def astype(value: Any, dtype: Any) -> Any:
    """The method, which unlike `np.astype` takes scalars in every release."""
    return value.astype(dtype)

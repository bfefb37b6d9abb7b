"""What a workload is, and how its arrays grow with a scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Args = tuple[Any, ...]
Rng = np.random.Generator


@dataclass(frozen=True)
class Workload:
    """`fn(*make_args(rng, scale))` runs it. Its largest array grows in proportion to `scale`."""

    name: str
    kind: str
    fn: Callable[..., Any]
    make_args: Callable[[Rng, float], Args]

    def arguments(self, scale: float = 1.0, seed: int = 0) -> Args:
        """Fresh arguments. Another seed changes the Python floats as well as the arrays."""
        args = self.make_args(np.random.default_rng(seed), scale)
        return tuple(a * (1 + seed / 128) if type(a) is float else a for a in args)


def workload(
    kind: str, fn: Callable[..., Any], make_args: Callable[[Rng, float], Args]
) -> Workload:
    return Workload(fn.__name__, kind, fn, make_args)


def count(full: int, scale: float) -> int:
    """Length of the one axis that grows with `scale`."""
    return max(2, round(full * scale))


def side(full: int, scale: float) -> int:
    """Length of each of two axes that grow together."""
    return max(8, round(full * math.sqrt(scale)))

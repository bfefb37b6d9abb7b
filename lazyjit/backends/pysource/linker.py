"""Turn generated source into Python functions, linked to the routines that they call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from cachetools import LRUCache

from lazyjit.backends.pysource.writer import FunctionText, Writer
from lazyjit.ir.routine import Routine

# Above the number of distinct ufunc loops that one program uses.
MOST_ROUTINES = 512

_TYPES = {
    name: getattr(np, name)
    for kind, widths in (("int", "8 16 32 64"), ("uint", "8 16 32 64"), ("float", "32 64"))
    for name in (kind + width for width in widths.split())
} | {"boolean": np.bool_}


class Linker:
    """Gives source its globals: NumPy's scalar types, and a target's `intrinsics`.

    `jit` makes a routine's function callable from compiled code.
    """

    def __init__(
        self, writer: type[Writer], intrinsics: Mapping[str, Any], jit: Callable[[Any], Any]
    ) -> None:
        self._globals = {"__name__": __name__, **_TYPES, **intrinsics}
        self._writer, self._jit = writer, jit
        self._routines: LRUCache[Routine, Any] = LRUCache(MOST_ROUTINES)

    def link(self, source: FunctionText) -> Callable[..., Any]:
        routines = {name: self._routine(routine) for name, routine in source.routines.items()}
        namespace = self._globals | source.constants | routines
        exec(compile(source.text, f"<{source.name}>", "exec"), namespace)
        function: Callable[..., Any] = namespace[source.name]
        return function

    def _routine(self, routine: Routine) -> Any:
        if routine not in self._routines:
            self._routines[routine] = self._jit(self.link(self._writer.of_routine(routine)))
        return self._routines[routine]

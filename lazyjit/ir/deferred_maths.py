"""Stand-ins for the modules of `ir.maths`, whose formulas only the making of a kernel needs.

Each attribute is the module's function of that name, and imports the module when it is called.
"""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "analytic", "bessel", "division", "exponential", "integers", "logarithm", "power", "special",
    "statistical", "trigonometric",
]  # fmt: skip


class _Formulas:
    def __init__(self, module: str) -> None:
        self._module = f"lazyjit.ir.maths.{module}"

    def _call(self, name: str, /, *operands: Any, **options: Any) -> Any:
        return getattr(import_module(self._module), name)(*operands, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not name.islower():
            raise AttributeError(f"{name} is no formula")
        return partial(self._call, name)


if TYPE_CHECKING:
    from lazyjit.ir.maths import (
        analytic,
        bessel,
        division,
        exponential,
        integers,
        logarithm,
        power,
        special,
        statistical,
        trigonometric,
    )
else:
    globals().update({module: _Formulas(module) for module in __all__})

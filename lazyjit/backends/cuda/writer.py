"""The Python source of a `numba.cuda` function, which means the same compiled and simulated.

Float arithmetic goes through libdevice's `_rn` functions, which are never contracted into an FMA.
"""

from __future__ import annotations

from collections.abc import Sequence

from lazyjit.backends.pysource.primitives import Dialect
from lazyjit.backends.pysource.writer import Writer
from lazyjit.ir.scalar import DType

BARRIER = "cuda.syncthreads()"

# The float32 and the float64 spelling.
_FLOAT = {
    "add": ("fadd_rn({0}, {1})", "dadd_rn({0}, {1})"),
    "sub": ("fsub_rn({0}, {1})", "dadd_rn({0}, -{1})"),
    "mul": ("fmul_rn({0}, {1})", "dmul_rn({0}, {1})"),
    "div": ("fdiv_rn({0}, {1})", "ddiv_rn({0}, {1})"),
    "sqrt": ("fsqrt_rn({0})", "dsqrt_rn({0})"),
    "fma": ("fmaf({0}, {1}, {2})", "fma({0}, {1}, {2})"),
    "muladd": ("fmaf({0}, {1}, {2})", "fma({0}, {1}, {2})"),
    "residual": ("fmaf({0}, {1}, {2})", "fma({0}, {1}, {2})"),
    "abs": ("fabsf({0})", "fabs({0})"),
    "floor": ("floorf({0})", "floor({0})"),
    "ceil": ("ceilf({0})", "ceil({0})"),
    "trunc": ("truncf({0})", "trunc({0})"),
    "rint": ("rintf({0})", "rint({0})"),
}


class CudaDialect(Dialect):
    def float_arithmetic(self, op: str, operands: Sequence[str], dtype: DType) -> str:
        return "libdevice." + _FLOAT[op][dtype.itemsize == 8].format(*operands)

    def select(self, condition: str, yes: str, no: str, dtype: DType) -> str:
        if dtype.itemsize == 1:  # selp starts at 16 bits
            return f"{dtype.name}(ptx.selp({condition}, int16({yes}), int16({no})))"
        return f"ptx.selp({condition}, {yes}, {no})"

    def popcount(self, bits: str) -> str:
        return f"ptx.popc({bits})"

    def library_call(self, function: str, doubles: Sequence[str]) -> str:
        return f"libdevice.{function}({', '.join(doubles)})"


class CudaWriter(Writer):
    dialect = CudaDialect()

    def line(self, text: str) -> None:
        if text != BARRIER or not self.ends_with(text):
            super().line(text)

"""The processor that code is generated for, and what its vector unit can do."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING

from lazyjit.backends.cpu.survey import survey
from lazyjit.ir.routine import Code, Routine
from lazyjit.structs import TupleStruct

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine

# What a processor's name implies, for when NUMBA_CPU_FEATURES is empty: an instruction that only
# appears if the feature is there.
_PROBE = """
define <64 x i8> @bytes(<64 x i8> %a) "min-legal-vector-width"="512" {
  %r = add <64 x i8> %a, %a
  ret <64 x i8> %r
}
define double @fused(double %a) {
  %r = call double @llvm.fma.f64(double %a, double %a, double %a)
  ret double %r
}
declare double @llvm.fma.f64(double, double, double)
"""
_EVIDENCE = {"avx512bw": "vpaddb\t%zmm", "avx2": "vpaddb\t%ymm", "fma": "vfmadd"}


class Target(TupleStruct):
    triple: str
    cpu: str
    features: str
    register_bytes: int
    has_fma: bool

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def has_mask_registers(self) -> bool:
        return self.register_bytes == 64

    def code_of(self, routine: Routine) -> Code:
        return routine.extended_code if self.has_mask_registers else routine.code

    @property
    def has_slow_masked_stores(self) -> bool:
        """AMD's are microcoded, until it has mask registers."""
        return self.cpu.startswith("znver") and not self.has_mask_registers

    def can_mask(self, element_bytes: int) -> bool:
        """Whether one instruction loads or stores some of a vector's lanes."""
        return self.has_mask_registers or (self.register_bytes == 32 and element_bytes >= 4)


def addressing(triple: str) -> dict[str, str]:
    """The options of a machine whose object code is to be loaded.

    On Windows these make llvmlite write ELF, which is all that it can load there. On a Mac they let
    calls reach beyond 128 MB, since LLVM's loader adds no stubs to Mach-O code.
    """
    if "linux" in triple:
        return {"reloc": "pic", "codemodel": "default"}
    return {"reloc": "static", "codemodel": "jitdefault"}


def machine(triple: str, cpu: str, features: str, **options: str) -> TargetMachine:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, **options)


def describe(triple: str, cpu: str, features: str) -> Target:
    if not triple.startswith("x86"):
        return Target(triple, cpu, features, register_bytes=16, has_fma=True)
    present = {name: f"+{name}" in features.split(",") for name in _EVIDENCE}
    if not all(f"{name}," in f"{features}," for name in _EVIDENCE):
        import llvmlite.binding as llvm

        assembly = machine(triple, cpu, features).emit_assembly(llvm.parse_assembly(_PROBE))
        present = {name: instruction in assembly for name, instruction in _EVIDENCE.items()}
    register_bytes = 64 if present["avx512bw"] else 32 if present["avx2"] else 16
    return Target(triple, cpu, features, register_bytes, present["fma"])


@cache
def host() -> Target:
    """This processor, unless Numba's variables name another. Reads them as Numba does."""
    found = survey()
    cpu = os.environ.get("NUMBA_CPU_NAME") or found.cpu
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if cpu.lower() == "generic" else found.features
    return describe(found.triple, cpu, features)

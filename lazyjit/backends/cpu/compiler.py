"""Turn LLVM IR into object code with Numba. Only this module of the backend imports Numba.

It overrides private methods of two of Numba's classes, and a test checks that they still exist.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import AOTCodeLibrary, AOTCPUCodegen
from numba.core.compiler_lock import global_compiler_lock

from lazyjit.backends.cpu.target import Target, addressing
from lazyjit.backends.interface import CompileError

# LLVM's process-wide options, with the values that turn the pass off and on again.
_UNWANTED_PASSES = {"enable-misched": ("false", "true"), "disable-lsr": ("true", "false")}


class _Library(AOTCodeLibrary):  # type: ignore[misc]
    """Runs a few passes in place of Numba's three pipelines: the IR is already vector code."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.triple, module.data_layout = self._final_module.triple, self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_aggressive_dce_pass()
        passes.add_simplify_cfg_pass()
        passes.run(self._final_module, self.codegen._pass_builder())


class _Codegen(AOTCPUCodegen):  # type: ignore[misc]
    """Position-independent code, which reaches its constants without spending a register."""

    _library_class = _Library

    def __init__(self, target: Target) -> None:
        self._target = target
        super().__init__("lazyjit", target.cpu)

    def _customize_tm_features(self) -> str:
        return self._target.features

    def _customize_tm_options(self, options: dict[str, Any]) -> None:
        super()._customize_tm_options(options)
        options["opt"] = 3  # code made under `NUMBA_OPT=0` would stay in the disk cache
        options.update(addressing(self._target.triple))


_codegen = cache(_Codegen)


@contextmanager
def _in_written_order() -> Iterator[None]:
    """Turn off two passes, for as long as Numba's lock keeps other users of LLVM out.

    The scheduler would undo the interleaving of a wide vector's registers, which hides latency.
    Strength reduction takes up to a third of the time, and addresses are already simple.
    """
    for option, (off, _) in _UNWANTED_PASSES.items():
        llvm.set_option("lazyjit", f"-{option}={off}")
    try:
        yield
    finally:
        for option, (_, on) in _UNWANTED_PASSES.items():
            llvm.set_option("lazyjit", f"-{option}={on}")


@contextmanager
def _finished(source: str, target: Target) -> Iterator[Any]:
    try:
        with global_compiler_lock, _in_written_order():
            library = _codegen(target).create_library("lazyjit")
            module = llvm.parse_assembly(source)
            module.verify()
            library.add_llvm_module(module)
            library.finalize()
            yield library
    except RuntimeError as error:
        raise CompileError(f"LLVM rejected a kernel: {error}") from error


def object_code(source: str, target: Target) -> bytes:
    with _finished(source, target) as library:
        return bytes(library.emit_native_object())


def assembly(source: str, target: Target) -> str:
    with _finished(source, target) as library:
        return str(library.get_asm_str())

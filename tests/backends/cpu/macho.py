"""Compile and load the CPU backend's code in Apple's object format, on Linux.

Apple's calling convention is Linux's for every call that the code makes, so it also runs.
"""

import ctypes
import struct
from unittest import mock

import llvmlite.binding as llvm

from lazyjit.backends.cpu import compiler, target

APPLE_SILICON = "arm64-apple-darwin24.0.0", "apple-m1"
INTEL = "x86_64-apple-darwin21.0.0", "haswell"
_MAGIC, _HEADER_BYTES, _SYMBOL_TABLE, _UNDEFINED_EXTERNAL = 0xFEEDFACF, 32, 2, 1


def imported_symbols(code):
    magic, *_ = struct.unpack_from("<I", code)
    assert magic == _MAGIC, "the code is not Mach-O"
    place = _HEADER_BYTES
    while (command := struct.unpack_from("<6I", code, place))[0] != _SYMBOL_TABLE:
        place += command[1]
    _, _, first, count, strings, _ = command
    for name, kind in struct.iter_unpack("<IB11x", code[first : first + 16 * count]):
        if kind == _UNDEFINED_EXTERNAL:
            yield code[strings + name : code.index(0, strings + name)].decode()


def _bind(symbol):
    """On a Mac, LLVM drops a symbol's leading underscore before it searches the process."""
    name = symbol.removeprefix("_")
    known = llvm.address_of_symbol(name)
    llvm.add_symbol(symbol, known or ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value)


def install(triple, cpu):
    """Make the backend take this for a Mac, for the rest of the process. Numba's JIT does not."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    mac = target.describe(triple, cpu, "")
    object_code, from_data = compiler.object_code, llvm.ObjectFileRef.from_data

    def compile_for_a_mac(*arguments, **options):
        with mock.patch.object(llvm, "get_process_triple", lambda: triple):
            return object_code(*arguments, **options)

    def load(code):
        for symbol in imported_symbols(code):
            _bind(symbol)
        return from_data(code)

    target.host, compiler.object_code = lambda: mac, compile_for_a_mac
    llvm.ObjectFileRef.from_data = load

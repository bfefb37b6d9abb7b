"""Load an x86-64 ELF object into this process without LLVM, which takes 40 ms to start.

It knows only what our position-independent code needs. LLVM loads whatever it refuses.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

from lazyjit.structs import TupleStruct

_IDENTITY = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_RELOCATABLE_X86_64 = 1, 62
# Types and flags of sections.
_CONTENTS, _SYMBOLS, _RELOCATIONS, _ZEROS, _UNWINDING = 1, 2, 4, 8, 0x7000_0001
_WRITABLE, _ALLOCATED, _THREAD_LOCAL = 0x1, 0x2, 0x400
# Types of relocations. The last three are to a word that holds the symbol's address.
_ABSOLUTE, _RELATIVE, _CALL, _INDIRECT = 1, 2, 4, (9, 41, 42)
# Imports may be beyond the reach of 32 bits, so a stub has a jump, and the address that it goes to.
_JUMP = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"
_STUB_BYTES = len(_JUMP) + 8


class Unloadable(Exception):
    """The object has a part or needs a symbol that only LLVM may know."""


class _Section(TupleStruct):
    kind: int
    flags: int
    offset: int
    size: int
    link: int  # the section that has its names or its symbols
    subject: int  # the section that its relocations change
    alignment: int


def _rows(code: bytes, section: _Section, form: str) -> list[tuple[int, ...]]:
    return list(struct.iter_unpack(form, code[section.offset : section.offset + section.size]))


def _sections(code: bytes) -> list[_Section]:
    if not code.startswith(_IDENTITY) or struct.unpack_from("<2H", code, 16) != _RELOCATABLE_X86_64:
        raise Unloadable("it is not an ELF object for x86-64")
    first, size, count = struct.unpack_from("<Q10x2H", code, 40)
    rows = (struct.unpack_from("<4xIQ8x2Q2IQ", code, first + k * size) for k in range(count))
    return list(map(_Section._make, rows))


def _rounded(size: int, alignment: int) -> int:
    return size + -size % max(alignment, 1)


def _placed(sections: list[_Section], start: int, *, writable: bool) -> tuple[dict[int, int], int]:
    """The offsets in memory of the sections of one kind, by their numbers, and their pages' end."""
    offsets = {}
    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED and bool(section.flags & _WRITABLE) == writable:
            is_plain = section.kind in (_CONTENTS, _ZEROS, _UNWINDING)
            if not is_plain or section.flags & _THREAD_LOCAL or section.alignment > mmap.PAGESIZE:
                raise Unloadable(f"section {number} is of an unknown kind")
            offsets[number] = _rounded(start, section.alignment)
            start = offsets[number] + section.size
    return offsets, _rounded(start, mmap.PAGESIZE)


@cache
def _process() -> Any:
    return ctypes.CDLL(None)


def _exported(name: str) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(_process(), name))
    except ValueError:
        raise Unloadable(f"the process does not export {name}") from None


class Image:
    """An object in memory, ready to run: stubs, code and constants, and then its variables.

    What it imports is among `given`, or else the process's. Its memory is freed with it.
    """

    def __init__(self, code: bytes, given: Mapping[str, int], triple: str) -> None:
        if "linux" not in triple:
            raise Unloadable("this is not Linux")
        sections = _sections(code)
        table = next(section for section in sections if section.kind == _SYMBOLS)
        symbols = _rows(code, table, "<I2xHQ8x")
        relocations = [
            (section.subject, *row)
            for section in sections
            if section.kind == _RELOCATIONS and sections[section.subject].flags & _ALLOCATED
            for row in _rows(code, section, "<Q2Iq")
        ]
        far = {k for _, _, kind, k, _ in relocations if kind in _INDIRECT or not symbols[k][1]}
        fixed, fixed_end = _placed(sections, len(far) * _STUB_BYTES, writable=False)
        variable, end = _placed(sections, fixed_end, writable=True)
        self._offsets = fixed | variable
        self._memory = mmap.mmap(-1, end, mmap.MAP_PRIVATE)
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        for number, offset in self._offsets.items():
            if (section := sections[number]).kind != _ZEROS:
                self._write(offset, code[section.offset : section.offset + section.size])

        addresses: dict[int, int] = {}
        self._named: dict[str, int] = {}
        for number, (name_place, home, value) in enumerate(symbols):
            first = sections[table.link].offset + name_place
            name = code[first : code.index(0, first)].decode()
            if home in self._offsets:
                self._named[name] = addresses[number] = self._start + self._offsets[home] + value
            elif number in far and not home:
                addresses[number] = given.get(name) or _exported(name)
        self._relocate(relocations, addresses, sorted(far))

        protection = mmap.PROT_READ | mmap.PROT_EXEC
        if _process().mprotect(*map(ctypes.c_size_t, (self._start, fixed_end)), protection):
            raise Unloadable("the system does not let its memory be executed")

    def _write(self, offset: int, data: bytes) -> None:
        self._memory[offset : offset + len(data)] = data

    def _relocate(
        self, relocations: list[tuple[int, ...]], addresses: Mapping[int, int], far: list[int]
    ) -> None:
        if any(symbol not in addresses for _, _, _, symbol, _ in relocations):
            raise Unloadable("a symbol is in no section")
        self._write(0, b"".join(_JUMP + struct.pack("<Q", addresses[symbol]) for symbol in far))
        stubs = {symbol: self._start + k * _STUB_BYTES for k, symbol in enumerate(far)}
        for section, offset, kind, symbol, addend in relocations:
            place = self._offsets[section] + offset
            if kind == _ABSOLUTE:
                struct.pack_into("<Q", self._memory, place, addresses[symbol] + addend)
                continue
            if kind in _INDIRECT:
                aim = stubs[symbol] + len(_JUMP)
            elif kind == _CALL or (kind == _RELATIVE and symbol not in stubs):
                aim = stubs.get(symbol, addresses[symbol])
            else:
                raise Unloadable(f"it has a relocation of type {kind}")
            struct.pack_into("<i", self._memory, place, aim + addend - self._start - place)

    def address(self, symbol: str) -> int:
        return self._named[symbol]

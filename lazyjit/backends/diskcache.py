"""Keep compiled code in a folder that processes share. Any trouble is just a miss.

An entry is machine code that will be run, so only a file that the user owns, that nobody else can
write, and that matches its checksum is believed.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from operator import attrgetter
from pathlib import Path

from lazyjit.ir.hashing import blake2b
from lazyjit.ir.loops import Address, Kernel
from lazyjit.ir.routine import Code, Routine

MOST_BYTES = 256 * 2**20  # tens of thousands of kernels
# Listing the folder takes time, so one write in this many does it, on average.
_WRITES_BETWEEN_TRIMS = 64
_SUFFIX = ".lazyjit"
_CHECKSUM_BYTES = 16
_PACKAGE = Path(__file__).parent.parent


def _digest(*parts: bytes) -> bytes:
    return blake2b(b"\0".join(parts), digest_size=_CHECKSUM_BYTES).digest()


@cache
def generator_digest(backend: str) -> str:
    """Changes with the source that turns kernels and routines into a backend's machine code."""
    files = [*sources("ir", deep=False), *sources("backends", deep=False)]
    return _digest(*map(_contents, [*files, *sources(f"backends/{backend}")])).hex()


def sources(folder: str, *, deep: bool = True) -> Iterator[os.DirEntry[str]]:
    """The modules in a folder of the package, in order. `Path.glob` would take milliseconds."""
    with suppress(OSError):  # a frozen program has none
        for entry in sorted(os.scandir(os.path.join(_PACKAGE, folder)), key=attrgetter("name")):
            if entry.name.endswith(".py"):
                yield entry
            elif deep and entry.name != "__pycache__" and entry.is_dir():
                yield from sources(f"{folder}/{entry.name}")


def _contents(source: os.DirEntry[str]) -> bytes:
    with open(source, "rb", buffering=0) as file:
        return file.readall()


def code_digest(codes: Iterable[Code]) -> str:
    """Changes with any instruction. A kernel's text only names its routines, wherever they live."""
    plain = [
        ([(op, dtype.str, operands, detail) for op, dtype, operands, detail in lines], results)
        for lines, results in codes
    ]
    return _digest(repr(plain).encode()).hex()


def routines_in(kernel: Kernel) -> list[Routine]:
    """Each routine that a kernel applies, in whichever field of whichever statement."""
    parts: list[object] = [kernel]
    for part in parts:
        if isinstance(part, tuple):
            parts += part
        elif not isinstance(part, (int, Address, Routine)):
            parts += [getattr(part, name) for name in getattr(part, "__match_args__", ())]
    return list(dict.fromkeys(part for part in parts if isinstance(part, Routine)))


def _path(folder: str, key: str) -> Path:
    return Path(folder, _digest(key.encode()).hex() + _SUFFIX)


def _is_trusted(status: os.stat_result) -> bool:
    if not stat.S_ISREG(status.st_mode) or status.st_size > MOST_BYTES:
        return False
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def read(folder: str, key: str) -> bytes | None:
    path = _path(folder, key)
    try:
        with open(path, "rb", opener=_open_without_waiting) as file:
            entry = file.read() if _is_trusted(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, contents = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _digest(key.encode(), contents):
        return None
    with suppress(OSError):
        path.touch()  # trimming drops the entries that were used longest ago
    return contents


def write(folder: str, key: str, contents: bytes) -> None:
    checksum = _digest(key.encode(), contents)
    with suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
        # Not `mkstemp`, which on Windows takes "access denied" for a clash, and tries for hours.
        draft = Path(folder, f"draft-{os.urandom(8).hex()}{_SUFFIX}")
        try:
            with open(draft, "xb", opener=_open_privately) as file:
                file.write(checksum + contents)
            os.replace(draft, _path(folder, key))
        finally:
            draft.unlink(missing_ok=True)
        if checksum[0] % _WRITES_BETWEEN_TRIMS == 0:
            trim(folder, MOST_BYTES)


def _entries(folder: str) -> list[tuple[int, int, Path]]:
    """When each was last used, its size and its path. Drafts that killed writers left count."""
    entries = []
    for path in Path(folder).glob(f"*{_SUFFIX}"):
        with suppress(OSError):  # another process may be trimming
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    return entries


def size(folder: str) -> int:
    return sum(length for _, length, _ in _entries(folder))


def trim(folder: str, most_bytes: int) -> None:
    """Delete the entries that were used longest ago. Other files in the folder are left alone."""
    kept = 0
    for _, length, path in sorted(_entries(folder), reverse=True):
        kept += length
        if kept > most_bytes:
            with suppress(OSError):  # it is gone, or on Windows another process has it open
                path.unlink()

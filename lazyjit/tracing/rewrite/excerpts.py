"""Parse only the lines around one function of a long file, which a library's files often are.

These are guesses from indentation. `source` tests each by compiling it.
"""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from types import CodeType

from lazyjit.tracing.rewrite import texts

_KEPT_FILES = 32
_IMPORT = re.compile(r"^[ \t]*(?:from \S+ )?import[ \t]*(\([^)]*\)|(?:.*\\\n)*.*)", re.MULTILINE)
_NAME = re.compile(r"#.*|(\w+)[\w.]*(?:\s+as\s+(\w+))?")
_OPENING = re.compile(r"\s*def |\w")  # a line on which a lambda's statement may start


@lru_cache(_KEPT_FILES)
def _split(text: str) -> tuple[list[str], frozenset[str]]:
    """A file's lines, and the names that it imports."""
    found = (pair for names in _IMPORT.findall(text) for pair in _NAME.findall(names))
    return text.split("\n"), frozenset(alias or name for name, alias in found)


def _last_line(code: CodeType) -> int:
    inner = (_last_line(const) for const in code.co_consts if isinstance(const, CodeType))
    return max(code.co_firstlineno, *(end or 0 for _, end, _, _ in code.co_positions()), *inner)


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def around(code: CodeType, text: str) -> tuple[ast.Module, tuple[ast.stmt, ...]]:
    """The block that defines a function, and imports of the names that its file imports."""
    lines, imported = _split(text)
    first, end = code.co_firstlineno - 1, _last_line(code)
    if end > len(lines):
        raise ValueError("the file is too short")
    while code.co_name == "<lambda>" and first and not _OPENING.match(lines[first]):
        first -= 1
    depth = _indentation(lines[first])
    while end < len(lines) and (
        lines[end].lstrip()[:1] in "#)]}" or _indentation(lines[end]) > depth
    ):
        end += 1
    before = "\n" * (first - 1) + "if 1:\n" if depth else "\n" * first
    names = sorted(imported & texts.names_in(code))
    imports = ast.parse(f"import {', '.join(names)}").body if names else ()
    return ast.parse(before + "\n".join(lines[first:end])), tuple(imports)

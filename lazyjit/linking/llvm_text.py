"""Parse the part of LLVM's textual IR that Numba emits for scalar code, from LLVM 15 on."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

_TOKEN = re.compile(r'[%@c]?"[^"]*"|[%@!#][-\w.$]+|-?\d[\w.+-]*|[\w.]+|\S')
_DEFINITION = re.compile(r'^define [^@\n]*@("[^"]*"|[-\w.$]+)(\(.*?)\n}', re.M | re.S)
_VARIABLE = re.compile(r'^@("[^"]*"|[-\w.$]+) = [\w ]*?\b(constant|global) (.*)', re.M)
_LABEL = re.compile(r'("[^"]*"|[-\w.$]+):')
_SWITCH = re.compile(r"^  switch[^]]*", re.M)
_SIMPLE_TYPE = re.compile(r"i\d+|ptr|void|half|float|double|label|metadata")
_LITERALS = {"true": 1, "false": 0, "null": 0, "undef": 0, "poison": 0, "zeroinitializer": 0}
_EXPRESSIONS = ("getelementptr", "bitcast", "inttoptr", "ptrtoint", "add")
_CLOSING = {"(": ")", "[": "]", "{": "}"}


class Unlinkable(Exception):
    """A function cannot be made part of a kernel. The message says why, for `explain`."""


class ArrayType(NamedTuple):
    length: int
    item: LlvmType


class StructType(NamedTuple):
    fields: tuple[LlvmType, ...]


LlvmType: TypeAlias = str | ArrayType | StructType  # every pointer is "ptr"


class LlvmValue(NamedTuple):
    """A `%local`, a `@global`, a number, a string, an aggregate or a constant expression."""

    type: LlvmType
    value: str | int | float | bytes | list[LlvmValue] | LlvmInstruction


class LlvmInstruction(NamedTuple):
    """An LLVM instruction."""

    name: str  # of its result, if it has one
    opcode: str
    words: tuple[str, ...]  # flags, and a comparison's predicate
    type: LlvmType  # what is cast to, loaded, allocated, indexed or returned by a call
    operands: tuple[LlvmValue, ...]  # a call's begin with the callee
    labels: tuple[str, ...]  # the targets of a branch, or the sources of a phi
    alignment: int = 1  # of the address that is loaded from


class LlvmFunction(NamedTuple):
    parameters: tuple[LlvmValue, ...]
    blocks: dict[str, list[LlvmInstruction]]  # the entry comes first


def size_of(kind: LlvmType) -> int:
    if isinstance(kind, str):
        return {"ptr": 8, "double": 8, "float": 4, "half": 2}.get(kind) or (int(kind[1:]) + 7) // 8
    if isinstance(kind, ArrayType):
        return kind.length * size_of(kind.item)
    end = max((offset + size_of(field) for offset, field in members(kind)), default=0)
    return end + -end % _alignment(kind)


def _alignment(kind: LlvmType) -> int:
    if isinstance(kind, str):
        return size_of(kind)
    parts = [kind.item] if isinstance(kind, ArrayType) else kind.fields
    return max(map(_alignment, parts), default=1)


def members(kind: ArrayType | StructType) -> Iterator[tuple[int, LlvmType]]:
    """The offset in bytes and the type of each item or field."""
    offset = 0
    for member in [kind.item] * kind.length if isinstance(kind, ArrayType) else kind.fields:
        offset += -offset % _alignment(member)
        yield offset, member
        offset += size_of(member)


class _Line:
    def __init__(self, text: str) -> None:
        self._tokens = ["", "", *reversed(_TOKEN.findall(text))]

    @property
    def next(self) -> str:
        return str(self._tokens[-1])

    def take(self) -> str:
        if not self.next:
            raise Unlinkable("Numba's code for it could not be read")
        return str(self._tokens.pop())

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def _skip(self) -> str:
        """Pass a token, or a whole bracket."""
        token = self.take()
        while token in _CLOSING and not self.accept(_CLOSING[token]):
            self._skip()
        return token

    def listed(self, closing: str, item: Callable[[], T]) -> list[T]:
        items = []
        while not self.accept(closing):
            items.append(item())
            self.accept(",")
        return items

    def words(self) -> tuple[str, ...]:
        """The keywords before a type."""
        found = []
        while self.next not in ("", ",", "[", "{", "<") and not _SIMPLE_TYPE.fullmatch(self.next):
            found.append(self._skip())
        return tuple(found)

    def type(self) -> LlvmType:
        kind: LlvmType = self.take()
        if kind == "{":
            kind = StructType(tuple(self.listed("}", self.type)))
        elif kind == "[":
            length, _, item, _ = self.take(), self.take(), self.type(), self.take()
            kind = ArrayType(int(length), item)
        elif kind == "<":
            raise Unlinkable("Numba has vectorised a loop inside it")
        while self.next in ("*", "("):  # a function's parameters, of which only calls tell
            kind = "ptr" if self._skip() == "*" else kind
        return kind

    def operand(self) -> LlvmValue:
        return self.value(self.type())

    def value(self, kind: LlvmType) -> LlvmValue:
        token = self.take()
        while token.isidentifier() and token not in _LITERALS and token not in _EXPRESSIONS:
            if token == "align" or self.next == "(":  # an attribute's own arguments
                self._skip()
            token = self.take()
        if token in _EXPRESSIONS:
            while not self.accept("("):
                self.take()
            expression = self.statement("", token)
            self.accept(")")
            return LlvmValue(kind, expression)
        if token in _CLOSING:
            return LlvmValue(kind, self.listed(_CLOSING[token], self.operand))
        return LlvmValue(kind, _atom(token, kind))

    def _has_more(self) -> bool:
        """Whether an operand follows, and not an alignment or metadata."""
        following = self._tokens[-2]
        return following != "align" and not following.startswith("!") and self.accept(",")

    def statement(self, name: str, opcode: str) -> LlvmInstruction:
        if opcode in ("tail", "musttail", "notail"):
            opcode = self.take()
        words = self.words()
        if opcode == "unreachable":
            return LlvmInstruction(name, opcode, words, "void", (), ())
        kind = self.type()
        operands: list[LlvmValue] = []
        if opcode == "call":
            operands.append(self.value("ptr"))
            is_debugging = str(operands[0].value).startswith("@llvm.dbg.")
            operands += self.listed(")", self.operand) if self.take() and not is_debugging else ()
        elif opcode == "phi":
            while self.accept("["):
                operands.append(self.value(kind))
                self.take()
                operands += self.listed("]", lambda: self.value("label"))
                self.accept(",")
        elif opcode not in ("load", "alloca", "getelementptr") and kind != "void":
            operands.append(self.value(kind))
        while self._has_more():
            is_typed = self.next in _CLOSING or _SIMPLE_TYPE.fullmatch(self.next)
            bare = "i32" if opcode in ("extractvalue", "insertvalue") else kind
            operands.append(self.operand() if is_typed else self.value(bare))
        if self.accept("["):  # the cases of a switch
            operands += self.listed("]", self.operand)
        kind = self.type() if self.accept("to") else kind
        is_aligned = opcode == "load" and self.accept(",") and self.accept("align")
        alignment = int(self.take()) if is_aligned else 1
        labels = tuple(str(x.value) for x in operands if x.type == "label")
        values = tuple(x for x in operands if x.type != "label")
        return LlvmInstruction(name, opcode, words, kind, values, labels, alignment)


def _atom(token: str, kind: LlvmType) -> str | int | float | bytes:
    if token in _LITERALS:
        return _LITERALS[token]
    if token[0] in "%@!":
        return token.replace('"', "")
    if token[0] == "c":
        escaped = re.sub(
            r"\\(\\|..)", lambda m: m[0] if m[1] == "\\" else rf"\x{m[1]}", token[2:-1]
        )
        return escaped.encode().decode("unicode_escape").encode("latin-1")
    if kind not in ("float", "double"):
        return int(token)
    is_bits = token.startswith("0x")
    return float(struct.unpack(">d", int(token, 16).to_bytes(8))[0] if is_bits else token)


class LlvmModule:
    """The functions and constants of an LLVM module, each parsed when it is first asked for."""

    def __init__(self, text: str) -> None:
        self._texts = {"@" + name.strip('"'): body for name, body in _DEFINITION.findall(text)}
        self._constants = {
            "@" + name.strip('"'): value
            for name, kind, value in _VARIABLE.findall(text)
            if kind == "constant"
        }
        self._definitions: dict[str, LlvmFunction] = {}

    def constant(self, name: str) -> LlvmValue | None:
        text = self._constants.get(name)
        return None if text is None else _Line(text).operand()

    def definition(self, name: str) -> LlvmFunction | None:
        if name in self._texts and name not in self._definitions:
            self._definitions[name] = _definition(self._texts[name])
        return self._definitions.get(name)


def _definition(text: str) -> LlvmFunction:
    header, *lines = _SWITCH.sub(lambda found: found[0].replace("\n", ""), text).split("\n")
    line = _Line(header[1:])
    parameters = tuple(line.listed(")", line.operand))
    blocks: dict[str, list[LlvmInstruction]] = {}
    # An entry block with no name has the number after those of the parameters.
    current = f"%{sum(str(x.value)[1:].isdigit() for x in parameters)}"
    for text in lines:
        if label := _LABEL.match(text):
            current = "%" + label[1].strip('"')
        elif text.strip()[:1] not in ("", ";", "#"):
            line = _Line(text)
            name = line.take().replace('"', "") if line.next.startswith("%") else ""
            line.accept("=")
            blocks.setdefault(current, []).append(line.statement(name, line.take()))
    return LlvmFunction(parameters, blocks)

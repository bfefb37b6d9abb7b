"""Write LLVM IR as text, with structured control flow.

An instruction without effects is written once, in the outermost loop where its operands exist.
That does the work of value numbering and code motion, so that LLVM needs hardly any passes.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from lazyjit.backends.cpu.machine import WORD as WORD

T = TypeVar("T")

BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}
FLOATS = ("float", "double")
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}


def type_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@dataclass(eq=False, slots=True)
class _Scope:
    depth: int
    floor: int  # the depth of the innermost conditional, which nothing is moved out of
    lines: list[str] = field(default_factory=list)
    is_open: bool = True
    slots: list[int] | None = None  # after each vector instruction, while `interleaving`


def _arithmetic(op: str) -> Callable[[Value, Value | int], Value]:
    return lambda self, other: self.code.binary(op, self, other)


def _comparison(predicate: str) -> Callable[[Value, Value | int], Value]:
    return lambda self, other: self.code.compare(f"icmp {predicate}", self, other)


@dataclass(eq=False, slots=True)
class Value:
    """A scalar, or a vector of `lanes`. Its operators are those of signed integers."""

    code: FunctionBuilder
    text: str
    element: str
    lanes: int
    scope: _Scope
    is_constant: bool = False

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __sub__ = _arithmetic("sub")
    __floordiv__ = _arithmetic("udiv")
    __and__ = _arithmetic("and")
    __or__ = _arithmetic("or")
    __lt__ = _comparison("slt")
    __le__ = _comparison("sle")
    __gt__ = _comparison("sgt")
    __ge__ = _comparison("sge")
    equals = _comparison("eq")
    differs = _comparison("ne")

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as it appears in an intrinsic's name."""
        name = _MANGLED.get(self.element, self.element)
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def at(self, index: Value | int, element: str = WORD) -> Value:
        """The address of element `index` from this pointer."""
        if isinstance(index, int):
            if index == 0:
                return self
            index = self.code.constant(index)
        text = f"getelementptr {element}, {self}, {index}"
        return self.code.pure(text, "ptr", index.lanes, self, index)

    def load(self, element: str = WORD, lanes: int = 1, *, pinned: bool = False) -> Value:
        """Arrays may be unaligned. LLVM neither removes nor reorders `pinned` loads."""
        kind = "load volatile" if pinned else "load"
        text = f"{kind} {type_of(element, lanes)}, {self}, align 1"
        return self.code.effect(text, element, lanes)

    def store(self, value: Value | int) -> None:
        value = self.code.value(value)
        self.code.line(f"store {value}, {self}, align 1")


@dataclass(frozen=True, slots=True)
class StackVariable:
    """A mutable variable on the stack, which LLVM promotes to registers."""

    pointer: Value
    element: str
    lanes: int

    def get(self) -> Value:
        return self.pointer.load(self.element, self.lanes)

    def set(self, value: Value | int) -> None:
        self.pointer.store(value)


class Module:
    def __init__(self, *, optimise: bool = True) -> None:
        # Without a frame pointer, LLVM leaves spilled vectors unaligned, across cache lines.
        vector_code = '"min-legal-vector-width"="512" "frame-pointer"="all"'
        self.attributes = vector_code if optimise else "optnone noinline"
        self.definitions: dict[str, str] = {}  # by name
        self._functions: list[FunctionBuilder] = []

    def function(
        self, name: str, returns: str, *parameters: str, hidden: bool = False
    ) -> FunctionBuilder:
        self._functions.append(FunctionBuilder(self, name, returns, parameters, hidden))
        return self._functions[-1]

    def define_strip(self, points: int) -> None:
        """Tell the loader how many points of a kernel's grid make one unit."""
        # Writable, so that the loader reserves a page where it can also list libm's addresses.
        self.definitions["@strip"] = f"@strip = global i64 {points}"

    def __str__(self) -> str:
        own = {function.name: str(function) for function in self._functions}
        weights = '!0 = !{!"branch_weights", i32 1, i32 2000}'
        return "\n".join([*(self.definitions | own).values(), weights, ""])


class FunctionBuilder:
    """A function being written. Instructions go at the end of the innermost open scope."""

    def __init__(
        self, module: Module, name: str, returns: str, parameters: Sequence[str], hidden: bool
    ) -> None:
        self.module = module
        self.name = name
        self._returns = f"internal {returns}" if hidden else returns
        self._entry = _Scope(0, 0)
        self._scopes = [self._entry]
        self._allocations: list[str] = []
        self._numbers = count()
        self._known: dict[Hashable, tuple[Any, _Scope]] = {}
        self.parameters = [Value(self, self._name(), p, 1, self._entry) for p in parameters]

    def __str__(self) -> str:
        parameters = ", ".join(map(str, self.parameters))
        header = f"define {self._returns} @{self.name}({parameters}) {self.module.attributes}"
        lines = [f"{header} nounwind {{", "entry:", *self._allocations, *self._entry.lines]
        return "\n".join([*lines, "  unreachable", "}"])

    def _name(self) -> str:
        return f"%v{next(self._numbers)}"

    # Values

    def literal(self, text: str, element: str, lanes: int = 1) -> Value:
        return Value(self, text, element, lanes, self._entry, is_constant=True)

    def constant(self, number: float, element: str = WORD, lanes: int = 1) -> Value:
        if element in FLOATS:
            text = "0x" + struct.pack(">d", number).hex()
        else:
            text = "null" if element == "ptr" else str(int(number))
        return self.splat(self.literal(text, element), lanes)

    def value(self, value: Value | int) -> Value:
        return self.constant(value) if isinstance(value, int) else value

    def sequence(self, numbers: Iterable[int], element: str = WORD) -> Value:
        items = [f"{element} {number}" for number in numbers]
        return self.literal(f"<{', '.join(items)}>", element, len(items))

    def table(self, contents: bytes) -> Value:
        """The address of read-only data."""

        def define() -> Value:
            name = f"@table{len(self.module.definitions)}"
            text = "\\" + contents.hex("\\")
            self.module.definitions[name] = (
                f'{name} = private constant [{len(contents)} x i8] c"{text}", align 64'
            )
            return self.literal(name, "ptr")

        return self.once(contents, define, self._entry)

    # Instructions

    def line(self, text: str) -> None:
        self._scopes[-1].lines.append(f"  {text}")

    def effect(self, text: str, element: str, lanes: int = 1) -> Value:
        """An instruction that stays where it is written."""
        name = self._name()
        self.line(f"{name} = {text}")
        return Value(self, name, element, lanes, self._scopes[-1])

    def once(self, key: Hashable, make: Callable[[], T], scope: _Scope | None = None) -> T:
        """Call `make`, unless its result for this key is still in scope."""
        known = self._known.get(key)
        if known is None or not known[1].is_open:
            known = self._known[key] = make(), scope or self._scopes[-1]
        result: T = known[0]
        return result

    def pure(self, text: str, element: str, lanes: int, *operands: Value) -> Value:
        scope = self._scopes[max([self._scopes[-1].floor, *(x.scope.depth for x in operands)])]

        def write() -> Value:
            name = self._name()
            scope.lines.append(f"  {name} = {text}")
            if scope.slots is not None and lanes > 1:
                scope.slots.append(len(scope.lines))
            return Value(self, name, element, lanes, scope)

        return self.once(text, write, scope)

    def _like(self, model: Value, other: Value | int) -> Value:
        if isinstance(other, int):
            return self.constant(other, model.element, model.lanes)
        return other

    def binary(self, op: str, a: Value, b: Value | int) -> Value:
        if (op, b) in (("add", 0), ("mul", 1)):
            return a
        b = self._like(a, b)
        return self.pure(f"{op} {a}, {b.text}", a.element, a.lanes, a, b)

    def compare(self, test: str, a: Value, b: Value | int) -> Value:
        b = self._like(a, b)
        return self.pure(f"{test} {a}, {b.text}", "i1", a.lanes, a, b)

    def select(self, condition: Value, yes: Value, no: Value | int) -> Value:
        no = self._like(yes, no)
        text = f"select {condition}, {yes}, {no}"
        return self.pure(text, yes.element, yes.lanes, condition, yes, no)

    def minimum(self, a: Value, b: Value | int) -> Value:
        return self.select(a < b, a, b)

    def maximum(self, a: Value, b: Value | int) -> Value:
        return self.select(a > b, a, b)

    def convert(self, op: str, value: Value, element: str, lanes: int = 0) -> Value:
        lanes = lanes or value.lanes
        if (element, lanes) == (value.element, value.lanes):
            return value
        return self.pure(f"{op} {value} to {type_of(element, lanes)}", element, lanes, value)

    def _call_text(self, name: str, returns: str, arguments: Sequence[Value]) -> str:
        types = ", ".join(argument.type for argument in arguments)
        self.module.definitions.setdefault(name, f"declare {returns} @{name}({types})")
        return f"call {returns} @{name}({', '.join(map(str, arguments))})"

    def call(self, callee: str | Value, returns: str, *arguments: Value | int) -> Value:
        """Call a function by name or address. The result of a void one is not to be used."""
        values = [self.value(argument) for argument in arguments]
        if isinstance(callee, str):
            text = self._call_text(callee, returns, values)
        else:
            text = f"call {returns} {callee.text}({', '.join(map(str, values))})"
        if returns != "void":
            return self.effect(text, returns)
        self.line(text)
        return self.literal("poison", WORD)

    def apply(self, name: str, *operands: Value) -> Value:
        """Call a function that has no effects, and whose result is like its first operand."""
        first = operands[0]
        text = self._call_text(name, first.type, operands)
        return self.pure(text, first.element, first.lanes, *operands)

    def intrinsic(self, name: str, *operands: Value) -> Value:
        return self.apply(f"llvm.{name}.{operands[0].suffix}", *operands)

    def read(self, name: str, *operands: Value) -> Value:
        """Call an intrinsic that reads memory, and whose result is like its last operand."""
        last = operands[-1]
        return self.effect(self._call_text(name, last.type, operands), last.element, last.lanes)

    def prefetch(self, place: Value) -> str:
        """The text of a request for a cache line, which need not exist."""
        to_read, keep, is_data = (self.constant(k, "i32") for k in (0, 3, 1))
        return self._call_text("llvm.prefetch.p0", "void", [place, to_read, keep, is_data])

    @contextmanager
    def interleaving(self, hints: Sequence[str]) -> Iterator[None]:
        """Spread instructions that may go anywhere evenly over the vector code written inside."""
        scope = self._scopes[-1]
        slots = scope.slots = [len(scope.lines)]
        yield
        scope.slots = None
        for number, hint in reversed(list(enumerate(hints))):
            scope.lines.insert(slots[number * len(slots) // len(hints)], f"  {hint}")

    # Vectors

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.is_constant:
            return self.literal(f"splat ({value})", value.element, lanes)
        return self.shuffle([0] * lanes, self.vector([value], lanes))

    def vector(self, items: Iterable[Value], lanes: int) -> Value:
        """A vector that starts with these items, each put in place before the next is asked for."""
        result = None
        for lane, item in enumerate(items):
            result = result or self.literal("poison", item.element, lanes)
            text = f"insertelement {result}, {item}, i32 {lane}"
            result = self.pure(text, item.element, lanes, result, item)
        assert result is not None
        return result

    def shuffle(self, lanes: Iterable[int], a: Value, b: Value | None = None) -> Value:
        """These lanes of `a` followed by `b`."""
        chosen = list(lanes)
        b = b or self.literal("poison", a.element, a.lanes)
        if len(chosen) == 1:
            source, lane = (a, b)[chosen[0] // a.lanes], chosen[0] % a.lanes
            return self.pure(f"extractelement {source}, i32 {lane}", a.element, 1, source)
        text = f"shufflevector {a}, {b}, {self.sequence(chosen, 'i32')}"
        return self.pure(text, a.element, len(chosen), a, b)

    def repeat(self, value: Value, lanes: int) -> Value:
        """Copies of a vector. Made in place, so that they all share the original's register."""
        if value.lanes == lanes:
            return value
        chosen = self.sequence((lane % value.lanes for lane in range(lanes)), "i32")
        text = f"shufflevector {value}, {value.type} poison, {chosen}"
        return self.once(text, lambda: self.effect(text, value.element, lanes))

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """Equal parts, followed by copies of the first if their number is not a power of two."""
        parts = [*parts, *[parts[0]] * ((1 << (len(parts) - 1).bit_length()) - len(parts))]
        if len(parts) == 1:
            return parts[0]
        if parts[0].lanes == 1:
            return self.vector(parts, len(parts))
        half = len(parts) // 2
        low, high = self.concatenate(parts[:half]), self.concatenate(parts[half:])
        return self.shuffle(range(2 * low.lanes), low, high)

    def halves(self, value: Value) -> tuple[Value, Value]:
        half = value.lanes // 2
        return self.shuffle(range(half), value), self.shuffle(range(half, 2 * half), value)

    # The stack

    def stack(self, element: str, length: Value | int) -> Value:
        """Memory for the whole call. A length that varies must come from outside all loops."""
        name = self._name()
        lines = self._allocations if isinstance(length, int) else self._entry.lines
        lines.append(f"  {name} = alloca {element}, {self.value(length)}, align 64")
        return Value(self, name, "ptr", 1, self._entry)

    def variable(self, initial: Value | int, *, at_entry: bool = False) -> StackVariable:
        """A variable that is set here, or to a constant when the function starts."""
        initial = self.value(initial)
        pointer = self.stack(initial.type, 1)
        (self._entry if at_entry else self._scopes[-1]).lines.append(
            f"  store {initial}, {pointer}"
        )
        return StackVariable(pointer, initial.element, initial.lanes)

    # Control flow

    @contextmanager
    def _scope(self, *, conditional: bool = False) -> Iterator[None]:
        depth = len(self._scopes)
        scope = _Scope(depth, depth if conditional else self._scopes[-1].floor)
        self._scopes.append(scope)
        yield
        self._scopes.pop().is_open = False
        self._scopes[-1].lines += scope.lines

    def _label(self, name: str) -> None:
        self._scopes[-1].lines.append(f"{name[1:]}:")

    def _enter(self, name: str) -> None:
        self.line(f"br label {name}")
        self._label(name)

    @contextmanager
    def when(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        body, end = self._name(), self._name()
        with self._scope(conditional=True):
            self.line(f"br {condition}, label {body}, label {end}{', !prof !0' if rare else ''}")
            self._label(body)
            yield
            self._enter(end)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Like `for index in range(start, stop, step)`."""
        start, stop = self.value(start), self.value(stop)
        before, body, latch, end, following = (self._name() for _ in range(5))
        runs = start < stop
        with self._scope():
            self.line(f"br {runs}, label {before}, label {end}")
            self._label(before)
            self._enter(body)
            index = self.effect(f"phi i64 [{start.text}, {before}], [{following}, {latch}]", WORD)
            yield index
            self._enter(latch)
            self.line(f"{following} = add nsw {index}, {step}")
            again = self.effect(f"icmp slt i64 {following}, {stop.text}", "i1")
            self.line(f"br {again}, label {body}, label {end}")
            self._label(end)

    @contextmanager
    def forever(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. Gives a function that leaves it if a condition holds."""
        body, end = self._name(), self._name()

        def leave_if(condition: Value) -> None:
            rest = self._name()
            self.line(f"br {condition}, label {end}, label {rest}")
            self._label(rest)

        with self._scope():
            self._enter(body)
            yield leave_if
            self.line(f"br label {body}")
            self._label(end)

    @contextmanager
    def leavable_loop(
        self, start: Value, stop: Value, step: int = 1
    ) -> Iterator[tuple[Value, Callable[[Value], None]]]:
        """As `loop`, and also gives a function that leaves it if a condition holds."""
        following = self.variable(start)
        with self.forever() as leave_if:
            index = following.get()
            leave_if(index >= stop)
            following.set(index + step)
            yield index, leave_if

    def leave(self, result: Value | int | None = None) -> None:
        self.line("ret void" if result is None else f"ret {self.value(result)}")
        self._label(self._name())

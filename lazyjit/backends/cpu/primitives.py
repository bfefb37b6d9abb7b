"""Render scalar primitives and routines, on scalars and on vectors alike.

Without mask registers, a comparison yields lanes of all ones or all zeros, as wide as its operands.
Logic on bools is done on such integers, because LLVM would pack and unpack vectors of `i1`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from lazyjit.backends.cpu import avx512
from lazyjit.backends.cpu.builder import BYTES, FLOATS, WORD, FunctionBuilder, Value
from lazyjit.backends.cpu.target import Target
from lazyjit.ir.routine import Code, Instruction, Routine
from lazyjit.ir.scalar import BOOL, EXTENSIONS, DType

_BYTE: DType = np.dtype(np.uint8)
_DOUBLE: DType = np.dtype(np.float64)

# By kind of operand: float, signed, unsigned.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
}
_SHIFTS = ("shl", "shr")
_TESTS = {
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {name: name for name in ("sqrt", "fma", "floor", "ceil", "trunc", "rint")}
_INTRINSICS["popcount"] = "ctpop"


def element_of(dtype: DType) -> str:
    """The LLVM type of an element in memory."""
    return FLOATS[dtype.itemsize // 8] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


class Arithmetic:
    """Writes primitives into a function. A scalar operand has the same value in all lanes."""

    def __init__(self, code: FunctionBuilder, target: Target, usual_bytes: int) -> None:
        self.code = code
        self.target = target
        self.usual_mask = f"i{8 * usual_bytes}"
        self.usual_lanes = target.register_bytes // usual_bytes
        self._masks: dict[str, str] = {}  # the type that each comparison yields at no cost
        self.existing: Callable[[], Value | None] = lambda: None  # the lanes, if some may be idle

    def constant(self, dtype: DType, bits: bytes) -> Value:
        if dtype == BOOL:
            return self.code.constant(any(bits), "i1")
        integer = np.frombuffer(bits, f"i{dtype.itemsize}")[0]
        if dtype.kind == "f":
            text = f"bitcast (i{8 * dtype.itemsize} {integer} to {element_of(dtype)})"
            return self.code.literal(text, element_of(dtype))
        return self.code.constant(int(integer), element_of(dtype))

    def widen(self, value: Value, lanes: int) -> Value:
        code = self.code
        if value.lanes == lanes or value.is_constant:
            return code.splat(value, lanes)
        if value.element == "i1":
            if self.target.has_mask_registers:
                return code.splat(value, lanes)
            value = code.convert("sext", value, self.usual_mask)
        in_register = self.target.register_bytes // BYTES[value.element]
        return code.repeat(code.splat(value, min(lanes, in_register)), lanes)

    # Bools

    def condition(self, truth: Value) -> Value:
        """A bool as `i1`."""
        return truth if truth.element == "i1" else truth < 0

    def test(self, predicate: str, a: Value, b: Value | int) -> Value:
        truth = self.code.compare(predicate, a, b)
        self._masks[truth.text] = f"i{8 * BYTES[a.element]}"
        return truth

    def resized(self, value: Value, element: str, extend: str = "sext") -> Value:
        narrows = int(element[1:]) < int(value.element[1:])
        return self.code.convert("trunc" if narrows else extend, value, element)

    def _natural_mask(self, truth: Value) -> str:
        if truth.element != "i1":
            return truth.element
        return self._masks.get(truth.text, self.usual_mask)

    def masks(self, *truths: Value) -> list[Value]:
        """Bools in one form, which suits logic."""
        if truths[0].lanes == 1 or self.target.has_mask_registers:
            return [self.condition(truth) for truth in truths]
        narrowest = min(map(self._natural_mask, truths), key=BYTES.__getitem__)
        return [self.resized(truth, narrowest) for truth in truths]

    def negated(self, truth: Value) -> Value:
        return self.code.binary("xor", self.masks(truth)[0], -1)

    def settled(self, parts: Sequence[Value], dtypes: Sequence[DType], lanes: int) -> list[Value]:
        """Values in a form that depends only on their dtypes and lanes, as variables need."""

        def settle(value: Value, dtype: DType) -> Value:
            if dtype != BOOL:
                return value
            if lanes == 1 or self.target.has_mask_registers:
                return self.condition(value)
            return self.resized(value, self.usual_mask)

        return [settle(self.widen(x, lanes), dtype) for x, dtype in zip(parts, dtypes, strict=True)]

    def to_memory(self, value: Value, dtype: DType) -> Value:
        return self.cast(value, BOOL, _BYTE) if dtype == BOOL else value

    def from_memory(self, value: Value, dtype: DType) -> Value:
        return self.cast(value, _BYTE, BOOL) if dtype == BOOL else value

    def any(self, truth: Value) -> Value:
        """Whether a bool is true in some lane."""
        if truth.lanes == 1:
            return self.condition(truth)
        (mask,) = self.masks(truth)
        while (
            mask.element != "i1" and mask.lanes * BYTES[mask.element] > self.target.register_bytes
        ):
            low, high = self.code.halves(mask)
            mask = low | high
        return self.code.convert("bitcast", self.condition(mask), f"i{mask.lanes}", 1).differs(0)

    # Routines

    def apply(self, routine: Routine, operands: Sequence[Value]) -> list[Value]:
        return self._run(self.target.code_of(routine), operands)

    def _run(self, routine: Code, operands: Sequence[Value]) -> list[Value]:
        instructions, results = routine
        values: list[Value] = []
        finals: dict[int, list[Value]] = {}  # of each loop, by its position
        for instruction in instructions:
            if instruction.op == "input":
                assert isinstance(instruction.detail, int)
                values.append(operands[instruction.detail])
            elif instruction.op == "const":
                assert isinstance(instruction.detail, bytes)
                values.append(self.constant(instruction.dtype, instruction.detail))
            elif instruction.op == "final":
                assert isinstance(instruction.detail, int)
                values.append(finals[instruction.operands[0]][instruction.detail])
            elif isinstance(instruction.detail, Code):
                given = [values[i] for i in instruction.operands]
                key = (instruction.detail, *(value.text for value in given))
                loop = partial(self._loop, instruction.detail, given)
                finals[len(values)] = self.code.once(key, loop)
                values.append(finals[len(values)][0])
            else:
                lanes = max(values[i].lanes for i in instruction.operands)
                arguments = [self.widen(values[i], lanes) for i in instruction.operands]
                if instruction.op in _SHIFTS:
                    # Unlike a widened one, LLVM sees that this count is the same in all lanes.
                    arguments[1] = self.code.splat(values[instruction.operands[1]], lanes)
                source = instructions[instruction.operands[-1]].dtype
                values.append(self._primitive(instruction, source, arguments))
        return [values[i] for i in results]

    def _loop(self, body: Code, operands: Sequence[Value]) -> list[Value]:
        """Lanes that have finished keep their values, and those that do not exist never start."""
        code, lanes = self.code, max(operand.lanes for operand in operands)
        dtypes = [body.instructions[k].dtype for k in body.results]
        first, *rest = (self.widen(operand, lanes) for operand in operands[: len(dtypes)])
        if lanes > 1 and (exist := self.existing()) is not None:
            first = code.binary("and", *self.masks(first, exist))
        state = [code.variable(x) for x in self.settled([first, *rest], dtypes, lanes)]
        with code.forever() as leave_if:
            now = [variable.get() for variable in state]
            leave_if(self.any(now[0]).equals(0))
            following = self.settled(self._run(body, [*now, *operands[len(now) :]]), dtypes, lanes)
            for variable, old, new in zip(state, now, following, strict=True):
                variable.set(code.select(self.condition(now[0]), new, old) if lanes > 1 else new)
        return [variable.get() for variable in state]

    def _primitive(self, instruction: Instruction, source: DType, operands: list[Value]) -> Value:
        code = self.code
        op, dtype, _, detail = instruction
        if op == "cast" or (op == "bitcast" and BOOL in (source, dtype)):
            return self.cast(operands[0], source, dtype)
        if source == BOOL:
            return self._on_bools(instruction, operands)
        first, kind = operands[0], "fiu".index(source.kind)
        if op == "div" and first.element == WORD and first.lanes > 1:
            return self._word_quotient(source, *operands)
        if op in _BINARY:
            return code.binary(_BINARY[op][kind], *operands)
        if op in _TESTS:
            return self.test(_TESTS[op][kind], *operands)
        if op in EXTENSIONS:
            return avx512.extension(instruction, operands)
        if op in _INTRINSICS:
            return code.intrinsic(_INTRINSICS[op], *operands)
        match op, source.kind:
            case "select", _:
                return code.select(self.condition(first), *operands[1:])
            case "bitcast", _:
                return code.convert("bitcast", first, element_of(dtype))
            case "muladd" | "residual", "f" if self.target.has_fma:
                return code.intrinsic("fma", *operands)
            case "residual", _:
                return self._residual(source, *operands)
            case "muladd" | "fma", _:
                product = code.binary(_BINARY["mul"][kind], first, operands[1])
                return code.binary(_BINARY["add"][kind], product, operands[2])
            case "neg", "f":
                return code.pure(f"fneg {first}", first.element, first.lanes, first)
            case "neg", _:
                return code.constant(0, first.element, first.lanes) - first
            case "abs", "f":
                return code.intrinsic("fabs", first)
            case "abs", "i":
                return code.intrinsic("abs", first, code.constant(False, "i1"))
            case "abs", "u":
                return first
            case "not", _:
                return code.binary("xor", first, -1)
        key = (op, detail, *(operand.text for operand in operands))
        return code.once(key, lambda: self._with_memory(instruction, source, operands))

    def _residual(self, dtype: DType, a: Value, b: Value, total: Value) -> Value:
        """Dekker's product of halves, which is many times faster than an emulated FMA."""
        code = self.code

        def halves(x: Value) -> tuple[Value, Value]:
            bits = code.convert("bitcast", x, f"i{8 * dtype.itemsize}")
            high = code.convert("bitcast", bits & (-2 << np.finfo(dtype).nmant // 2), x.element)
            return high, code.binary("fsub", x, high)

        for pair in itertools.product(halves(a), halves(b)):
            total = code.binary("fadd", code.binary("fmul", *pair), total)
        return total

    def _on_bools(self, instruction: Instruction, operands: list[Value]) -> Value:
        code = self.code
        if instruction.op in ("and", "or", "xor"):
            return code.binary(instruction.op, *self.masks(*operands))
        if instruction.op == "not":
            return self.negated(*operands)
        if instruction.op == "select":
            chosen, yes, no = self.masks(*operands)
            return (chosen & yes) | (code.binary("xor", chosen, -1) & no)
        numbers = [self.to_memory(operand, BOOL) for operand in operands]
        result = self._primitive(instruction, _BYTE, numbers)
        return result if instruction.op in _TESTS else self.from_memory(result, instruction.dtype)

    def cast(self, value: Value, source: DType, dtype: DType) -> Value:
        code = self.code
        element = element_of(dtype)
        if dtype == BOOL:
            return self.test(_TESTS["ne"][source.kind != "f"], value, 0)
        if source == BOOL:
            return code.select(self.condition(value), code.constant(1, element, value.lanes), 0)
        if source.kind != "f":
            extend = "sext" if source.kind == "i" else "zext"
            if dtype.kind != "f":
                return self.resized(value, element, extend)
            if source == np.int64 and dtype == np.float64 and not self._converts_words(value):
                return self._word_to_double(value)
            return code.convert("sitofp" if source.kind == "i" else "uitofp", value, element)
        if dtype.kind == "f":
            return code.convert("fpext" if dtype == np.float64 else "fptrunc", value, element)
        # Narrow results wrap, as they do in NumPy on the usual processors.
        if np.can_cast(dtype, np.int32):
            return self.resized(self._truncated("fptosi", value, "i32"), element)
        op = "fptoui" if dtype == np.uint64 else "fptosi"
        if self._converts_words(value):
            return self.resized(self._truncated(op, value, WORD), element)
        return self.resized(code.once((op, value.text), lambda: self._to_word(op, value)), element)

    def _truncated(self, op: str, value: Value, element: str) -> Value:
        whole = self.code.convert(op, value, element)
        return self.code.pure(f"freeze {whole}", element, whole.lanes, whole)

    def _to_word(self, op: str, value: Value) -> Value:
        """Convert by way of 32 bits, which one instruction can do, unless a lane is too large."""
        code = self.code
        narrow = self._truncated("fptosi", value, "i32")
        result = code.variable(code.convert("sext", narrow, WORD))
        fits = self.test("fcmp olt", code.intrinsic("fabs", value), 2**31)
        with code.when(self.any(self.negated(fits)), rare=True):
            result.set(self._truncated(op, value, WORD))
        return result.get()

    def _word_quotient(self, dtype: DType, a: Value, b: Value) -> Value:
        """No vector unit divides integers. Doubles give the same answer while they are exact."""
        code, op = self.code, _BINARY["div"]["fiu".index(dtype.kind)]
        if b.is_constant:
            return code.binary(op, a, b)

        def divide() -> Value:
            ratio = code.binary("fdiv", *(self.cast(x, dtype, _DOUBLE) for x in (a, b)))
            result = code.variable(self.cast(ratio, _DOUBLE, np.dtype(np.int64)))
            shifted = a + 2**52 if dtype.kind == "i" else a
            with code.when(self.any(self.test("icmp uge", shifted, 2**53)), rare=True):
                quotients = code.stack(WORD, a.lanes)
                with each_lane([a, b], a.lanes) as (lane, elements):
                    quotients.at(lane).store(code.binary(op, *elements))
                result.set(quotients.load(WORD, a.lanes))
            return result.get()

        return code.once((op, a.text, b.text), divide)

    def _converts_words(self, value: Value) -> bool:
        """Whether one instruction converts between these 64-bit integers and floats."""
        return value.lanes == 1 or self.target.has_mask_registers or not self.target.is_x86

    def _word_to_double(self, value: Value) -> Value:
        """Plant each half in the significand of a large number. Only the last sum rounds."""
        code = self.code

        def planted(half: Value, host: float) -> Value:
            bits = int(np.float64(host).view(np.int64))
            return code.convert("bitcast", code.binary("xor", half, bits), "double")

        high_host, low_host = 2.0**84 + 2.0**63, 2.0**52
        high = planted(code.binary("lshr", value, 32), high_host)
        hosts = code.constant(high_host + low_host, "double", value.lanes)
        low = planted(value & 0xFFFFFFFF, low_host)
        return code.binary("fadd", code.binary("fsub", high, hosts), low)

    def gather(self, base: Value, offsets: Value, element: str) -> Value:
        """Gather instructions gain little at best, and with Intel's security fixes lose 3 times."""
        if offsets.lanes == 1:
            return base.at(offsets, element).load(element)
        places = (base.at(lane_of(offsets, k), element) for k in range(offsets.lanes))
        return self.code.vector((x.load(element, pinned=True) for x in places), offsets.lanes)

    def _with_memory(self, instruction: Instruction, source: DType, operands: list[Value]) -> Value:
        code = self.code
        op, dtype, _, detail = instruction
        if op == "lookup":
            assert isinstance(detail, bytes)
            index = self.cast(operands[0], source, np.dtype(np.int64))
            return self.from_memory(
                self.gather(code.table(detail), index, element_of(dtype)), dtype
            )
        assert isinstance(detail, str)
        if op == "libm":
            return self._library_call(detail, operands)
        if op == "extern":
            zeros = code.constant(0, element_of(dtype), operands[0].lanes)
            return self._where(
                operands[0], zeros, partial(code.call, detail, zeros.element), operands[1:]
            )
        rare, usual, *arguments = operands
        result = code.variable(usual)
        with code.when(self.any(rare), rare=True):
            result.set(self._library_call(detail, arguments, (rare, usual)))
        return result.get()

    def _library_call(
        self, name: str, operands: Sequence[Value], only: tuple[Value, Value] | None = None
    ) -> Value:
        """Call the C library for each lane, or only for some, with the others given."""
        code = self.code
        first = operands[0]

        def call(*arguments: Value) -> Value:
            doubles = [code.convert("fpext", argument, "double") for argument in arguments]
            return code.convert("fptrunc", code.apply(name, *doubles), first.element)

        if first.lanes == 1:
            return call(*operands)
        rare, usual = only or (code.constant(True, "i1", first.lanes), first)
        return self._where(rare, usual, call, operands)

    def _where(
        self, wanted: Value, usual: Value, call: Callable[..., Value], operands: Sequence[Value]
    ) -> Value:
        """The usual value, but in the wanted lanes what a call on scalars gives."""
        results, flags = spill(usual), self.to_memory(wanted, BOOL)
        with (
            each_lane([flags, *operands], usual.lanes) as (lane, (needed, *arguments)),
            self.code.when(needed.differs(0)),
        ):
            results.at(lane, usual.element).store(call(*arguments))
        return results.load(usual.element, usual.lanes)


def spill(value: Value) -> Value:
    place = value.code.stack(value.element, value.lanes)
    place.store(value)
    return place


def lane_of(vector: Value, lane: Value | int) -> Value:
    """Loading a lane is cheaper than extracting it, which LLVM would do were it not pinned."""
    if vector.lanes == 1:
        return vector
    return spilled(vector).at(lane, vector.element).load(vector.element, pinned=True)


def spilled(vector: Value) -> Value:
    """The address of a copy that may only be read."""
    return vector.code.once(("spill", vector.text), lambda: spill(vector))


@contextmanager
def each_lane(
    vectors: Sequence[Value], count: Value | int, start: Value | int = 0, step: int = 1
) -> Iterator[tuple[Value, list[Value]]]:
    """Loop over some lanes of some vectors. Gives the lane, and their elements there."""
    for vector in vectors:
        spilled(vector)
    with vectors[0].code.loop(start, count, step) as lane:
        yield lane, [lane_of(vector, lane) for vector in vectors]

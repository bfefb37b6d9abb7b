"""Generate the builtins that allocate a plan's arrays, run its launches and check its inputs.

Each reads a table of words, which is its `self`. The function that lays out a table stands next to
the one that generates its reader.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import IntEnum
from itertools import accumulate, chain
from typing import TYPE_CHECKING

from lazyjit.backends.cpu.machine import WORD
from lazyjit.backends.cpu.native import abi, pool
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType
from lazyjit.ir.strides import reach_of
from lazyjit.structs import TupleStruct

if TYPE_CHECKING:
    from lazyjit.backends.cpu.builder import FunctionBuilder, Module, Value

_STACKED_FLAG_WORDS = 8


class ArraySpec(TupleStruct):
    """An array to allocate or expect. A table has the dtype's address, so its builtin holds it."""

    dtype: DType
    shape: Shape
    strides: tuple[int, ...]

    @property
    def words(self) -> list[int]:
        return [id(self.dtype), len(self.shape), *self.shape, *self.strides]


class CellKind(IntEnum):
    """Where a cell, the word that gives kernels an address or a scalar, gets its value."""

    INPUT = 0
    OUTPUT = 1
    FLOAT = 2
    INTEGER = 3
    BOOL = 4
    STACK = 5  # this many bytes of it
    FLAGS = 6  # this many words of zeros, which follow the outputs if a kernel has set any


class Job(TupleStruct):
    """Units `begin` to `end` of a launch, which can keep `team` threads busy."""

    kernel: int
    begin: int
    end: int
    team: int
    urgency: int
    arguments: list[int]


def define(module: Module) -> None:
    for name in ("numpy_ndarray", "lazyjit_TypeError", "_Py_NoneStruct"):
        module.definitions[f"@{name}"] = f"@{name} = external global i8"
    _new_outputs(module.function("new_outputs", "ptr", "ptr", "ptr", WORD, hidden=True))
    _run_jobs(module.function("run_jobs", "ptr", "ptr", "ptr", WORD, "ptr", WORD, hidden=True))
    _tiles(module.function("tiles", "void", "ptr", "ptr", WORD, WORD))
    for name, generate in METHODS.items():
        generate(module.function(name, "ptr", "ptr", "ptr", WORD))


def _own_table(code: FunctionBuilder) -> Value:
    return abi.field(code.parameters[0], "data")


class _TableReader:
    """Reads the words of a table in order."""

    def __init__(self, table: Value) -> None:
        self._cursor = table.code.variable(table)

    def span(self, words: Value | int) -> Value:
        start = self._cursor.get()
        self._cursor.set(start.at(words))
        return start

    def next(self, element: str = WORD) -> Value:
        return self.span(1).load(element)

    def layout(self) -> tuple[Value, Value, Value, Value]:
        dtype, ndim = self.next("ptr"), self.next()
        return dtype, ndim, self.span(ndim), self.span(ndim)


def _fail_if(code: FunctionBuilder, condition: Value, *owned: Value) -> None:
    with code.when(condition, rare=True):
        for reference in owned:
            code.call("Py_DecRef", "void", reference)
        code.leave(code.constant(0, "ptr"))


def _require(condition: Value, message: str) -> None:
    code = condition.code
    with code.when(code.binary("xor", condition, -1), rare=True):
        error = code.literal("@lazyjit_TypeError", "ptr")
        code.call("PyErr_SetString", "void", error, code.table(message.encode() + b"\0"))
        code.leave(code.constant(0, "ptr"))


def allocation_table(inputs: int, outputs: Sequence[ArraySpec | int]) -> list[int]:
    """For `allocate(*inputs)`, which lists a new array for a layout and that input for a number."""
    entries = ([x] if isinstance(x, int) else [-1, *x.words] for x in outputs)
    return [inputs, len(outputs), *chain.from_iterable(entries)]


def _new_outputs(code: FunctionBuilder) -> None:
    words, inputs, given = code.parameters
    table, null = _TableReader(words), code.constant(0, "ptr")
    _require(table.next() <= given, "a plan was given too few arrays")
    count = table.next()
    outputs = code.call("PyList_New", "ptr", count)
    _fail_if(code, outputs.equals(0))
    with code.loop(0, count) as index:
        number, array = table.next(), code.variable(null)
        with code.when(number >= 0):
            array.set(inputs.at(number).load("ptr"))
            code.call("Py_IncRef", "void", array.get())
        with code.when(number < 0):
            dtype, ndim, shape, strides = table.layout()
            code.call("Py_IncRef", "void", dtype)
            kind, rank = code.literal("@numpy_ndarray", "ptr"), code.convert("trunc", ndim, "i32")
            rest = shape, strides, null, code.constant(0, "i32"), null
            array.set(code.call("numpy_new_array", "ptr", kind, dtype, rank, *rest))
        _fail_if(code, array.get().equals(0), outputs)
        code.call("PyList_SetItem", "i32", outputs, index, array.get())
    code.leave(outputs)


def _allocate(code: FunctionBuilder) -> None:
    code.leave(code.call("new_outputs", "ptr", _own_table(code), *code.parameters[1:]))


def launch_table(cells: Sequence[tuple[CellKind, int]], jobs: Sequence[Job]) -> list[int]:
    """For `launch(outputs, threads, *inputs, *scalars)`. With 0 threads, it keeps the GIL.

    The cells number the inputs and scalars together.
    """
    made = CellKind.OUTPUT, CellKind.STACK, CellKind.FLAGS
    given = [number for source, number in cells if source not in made]
    words = [max(given, default=-1) + 1, len(cells), *chain.from_iterable(cells), len(jobs)]
    for *header, arguments in jobs:
        words += [*header, len(arguments), *arguments]
    return words


def _fill(code: FunctionBuilder, cell: Value, source: Value, number: Value) -> None:
    """Put an address, or a number, in a cell."""
    _, given, _, outputs, _ = code.parameters
    with code.when(source.equals(CellKind.STACK)):
        cell.store(code.effect(f"alloca i8, {number}, align 64", "ptr"))
    with code.when(source.equals(CellKind.OUTPUT)):
        cell.store(abi.field(code.call("PyList_GetItem", "ptr", outputs, number), "data"))
    with code.when(source.equals(CellKind.INPUT)):
        array, ndarray = given.at(number).load("ptr"), code.literal("@numpy_ndarray", "ptr")
        with code.when(abi.field(array, "type").differs(ndarray), rare=True):
            is_array = code.call("PyType_IsSubtype", "i32", abi.field(array, "type"), ndarray)
            _require(is_array.differs(0), "the CPU backend runs on NumPy arrays only")
        cell.store(abi.field(array, "data"))
    with code.when((source >= CellKind.FLOAT) & (source <= CellKind.BOOL)):
        item = given.at(number).load("ptr")
        with code.when(source.equals(CellKind.FLOAT)):
            cell.store(code.call("PyFloat_AsDouble", "double", item))
        with code.when(source.equals(CellKind.INTEGER)):
            cell.store(code.call("PyLong_AsUnsignedLongLongMask", WORD, item))
        with code.when(source.equals(CellKind.BOOL)):
            cell.store(code.convert("sext", code.call("PyObject_IsTrue", "i32", item), WORD))
        _fail_if(code, code.call("PyErr_Occurred", "ptr").differs(0))


class _Flags:
    """The memory of a launch's flags. The few of a small plan are on the stack."""

    def __init__(self, cell: Value, words: Value) -> None:
        code, self._words = cell.code, words
        zeros = code.constant(0, WORD, _STACKED_FLAG_WORDS)
        start = code.variable(code.variable(zeros).pointer)
        with code.when(words > _STACKED_FLAG_WORDS):
            start.set(code.call("PyMem_Calloc", "ptr", words, 8))
            with code.when(start.get().equals(0), rare=True):
                code.leave(code.call("PyErr_NoMemory", "ptr"))
        self._start = start.get()
        with code.when(words > 0):
            cell.store(self._start)

    def append_if_set(self, outputs: Value) -> None:
        """Add them to the list as `bytes`, and free them."""
        code, start, words = self._start.code, self._start, self._words
        merged, failed = code.variable(0), code.variable(code.constant(False, "i1"))
        with code.loop(0, words) as index:
            merged.set(merged.get() | start.at(index).load())
        with code.when(merged.get().differs(0), rare=True):
            report = code.call("PyBytes_FromStringAndSize", "ptr", start, words * 8)
            failed.set(report.equals(0))
            with code.when(report.differs(0)):
                failed.set(code.call("PyList_Append", "i32", outputs, report).differs(0))
                code.call("Py_DecRef", "void", report)
        with code.when(words > _STACKED_FLAG_WORDS):
            code.call("PyMem_Free", "void", start)
        _fail_if(code, failed.get())


def _run_jobs(code: FunctionBuilder) -> None:
    """Gives the outputs, or null with an exception set."""
    words, _, given, outputs, threads = code.parameters
    table = _TableReader(words)
    _require(table.next() <= given, "a plan was given too few arguments")
    count = table.next()
    cells = code.effect(f"alloca i64, {count}", "ptr")
    flag_cell, flag_words = code.variable(cells), code.variable(0)
    with code.loop(0, count) as index:
        source, number = table.next(), table.next()
        _fill(code, cells.at(index), source, number)
        with code.when(source.equals(CellKind.FLAGS)):
            flag_cell.set(cells.at(index))
            flag_words.set(number)
    flags = _Flags(flag_cell.get(), flag_words.get())

    callers, state = pool.shared(code, pool.CALLERS), code.variable(code.constant(0, "ptr"))
    with code.when(threads > 0):
        state.set(code.call("PyEval_SaveThread", "ptr"))
        pool.update("add", callers, 1)
    with code.loop(0, table.next()):
        kernel = table.next("ptr")
        begin, end, team, urgency = (table.next() for _ in range(4))
        arguments = table.span(table.next())
        # Every other caller is using a core already.
        wanted = code.minimum(team, threads - code.maximum(pool.peek(callers) - 1, 0))
        code.call("share", "void", kernel, arguments, cells, begin, end, wanted, urgency)
    with code.when(threads > 0):
        pool.update("add", callers, -1)
        code.call("PyEval_RestoreThread", "void", state.get())
    flags.append_if_set(outputs)
    code.leave(outputs)


def _launch(code: FunctionBuilder) -> None:
    _, arguments, count = code.parameters
    outputs, threads = (arguments.at(k).load("ptr") for k in range(2))
    rest = arguments.at(2), count - 2, outputs, code.call("PyLong_AsSsize_t", WORD, threads)
    _fail_if(code, code.call("run_jobs", "ptr", _own_table(code), *rest).equals(0))
    none = code.literal("@_Py_NoneStruct", "ptr")
    code.call("Py_IncRef", "void", none)
    code.leave(none)


def tiles_arguments(tiles: Sequence[Sequence[Job]]) -> list[int]:
    """For the kernel `tiles`, whose units are lists of jobs. Jobs may share their arguments."""
    starts = list(accumulate((4 * len(jobs) for jobs in tiles), initial=len(tiles) + 1))
    calls: list[int] = []
    shared: list[int] = []
    places: dict[int, int] = {}
    for job in chain.from_iterable(tiles):
        if id(job.arguments) not in places:
            places[id(job.arguments)] = starts[-1] + len(shared)
            shared += job.arguments
        calls += job.kernel, places[id(job.arguments)], job.begin, job.end
    return starts + calls + shared


def _tiles(code: FunctionBuilder) -> None:
    words, cells, first, last = code.parameters
    with code.loop(words.at(first).load(), words.at(last).load(), 4) as call:
        place, begin, end = (words.at(call + k).load() for k in (1, 2, 3))
        code.call(words.at(call).load("ptr"), "void", words.at(place), cells, begin, end)
    code.leave()


def direct_table(allocation: list[int], launch: list[int]) -> list[int]:
    """For `direct(*inputs, *scalars)`, which allocates, launches with the GIL held, and lists."""
    return [len(allocation), *allocation, *launch]


def _direct(code: FunctionBuilder) -> None:
    table, given = _TableReader(_own_table(code)), code.parameters[1:]
    outputs = code.call("new_outputs", "ptr", table.span(table.next()), *given)
    _fail_if(code, outputs.equals(0))
    done = code.call("run_jobs", "ptr", table.span(0), *given, outputs, 0)
    _fail_if(code, done.equals(0), outputs)
    code.leave(outputs)


def guard_table(
    arrays: Sequence[tuple[ArraySpec, bool]],
    written: Collection[int],
    are_apart: int,
    entries: Sequence[tuple[int, ...]],
    variables: Sequence[tuple[int, ...]],
) -> list[int]:
    """For `guard(*arrays)`: are they so laid out and writeable, with the written ones apart?

    It also checks the value of each dictionary's key and context variable, all given by address.
    """
    words, targets = [len(arrays)], set(written)
    for number, (layout, writeable) in enumerate(arrays):
        low, high = reach_of(layout.shape, layout.strides, layout.dtype.itemsize)
        words += [abi.WRITEABLE * writeable, low, high, int(number in targets), *layout.words]
    words += len(targets), are_apart
    return [*words, len(entries), *chain(*entries), len(variables), *chain(*variables)]


def _is_borrowed(array: Value) -> Value:
    """1 unless the array, or else the plain array that is its base, owns the memory."""
    code, base = array.code, abi.field(array, "base")
    owner = code.variable(array)
    with code.when(base.differs(0)):
        is_plain = abi.field(base, "type").equals(code.literal("@numpy_ndarray", "ptr"))
        with code.when(is_plain):
            owner.set(base)
    flags = code.convert("zext", abi.field(owner.get(), "flags"), WORD)
    return code.convert("zext", (flags & abi.OWNDATA).equals(0), WORD)


def _sort(count: Value, keys: Value, *companions: Value) -> None:
    """Shell's sort of some words, and of other words along with them."""
    code, columns = count.code, (keys, *companions)
    gap = code.variable(count)
    with code.forever() as stop_if:
        stop_if(gap.get() <= 1)
        step = code.maximum(gap.get() * 5 // 11, 1)
        gap.set(step)
        with code.loop(step, count) as first:
            row, place = [column.at(first).load() for column in columns], code.variable(first)
            with code.forever() as settle_if:
                earlier = place.get() - step
                settle_if(earlier < 0)
                settle_if(keys.at(earlier).load() <= row[0])
                for column in columns:
                    column.at(earlier + step).store(column.at(earlier).load())
                place.set(earlier)
            for column, word in zip(columns, row, strict=True):
                column.at(place.get()).store(word)


def _any_overlap(count: Value, lows: Value, highs: Value, writes: Value) -> Value:
    """Whether a range of addresses that is written meets another. It reorders them."""
    code = count.code
    _sort(count, lows, highs, writes)
    end, written_end, found = (code.variable(0) for _ in range(3))
    with code.loop(0, count) as index:
        low, high = lows.at(index).load(), highs.at(index).load()
        is_written = writes.at(index).load().differs(0)
        with code.when(low < high):
            with code.when(low < code.select(is_written, end.get(), written_end.get())):
                found.set(1)
            end.set(code.maximum(end.get(), high))
            written_end.set(code.maximum(written_end.get(), code.select(is_written, high, 0)))
    return found.get().differs(0)


def _guard(code: FunctionBuilder) -> None:
    _, arrays, count = code.parameters
    table = _TableReader(_own_table(code))

    def refuse_if(condition: Value) -> None:
        with code.when(condition, rare=True):
            code.leave(code.call("PyBool_FromLong", "ptr", 0))

    refuse_if(table.next().differs(count))
    lows, highs, writes = (code.effect(f"alloca i64, {count}", "ptr") for _ in range(3))
    borrowed, borrowed_and_written = code.variable(0), code.variable(0)
    with code.loop(0, count) as index:
        array = arrays.at(index).load("ptr")
        refuse_if(abi.field(array, "type").differs(code.literal("@numpy_ndarray", "ptr")))
        flags = code.convert("zext", abi.field(array, "flags"), WORD)
        refuse_if((flags & (abi.WRITEABLE | abi.WARNS_ON_WRITE)).differs(table.next()))
        is_borrowed = _is_borrowed(array)
        data = code.convert("ptrtoint", abi.field(array, "data"), WORD)
        lows.at(index).store(data + table.next())
        highs.at(index).store(data + table.next())
        writes.at(index).store(is_written := table.next())
        borrowed.set(borrowed.get() + is_borrowed)
        borrowed_and_written.set(borrowed_and_written.get() | (is_borrowed & is_written))
        dtype, ndim, shape, strides = table.layout()
        actual = abi.field(array, "dtype")
        with code.when(actual.differs(dtype), rare=True):
            refuse_if(abi.field(actual, "type").differs(abi.field(dtype, "type")))
            refuse_if(abi.field(actual, "metadata").differs(0))
            refuse_if(code.call("numpy_same_dtype", "i8", actual, dtype).equals(0))
        refuse_if(code.convert("zext", abi.field(array, "ndim"), WORD).differs(ndim))
        with code.loop(0, ndim) as axis:
            for name, expected in (("shape", shape), ("strides", strides)):
                refuse_if(abi.field(array, name).at(axis).load().differs(expected.at(axis).load()))
    with code.when(table.next() > 0):
        refuse_if(_any_overlap(count, lows, highs, writes))
    null, are_apart = code.constant(0, "ptr"), table.next("ptr")
    is_in_doubt = borrowed_and_written.get().differs(0) & (borrowed.get() > 1)
    with code.when(is_in_doubt & are_apart.differs(0), rare=True):
        answer = code.call("PyObject_Vectorcall", "ptr", are_apart, arrays, count, null)
        _fail_if(code, answer.equals(0))
        is_true = code.call("PyObject_IsTrue", "i32", answer)
        code.call("Py_DecRef", "void", answer)
        refuse_if(is_true.differs(1))
    with code.loop(0, table.next()):
        dictionary, key, expected = (table.next("ptr") for _ in range(3))
        refuse_if(code.call("PyDict_GetItem", "ptr", dictionary, key).differs(expected))
    with code.loop(0, table.next()):
        variable, expected, found = table.next("ptr"), table.next("ptr"), code.variable(null)
        _fail_if(code, code.call("PyContextVar_Get", "i32", variable, null, found.pointer) < 0)
        code.call("Py_DecRef", "void", found.get())
        refuse_if(found.get().differs(expected))
    code.leave(code.call("PyBool_FromLong", "ptr", 1))


METHODS = {"allocate": _allocate, "launch": _launch, "direct": _direct, "guard": _guard}

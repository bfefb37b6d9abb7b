"""Generate a NumPy allocator that keeps freed blocks, whose pages are already mapped, for reuse.

It takes memory from NumPy's own allocator, and NumPy calls it with the GIL held. While any block
is pooled, the *reaper* runs: a plain thread that gives back those that nobody has wanted for a
second. It takes a block by swapping it out of its slot, so there is no lock for a fork to inherit,
and it knows nothing of Python, so an exit need not stop it.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lazyjit.backends.cpu.machine import WORD
from lazyjit.backends.cpu.native.pool import peek, update
from lazyjit.backends.cpu.target import Target

if TYPE_CHECKING:
    from lazyjit.backends.cpu.builder import FunctionBuilder, Module, Value

SMALLEST_POOLED = 2**16  # the C library reuses smaller blocks by itself
MOST_POOLED_BYTES = 2**29
# Blocks in use and pooled ones together may pass the most that were in use by this, and a quarter.
SPARE_BYTES = 2**25
_TICK_MICROSECONDS = 250_000
_IDLE_TICKS = 4
_SLOTS = 32
_ALIGNMENT = 64
# Large blocks all start at one offset in a page, where their elements would fight over the same
# cache sets. Successive blocks start this much further in, modulo a page.
_STAGGER, _PAGE = 17 * 64, 4096
_LARGEST_PAGE = 2**16

_ORIGIN, _CAPACITY = -2, -1  # words before a block
# Words of the state. The reaper changes only the first three, and empties slots.
_TICKS, _IS_REAPING, _MOST_IN_USE, _IN_USE, _FREES, _SHIFT, _ALARM, _FIRST_SLOT = range(8)
_BLOCK, _SIZE, _FREED_AT, _SERIAL = range(4)  # words of a slot
_SLOT_WORDS = 4


def _state(code: FunctionBuilder, word: int) -> Value:
    return code.literal("@blocks", "ptr").at(word)


def define(module: Module, target: Target) -> None:
    words = _FIRST_SLOT + _SLOTS * _SLOT_WORDS
    module.definitions["@blocks"] = f"@blocks = global [{words} x i64] zeroinitializer, align 8"
    _pooled_bytes(module.function("pooled_bytes", WORD))
    _evict(module.function("evict", "void", "ptr", WORD, hidden=True), target)
    _trim(module.function("trim", "void", WORD, hidden=True))
    _reap(module.function("reap", "void", "ptr", hidden=True))
    _start_reaper(module.function("start_reaper", "void", hidden=True))
    _release_pooled(module.function("release_pooled", "void"), target)
    _forget_reaper(module.function("forget_reaper", "void"))
    _malloc(module.function("pooled_malloc", "ptr", "ptr", WORD))
    _calloc(module.function("pooled_calloc", "ptr", "ptr", WORD, WORD))
    _realloc(module.function("pooled_realloc", "ptr", "ptr", "ptr", WORD))
    _free(module.function("pooled_free", "void", "ptr", "ptr", WORD))


def _add(place: Value, amount: Value | int) -> None:
    place.store(place.load() + amount)


def _padded(capacity: Value) -> Value:
    slack = capacity.code.constant(2 * _ALIGNMENT)
    return capacity + capacity.code.select(capacity < SMALLEST_POOLED, slack, slack + _PAGE)


def _release(block: Value) -> None:
    code, size = block.code, _padded(block.at(_CAPACITY).load())
    code.call("numpy_free", "void", code.constant(0, "ptr"), block.at(_ORIGIN).load("ptr"), size)


@contextmanager
def _each_slot(code: FunctionBuilder, *, is_full: bool = True) -> Iterator[Value]:
    with code.loop(0, _SLOTS) as number:
        slot = _state(code, _FIRST_SLOT).at(number * _SLOT_WORDS)
        block = peek(slot.at(_BLOCK))
        with code.when(block.differs(0) if is_full else block.equals(0)):
            yield slot


@contextmanager
def _taking(slot: Value) -> Iterator[Value]:
    """The slot's block, unless another thread has just taken it."""
    address = update("xchg", slot.at(_BLOCK), 0)
    with slot.code.when(address.differs(0)):
        yield slot.code.convert("inttoptr", address, "ptr")


def _pooled_bytes(code: FunctionBuilder) -> None:
    total = code.variable(0)
    with _each_slot(code) as slot:
        total.set(total.get() + peek(slot.at(_SIZE)))
    code.leave(total.get())


def _evict(code: FunctionBuilder, target: Target) -> None:
    """Free a slot's block. The C library might keep its pages, so `is_idle` drops them first."""
    slot, is_idle = code.parameters
    with _taking(slot) as block:
        if "linux" in target.triple:
            start = code.convert("ptrtoint", block, WORD)
            first = (start + (_LARGEST_PAGE - 1)) & -_LARGEST_PAGE
            length = ((start + block.at(_CAPACITY).load()) & -_LARGEST_PAGE) - first
            with code.when(is_idle.differs(0) & (length > 0)):
                code.call("madvise", "i32", first, length, code.constant(mmap.MADV_DONTNEED, "i32"))
        _release(block)
    code.leave()


def _trim(code: FunctionBuilder) -> None:
    """Free the oldest blocks, down to a number of bytes that is not negative."""
    (limit,) = code.parameters
    with code.forever() as leave_if:
        leave_if(code.call("pooled_bytes", WORD) <= limit)
        oldest = code.variable(_state(code, _FIRST_SLOT))
        serial = code.variable(_state(code, _FREES).load())
        with _each_slot(code) as slot, code.when(slot.at(_SERIAL).load() < serial.get()):
            oldest.set(slot)
            serial.set(slot.at(_SERIAL).load())
        code.call("evict", "void", oldest.get(), 0)
    code.leave()


def _reap(code: FunctionBuilder) -> None:
    is_reaping = _state(code, _IS_REAPING)
    with code.forever():
        alarm, no = _state(code, _ALARM).load("ptr"), code.constant(0, "i32")
        code.call("PyThread_acquire_lock_timed", "i32", alarm, _TICK_MICROSECONDS, no)
        then = update("add", _state(code, _TICKS), 1) - _IDLE_TICKS
        with _each_slot(code) as slot, code.when(peek(slot.at(_FREED_AT)) <= then):
            code.call("evict", "void", slot, 1)
            update("xchg", _state(code, _MOST_IN_USE), 0)
        with code.when(code.call("pooled_bytes", WORD).equals(0)):
            update("xchg", is_reaping, 0)
            # A block that came just now found the reaper still at work.
            with code.when(code.call("pooled_bytes", WORD).equals(0)):
                code.leave()
            with code.when(update("xchg", is_reaping, 1).differs(0)):
                code.leave()


def _start_reaper(code: FunctionBuilder) -> None:
    """See that the reaper runs. If it cannot, nothing may stay in the pool."""
    with code.when(update("xchg", _state(code, _IS_REAPING), 1).differs(0)):
        code.leave()
    alarm = _state(code, _ALARM)
    with code.when(alarm.load().equals(0)):
        alarm.store(code.call("PyThread_allocate_lock", "ptr"))
    with code.when(alarm.load().differs(0)):
        entry, nothing = code.literal("@reap", "ptr"), code.constant(0, "ptr")
        with code.when(code.call("PyThread_start_new_thread", "i32", entry, nothing).differs(-1)):
            code.leave()
    update("xchg", _state(code, _IS_REAPING), 0)
    code.call("trim", "void", 0)
    code.leave()


def _release_pooled(code: FunctionBuilder, target: Target) -> None:
    """Empty the pool, and wait for the reaper to leave: Python warns of a fork beside threads."""
    code.call("trim", "void", 0)
    update("xchg", _state(code, _MOST_IN_USE), 0)
    with code.forever() as leave_if:
        leave_if(peek(_state(code, _IS_REAPING)).equals(0))
        alarm = _state(code, _ALARM).load("ptr")
        code.call("PyThread_acquire_lock", "i32", alarm, code.constant(0, "i32"))
        code.call("PyThread_release_lock", "void", alarm)
        if "windows" in target.triple:
            code.call("Sleep", "void", code.constant(1, "i32"))
        else:
            code.call("usleep", "i32", code.constant(200, "i32"))
    code.leave()


def _forget_reaper(code: FunctionBuilder) -> None:
    """For a child process. Another thread may have freed a block just before the fork."""
    _state(code, _IS_REAPING).store(0)
    _state(code, _ALARM).store(0)
    code.call("trim", "void", 0)
    code.leave()


def _malloc(code: FunctionBuilder) -> None:
    context, size = code.parameters
    in_use, most_in_use = _state(code, _IN_USE), _state(code, _MOST_IN_USE)

    def hand_out(block: Value) -> None:
        _add(in_use, block.at(_CAPACITY).load())
        update("max", most_in_use, in_use.load())
        code.leave(block)

    with code.when(size >= SMALLEST_POOLED):
        latest, serial = code.variable(code.constant(0, "ptr")), code.variable(-1)
        with _each_slot(code) as slot:  # the latest is the likeliest to be in cache
            spare, its_serial = slot.at(_SIZE).load() - size, slot.at(_SERIAL).load()
            with code.when((spare >= 0) & (spare <= size // 8) & (its_serial > serial.get())):
                latest.set(slot)
                serial.set(its_serial)
        with code.when(latest.get().differs(0)), _taking(latest.get()) as block:
            hand_out(block)
        needed = in_use.load() + size
        most = code.maximum(peek(most_in_use), needed)
        code.call("trim", "void", code.maximum(most + most // 4 + SPARE_BYTES - needed, 0))
    origin = code.variable(code.call("numpy_malloc", "ptr", context, _padded(size)))
    with code.when(origin.get().equals(0)):
        code.call("trim", "void", 0)
        origin.set(code.call("numpy_malloc", "ptr", context, _padded(size)))
        with code.when(origin.get().equals(0)):
            code.leave(origin.get())
    _add(_state(code, _SHIFT), _STAGGER)
    first = code.convert("ptrtoint", origin.get(), WORD) + 16
    period = code.select(size < SMALLEST_POOLED, code.constant(_ALIGNMENT), _PAGE)
    gap = (_state(code, _SHIFT).load() - first) & (period - 1)
    block = code.convert("inttoptr", first + gap, "ptr")
    block.at(_ORIGIN).store(origin.get())
    block.at(_CAPACITY).store(size)
    hand_out(block)


def _calloc(code: FunctionBuilder) -> None:
    context, count, itemsize = code.parameters
    block = code.call("pooled_malloc", "ptr", context, count * itemsize)
    with code.when(block.differs(0)):
        code.call("memset", "ptr", block, code.constant(0, "i32"), count * itemsize)
    code.leave(block)


def _realloc(code: FunctionBuilder) -> None:
    context, old, size = code.parameters
    block = code.call("pooled_malloc", "ptr", context, size)
    with code.when(block.differs(0) & old.differs(0)):
        code.call("memcpy", "ptr", block, old, code.minimum(size, old.at(_CAPACITY).load()))
        code.call("pooled_free", "void", context, old, 0)
    code.leave(block)


def _free(code: FunctionBuilder) -> None:
    _, block, _ = code.parameters
    with code.when(block.equals(0)):
        code.leave()
    capacity = block.at(_CAPACITY).load()
    _add(_state(code, _IN_USE), capacity * -1)
    with code.when((capacity < SMALLEST_POOLED) | (capacity > MOST_POOLED_BYTES)):
        _release(block)
        code.leave()
    code.call("trim", "void", code.constant(MOST_POOLED_BYTES) - capacity)
    with code.forever():
        with _each_slot(code, is_full=False) as slot:
            update("xchg", slot.at(_SIZE), capacity)
            update("xchg", slot.at(_FREED_AT), peek(_state(code, _TICKS)))
            slot.at(_SERIAL).store(_state(code, _FREES).load())
            _add(_state(code, _FREES), 1)
            update("xchg", slot.at(_BLOCK), code.convert("ptrtoint", block, WORD))
            code.call("start_reaper", "void")
            code.leave()
        code.call("trim", "void", code.maximum(code.call("pooled_bytes", WORD) - 1, 0))

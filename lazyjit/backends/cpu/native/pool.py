"""Generate the thread pool, which shares a launch's units among the caller and some workers.

Each member of a team starts on its own stretch of the units, so that it meets the same data in
launch after launch, and then takes what is left of the others'. The caller never waits for a
worker that has not started. Workers are plain threads that know nothing of Python.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lazyjit.backends.cpu.machine import WORD
from lazyjit.backends.cpu.target import Target
from lazyjit.backends.threads import MOST_THREADS

if TYPE_CHECKING:
    from lazyjit.backends.cpu.builder import FunctionBuilder, Module, Value

# An idle worker spins for about 0.1 ms, so that the next launch finds it awake.
_SPINS = 4000
# Yielding can cost the caller a whole time slice, so it first waits this many times as long.
_PATIENCE = 8
# A claim takes a quarter of what is left of a stretch, but no less than this fraction of it all.
# So there are few claims, and the team ends together despite a late start or a slow core.
_PIECES = 64
# Sleepers are woken when launches that ran without them add up to this many nanoseconds. The
# system call is then a small loss at worst, and a busy loop of short calls keeps them awake.
URGENT = 1_000_000

# The pool's memory is in lines of 128 bytes, so that threads do not fight over them.
_LINE = 16
CALLERS, _TAKEN, _WORKERS, _URGENCY = range(4)
_KERNEL, _ARGUMENTS, _CELLS, _PIECE, _TEAM = range(_LINE, _LINE + 5)
_STATE, _LOCK, _NEXT, _END = 0, 1, _LINE, _LINE + 1  # of each member
WORDS = 2 * _LINE * (1 + MOST_THREADS)
_IDLE, _ASLEEP, _OFFERED, _WORKING = range(4)


def shared(code: FunctionBuilder, word: int) -> Value:
    return code.literal("@pool", "ptr").at(word)


def _member(code: FunctionBuilder, number: Value) -> Value:
    return shared(code, 2 * _LINE).at(number * (2 * _LINE))


def update(op: str, place: Value, operand: Value | int) -> Value:
    """Change a word atomically. Gives what it held."""
    return place.code.effect(f"atomicrmw {op} {place}, {place.code.value(operand)} seq_cst", WORD)


def peek(place: Value) -> Value:
    return place.code.effect(f"load atomic i64, {place} acquire, align 8", WORD)


def _replace(place: Value, old: int, new: int) -> Value:
    """Change a word if it holds `old`. Gives whether it did."""
    pair = place.code.effect(f"cmpxchg {place}, i64 {old}, i64 {new} seq_cst seq_cst", "{i64, i1}")
    return place.code.effect(f"extractvalue {pair}, 1", "i1")


@contextmanager
def _spinning(code: FunctionBuilder, target: Target, spins: int) -> Iterator[None]:
    with code.loop(0, spins):
        yield
        if target.is_x86:
            code.call("llvm.x86.sse2.pause", "void")
        elif target.triple.startswith(("aarch64", "arm64")):
            code.call("llvm.aarch64.isb", "void", code.constant(15, "i32"))


def define(module: Module, target: Target) -> None:
    module.definitions["@pool"] = f"@pool = global [{WORDS} x i64] zeroinitializer, align 128"
    _work(module.function("work", "void", WORD, hidden=True))
    _await_offer(module.function("await_offer", "void", "ptr", hidden=True), target)
    _await_finish(module.function("await_finish", "void", "ptr", hidden=True), target)
    _worker(module.function("worker", "void", "ptr", hidden=True))
    _hire(module.function("hire", WORD, WORD, hidden=True))
    _share(module.function("share", "void", "ptr", "ptr", "ptr", *[WORD] * 4, hidden=True))


def _work(code: FunctionBuilder) -> None:
    """Run pieces of the current launch until none is left."""
    (me,) = code.parameters
    kernel, arguments, cells = (shared(code, k).load("ptr") for k in (_KERNEL, _ARGUMENTS, _CELLS))
    smallest, team = shared(code, _PIECE).load(), shared(code, _TEAM).load()
    with code.loop(me, me + team) as turn:
        member = _member(code, code.select(turn < team, turn, turn - team))
        end = member.at(_END).load()
        with code.forever() as leave_if:
            left = end - peek(member.at(_NEXT))
            leave_if(left <= 0)
            piece = code.maximum(code.binary("lshr", left, 2), smallest)
            begin = update("add", member.at(_NEXT), piece)
            leave_if(begin >= end)
            code.call(kernel, "void", arguments, cells, begin, code.minimum(begin + piece, end))
    code.leave()


def _await_offer(code: FunctionBuilder, target: Target) -> None:
    (member,) = code.parameters
    with _spinning(code, target, _SPINS), code.when(peek(member.at(_STATE)).equals(_OFFERED)):
        code.leave()
    with code.when(_replace(member.at(_STATE), _IDLE, _ASLEEP)):
        lock = member.at(_LOCK).load("ptr")
        code.call("PyThread_acquire_lock", "i32", lock, code.constant(1, "i32"))
    code.leave()


def _await_finish(code: FunctionBuilder, target: Target) -> None:
    (member,) = code.parameters
    with code.forever():
        with (
            _spinning(code, target, _PATIENCE * _SPINS),
            code.when(peek(member.at(_STATE)).differs(_WORKING)),
        ):
            code.leave()
        # The worker may be waiting for this very core.
        code.call("SwitchToThread" if "windows" in target.triple else "sched_yield", "i32")


def _worker(code: FunctionBuilder) -> None:
    me = code.convert("ptrtoint", code.parameters[0], WORD)
    member = _member(code, me)
    with code.forever():
        code.call("await_offer", "void", member)
        with code.when(_replace(member.at(_STATE), _OFFERED, _WORKING)):
            code.call("work", "void", me)
            update("xchg", member.at(_STATE), _IDLE)


def _hire(code: FunctionBuilder) -> None:
    """Start the workers that a team lacks. Gives the size of team that there is."""
    (team,) = code.parameters
    workers = shared(code, _WORKERS)
    with code.loop(workers.load() + 1, team) as number:
        lock = code.call("PyThread_allocate_lock", "ptr")
        with code.when(lock.equals(0)):
            code.leave(number)
        code.call("PyThread_acquire_lock", "i32", lock, code.constant(1, "i32"))
        _member(code, number).at(_LOCK).store(lock)
        entry, argument = code.literal("@worker", "ptr"), code.convert("inttoptr", number, "ptr")
        with code.when(code.call("PyThread_start_new_thread", "i32", entry, argument).equals(-1)):
            code.call("PyThread_free_lock", "void", lock)
            code.leave(number)
        workers.store(number)
    code.leave(team)


def _share(code: FunctionBuilder) -> None:
    """Run a launch with a team of at most `wanted`. Its `urgency` counts toward `URGENT`."""
    kernel, arguments, cells, begin, end, wanted, urgency = code.parameters

    def alone_if(condition: Value) -> None:
        with code.when(condition):
            code.call(kernel, "void", arguments, cells, begin, end)
            code.leave()

    alone_if(wanted < 2)
    first_state = peek(_member(code, code.constant(1)).at(_STATE))
    is_cold = first_state.equals(_ASLEEP) | peek(shared(code, _WORKERS)).equals(0)
    with code.when(is_cold):
        alone_if(update("add", shared(code, _URGENCY), urgency) + urgency < URGENT)
        update("xchg", shared(code, _URGENCY), 0)
    alone_if(update("xchg", shared(code, _TAKEN), 1).equals(1))
    team = code.call("hire", WORD, wanted)
    units = end - begin
    piece = (units - 1) // (team * _PIECES) + 1
    job = {_KERNEL: kernel, _ARGUMENTS: arguments, _CELLS: cells, _PIECE: piece, _TEAM: team}
    for word, value in job.items():
        shared(code, word).store(value)
    with code.loop(0, team) as number:
        _member(code, number).at(_NEXT).store(begin + units * number // team)
        _member(code, number).at(_END).store(begin + units * (number + 1) // team)
    with code.loop(1, team) as number:
        member = _member(code, number)
        with code.when(update("xchg", member.at(_STATE), _OFFERED).equals(_ASLEEP)):
            code.call("PyThread_release_lock", "void", member.at(_LOCK).load("ptr"))
    code.call("work", "void", 0)
    with code.loop(1, team) as number:
        _replace(_member(code, number).at(_STATE), _OFFERED, _IDLE)
        code.call("await_finish", "void", _member(code, number))
    update("xchg", shared(code, _TAKEN), 0)
    code.leave()

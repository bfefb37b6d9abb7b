"""Generate a NumPy allocator that keeps freed blocks, whose pages are already mapped, for reuse.

It takes memory from NumPy's own allocator. NumPy calls it with the GIL held.
"""

from __future__ import annotations

from lazyjit.backends.cpu.builder import WORD, Function, Module, Value

SMALLEST_POOLED = 2**16  # the C library reuses smaller blocks by itself
MOST_POOLED_BYTES = 2**29
_MOST_BLOCKS = 32
_ALIGNMENT = 64
# Large blocks all start at one offset in a page, where their elements would fight over the same
# cache sets. Successive blocks start this much further in, modulo a page.
_STAGGER, _PAGE = 17 * 64, 4096

_ORIGIN, _CAPACITY = -2, -1  # words before a block
POOLED_BYTES, _COUNT, _SHIFT, _BLOCKS = range(4)  # words of the state; blocks are oldest first


def _state(code: Function, word: int) -> Value:
    return code.literal("@blocks", "ptr").at(word)


def define(module: Module) -> None:
    words = _BLOCKS + _MOST_BLOCKS + 1
    module.definitions["@blocks"] = f"@blocks = global [{words} x i64] zeroinitializer"
    _take(module.function("take", "ptr", WORD, hidden=True))
    _trim(module.function("trim", "void", WORD))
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


def _take(code: Function) -> None:
    """Remove the block at a place in the pool."""
    (place,) = code.parameters
    blocks = _state(code, _BLOCKS)
    block = blocks.at(place).load("ptr")
    _add(_state(code, _COUNT), -1)
    _add(_state(code, POOLED_BYTES), block.at(_CAPACITY).load() * -1)
    with code.loop(place, _state(code, _COUNT).load()) as later:
        blocks.at(later).store(blocks.at(later + 1).load())
    code.leave(block)


def _trim(code: Function) -> None:
    """Release the oldest blocks, down to a number of bytes."""
    (limit,) = code.parameters
    with code.forever() as leave_if:
        few = _state(code, _COUNT).load() <= _MOST_BLOCKS
        leave_if(few & (_state(code, POOLED_BYTES).load() <= limit))
        _release(code.call("take", "ptr", 0))
    code.leave()


def _malloc(code: Function) -> None:
    context, size = code.parameters
    count = _state(code, _COUNT).load()
    with code.loop(0, count) as age:
        place = count - 1 - age  # the latest is the likeliest to be in cache
        spare = _state(code, _BLOCKS).at(place).load("ptr").at(_CAPACITY).load() - size
        with code.when((spare >= 0) & (spare <= size // 8)):
            code.leave(code.call("take", "ptr", place))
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
    code.leave(block)


def _calloc(code: Function) -> None:
    context, count, itemsize = code.parameters
    block = code.call("pooled_malloc", "ptr", context, count * itemsize)
    with code.when(block.differs(0)):
        code.call("memset", "ptr", block, code.constant(0, "i32"), count * itemsize)
    code.leave(block)


def _realloc(code: Function) -> None:
    context, old, size = code.parameters
    block = code.call("pooled_malloc", "ptr", context, size)
    with code.when(block.differs(0) & old.differs(0)):
        code.call("memcpy", "ptr", block, old, code.minimum(size, old.at(_CAPACITY).load()))
        code.call("pooled_free", "void", context, old, 0)
    code.leave(block)


def _free(code: Function) -> None:
    _, block, _ = code.parameters
    with code.when(block.equals(0)):
        code.leave()
    capacity = block.at(_CAPACITY).load()
    with code.when((capacity < SMALLEST_POOLED) | (capacity > MOST_POOLED_BYTES)):
        _release(block)
        code.leave()
    _state(code, _BLOCKS).at(_state(code, _COUNT).load()).store(block)
    _add(_state(code, _COUNT), 1)
    _add(_state(code, POOLED_BYTES), capacity)
    code.call("trim", "void", MOST_POOLED_BYTES)
    code.leave()

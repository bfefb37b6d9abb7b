"""Write kernels by hand and run them, on arrays that end at protected pages."""

import ctypes
import mmap

import numpy as np

from lazyjit.backends.cpu.program import Program
from lazyjit.frontend import elementwise
from lazyjit.ir.loops import Address, Fold, Kernel, Size
from lazyjit.ir.plan import Launch, Plan

F4, F8, I8 = np.dtype("f4"), np.dtype("f8"), np.dtype("i8")
HEAVY = 10**7  # work that is worth waking threads for


def routine(ufunc, dtype):
    loop = ufunc.resolve_dtypes((np.dtype(dtype),) * ufunc.nin + (None,))
    return elementwise.formula(ufunc, loop).routine


def fold(reducer, outs, operands):
    pairs = zip(reducer.identity, reducer.dtypes, strict=True)
    identity = tuple(np.array(value, dtype).tobytes() for value, dtype in pairs)
    return Fold(outs, reducer.routine, operands, identity, reducer.is_float_sum)


def at(pointer, *amounts, offset=0, lookups=()):
    """An address with an amount for each axis in turn."""
    terms = tuple((axis, amount) for axis, amount in enumerate(amounts) if amount != 0)
    return Address(pointer, terms, offset, lookups)


def launch(body, arrays, sizes, *, axes=1, vector=True, ordered=False, scalars=(), work=0):
    """The grid's extents are the first sizes, and pointer `k` is slot `k`."""
    kernel = Kernel(
        tuple(map(Size, range(axes))),
        ((),) * axes + (tuple(body),),
        vector,
        ordered,
        tuple(array.dtype for array in arrays),
        len(sizes),
        tuple(scalar.dtype for scalar in scalars),
    )
    pointers = tuple((slot, 0) for slot in range(len(arrays)))
    parts = tuple((number, 0) for number in range(len(scalars)))
    return Launch(kernel, pointers, tuple(sizes), parts, work, 0, ())


def run(body, arrays, sizes, *, scalars=(), **options):
    step = launch(body, arrays, sizes, scalars=scalars, **options)
    plan = Plan(len(arrays), step.kernel.scalars, (), (step,), (), ())
    Program(plan).run(arrays, scalars)


def guarded(values, *, at_end):
    """A copy that ends, or starts, next to a page that may not be touched."""
    page = mmap.PAGESIZE
    room = -(-values.nbytes // page) * page
    memory = mmap.mmap(-1, room + 2 * page)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (start, start + page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    offset = page + (room - values.nbytes if at_end else 0)
    copy = np.ndarray(values.shape, values.dtype, memory, offset)
    copy[...] = values
    return copy

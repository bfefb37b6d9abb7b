"""Write kernels by hand and run them, on arrays that end at protected pages."""

import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lazyjit.backends.cpu import target
from lazyjit.backends.cpu.program import CpuProgram
from lazyjit.frontend import elementwise
from lazyjit.ir.loops import Address, Apply, Constant, Fold, Kernel, Load, Size, Store
from lazyjit.ir.plan import Buffer, Launch, Plan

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
    CpuProgram(plan).run(arrays, scalars)


def increment(n, source, target, work=0):
    """A launch that adds one to `n` doubles, from a slot to a slot."""
    body = [
        Load(0, F8, at(0, 1)),
        Constant(1, F8, np.float64(1).tobytes()),
        Apply((2,), routine(np.add, F8), (0, 1)),
        Store(at(1, 1), (2,)),
    ]
    step = launch(body, [np.empty(0)] * 2, [n], work=work)
    return replace(step, pointers=((source, 0), (target, 0)))


def incrementer(n, work=HEAVY):
    """A function that gives its array of `n` doubles plus one."""
    result = Buffer((n,), F8, (8,), 0, None)
    program = CpuProgram(Plan(1, (), (result,), (increment(n, 0, 1, work),), (1,), ()))
    return lambda x: program.run([x], [])[0]


def python(source, *arguments, **environment):
    """What a new interpreter prints. It must end by itself, and well."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        env=os.environ | environment,
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def pytest_on(cpu, register_bytes, *arguments):
    """Run some tests as an older x86 processor."""
    if not target.host().is_x86 or target.host().register_bytes <= register_bytes:
        pytest.skip("this processor is no newer")
    source = f"""
        import sys, pytest
        from lazyjit.backends.cpu import target
        assert target.host().register_bytes == {register_bytes}
        raise SystemExit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
    """
    return python(source, *arguments, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="")


def _forbid_access(address, size):
    extent = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_ulong()
        assert ctypes.windll.kernel32.VirtualProtect(*extent, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(*extent, 0) == 0


def guarded(values, *, at_end):
    """A copy that ends, or starts, next to a page that may not be touched."""
    page = mmap.PAGESIZE
    room = -(-values.nbytes // page) * page
    memory = mmap.mmap(-1, room + 2 * page)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (start, start + page + room):
        _forbid_access(guard, page)
    offset = page + (room - values.nbytes if at_end else 0)
    copy = np.ndarray(values.shape, values.dtype, memory, offset)
    copy[...] = values
    return copy

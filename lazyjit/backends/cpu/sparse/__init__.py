"""Plan a kernel for the product of a sparse matrix of floats and a dense one.

It adds in SciPy's order. Threads share the rows of a CSR matrix. The other formats scatter their
terms, so threads share only the dense matrix's columns, in *panels* of a few registers.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple, cast

from lazyjit.backends.cpu.target import Target
from lazyjit.ir.plan import LibraryCall
from lazyjit.ir.scalar import DType
from lazyjit.ir.sparse import SPARSE_PRODUCT

_MOST_REGISTERS = 4
_TERMS_PER_UNIT = 4096
_WORK_PER_TERM = 16  # in additions of one element, which kernels make several at a time


class SparseLoop(NamedTuple):
    """All that determines the kernel's code."""

    form: str
    dtype: DType
    index_dtype: DType
    registers: int  # in a panel; 0 for a vector
    is_strided: bool  # whether that vector has gaps


class SparseLaunch(NamedTuple):
    """A launch of the kernel. Its pointers are the result and then the step's operands."""

    loop: SparseLoop
    units: int
    sizes: tuple[int, ...]
    work: int


def plan(step: LibraryCall, target: Target) -> SparseLaunch | None:
    """How to run a library call as a kernel, if it is a sparse product that suits one."""
    if step.call.primitive != SPARSE_PRODUCT or step.out.dtype.char not in "fd":
        return None
    form, (rows, depth) = cast(tuple[str, tuple[int, int]], step.call.settings)
    if form not in ("csr", "csc", "coo"):
        return None
    values, first, second, dense = step.operands
    size, columns = values.dtype.itemsize, prod(step.out.shape[1:])
    is_packed = all(x.strides == (x.dtype.itemsize,) for x in (values, first, second))
    if not is_packed or first.dtype != second.dtype or first.dtype.itemsize < 4:
        return None
    terms = values.shape[0]
    lengths = terms, {"csr": rows + 1, "csc": depth + 1, "coo": terms}[form]
    is_strided = dense.strides != (size,)
    if first.shape + second.shape != lengths:
        return None
    registers, panels = 0, 1
    if columns > 1:
        if is_strided or not target.can_mask(size):
            return None
        needed = -(-columns * size // target.register_bytes)
        panels = -(-needed // _MOST_REGISTERS)
        registers = -(-needed // panels)
    block = max(1, _TERMS_PER_UNIT * rows // terms) if form == "csr" else rows
    loop = SparseLoop(form, values.dtype, first.dtype, registers, is_strided)
    sizes = rows, depth, columns, terms, block, panels, dense.strides[0]
    work = (terms + rows) * panels * max(registers, 1) * _WORK_PER_TERM
    return SparseLaunch(loop, -(-rows // block) * panels, sizes, work)

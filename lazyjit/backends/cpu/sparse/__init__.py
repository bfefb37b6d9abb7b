"""Plan a kernel for the product of a sparse matrix of floats and a dense one.

It adds in SciPy's order. Threads share the rows of a CSR or DIA matrix. CSC and COO scatter their
terms, so threads share only the dense matrix's columns, in *panels* of a few registers.
"""

from __future__ import annotations

from math import prod
from typing import cast

from lazyjit.backends.cpu.target import Target
from lazyjit.ir.plan import LibraryCall, Window
from lazyjit.ir.scalar import DType
from lazyjit.ir.sparse import SPARSE_PRODUCT
from lazyjit.ir.strides import dense_strides
from lazyjit.structs import TupleStruct

_MOST_REGISTERS = 4
_TERMS_PER_UNIT = 4096
_WORK_PER_TERM = 16  # in additions of one element, which kernels make several at a time


class SparseLoop(TupleStruct):
    """All that determines the kernel's code."""

    form: str
    dtype: DType
    index_dtype: DType
    lanes: int  # 1 for a vector
    registers: int  # in a panel
    is_strided: bool  # whether that vector has gaps


class SparseLaunch(TupleStruct):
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
    values, *indices, dense = step.operands
    size, columns, terms = values.dtype.itemsize, prod(step.out.shape[1:]), prod(values.shape)
    shapes = {
        "csr": [(terms,), (terms,), (rows + 1,)],
        "csc": [(terms,), (terms,), (depth + 1,)],
        "coo": [(terms,)] * 3,
        "dia": [(values.shape[0], values.shape[-1]), values.shape[:1]],
    }
    if [x.shape for x in (values, *indices)] != shapes.get(form):
        return None
    index_dtype, is_strided = indices[0].dtype, dense.strides != (size,)
    is_usual = indices[-1].dtype == index_dtype and index_dtype.itemsize >= 4
    if not (is_usual and all(map(_is_packed, (values, *indices)))) or (is_strided and columns > 1):
        return None
    lanes = min(target.register_bytes // size, 1 << columns.bit_length() - 1)
    panels = -(-columns // (lanes * _MOST_REGISTERS))
    registers = -(-columns // (lanes * panels))
    block = max(1, _TERMS_PER_UNIT * rows // terms) if form in ("csr", "dia") else rows
    loop = SparseLoop(form, values.dtype, index_dtype, lanes, registers, is_strided)
    sizes = rows, depth, columns, terms, block, panels, dense.strides[0], values.shape[-1]
    work = (terms + rows) * panels * registers * _WORK_PER_TERM
    return SparseLaunch(loop, -(-rows // block) * panels, sizes, work)


def _is_packed(window: Window) -> bool:
    axes = zip(window.shape, window.strides, dense_strides(window.shape), strict=True)
    return all(n == 1 or stride == step * window.dtype.itemsize for n, stride, step in axes)

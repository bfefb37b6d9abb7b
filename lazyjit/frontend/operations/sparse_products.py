"""Products of SciPy's sparse matrices with dense arrays, and their diagonals and sums."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit, routine_steps
from lazyjit.frontend.building.probes import ExpectedArray
from lazyjit.frontend.operations import views
from lazyjit.frontend.routing.table import perform
from lazyjit.ir import builder
from lazyjit.ir.nodes import Call, Shape
from lazyjit.ir.sparse import SPARSE_PRODUCT, TRANSPOSED, matrix_of, product


def _record(form: str, shape: Shape, values: Lazy, *rest: Lazy) -> Lazy:
    *indices, dense = rest
    dtype = np.result_type(values.dtype, dense.dtype)
    arrays = emit.cast(values, dtype), *indices
    flat = builder.reshape(emit.node_of(emit.cast(dense, dtype)), (dense.size,))
    op, extent = Call(SPARSE_PRODUCT, (form, shape)), (shape[0], *dense.shape[1:])
    result = emit.fresh(builder.node(op, (*map(emit.node_of, arrays), flat), extent, dtype))
    is_view = extent[1:] == (1,) or (form == "coo" and dense.ndim > 1)
    return views.as_view(result) if is_view else result


def multiply(
    form: str, shape: Shape, values: Lazy, indices: tuple[Lazy, ...], dense: Lazy, is_swapped: bool
) -> Any:
    if is_swapped:
        if form not in TRANSPOSED:
            return None
        indices = indices[::-1] if form == "coo" else indices
        turned = multiply(TRANSPOSED[form], shape[::-1], values, indices, dense.T, False)
        return None if turned is None else turned.T
    dtypes = {values.dtype.char, dense.dtype.char}
    is_usual = "e" not in dtypes and dtypes != {"?"} and all(x.dtype.kind == "i" for x in indices)
    fits = dense.ndim < 3 and dense.shape[:1] == shape[1:]
    # SciPy gives a scalar for some formats' single row.
    if not (is_usual and fits and values.size and dense.size and shape[0] > 1):
        return None
    rule, function = partial(_record, form, shape), partial(product, form, shape)
    return perform(SPARSE_PRODUCT.name, rule, function, (values, *indices, dense))


@dataclass(frozen=True)
class _Summary:
    """A method of a sparse matrix that gives a dense vector."""

    form: str
    shape: Shape
    name: str
    axis: int | None

    def __call__(self, *arrays: np.ndarray) -> Any:
        matrix = matrix_of(self.form, self.shape, *arrays)
        return matrix.diagonal() if self.name == "diagonal" else matrix.sum(self.axis)


def summarise(form: str, shape: Shape, arrays: tuple[Lazy, ...], name: str, axis: Any) -> Any:
    """Record `diagonal()` or `sum(axis)`, of a CSR or CSC matrix of floats. Else None."""
    dtype = arrays[0].dtype
    is_usual = dtype.char in "fdFD" and all(x.dtype.kind == "i" for x in arrays[1:])
    if not is_usual or min(shape) < 2 or not arrays[0].size or form not in ("csr", "csc"):
        return None
    call = _Summary(form, shape, name, axis)
    length = min(shape) if name == "diagonal" else shape[1 - axis % 2]
    expected = ExpectedArray(dtype, (length,), (0,))

    def rule(*operands: Lazy) -> Lazy:
        return routine_steps.record(name, call, operands, [expected], may_fail=False)[0]

    return perform(name, rule, call, arrays)

"""The product of a sparse matrix and a dense one, as a primitive."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from lazyjit.ir.nodes import Primitive, Shape

# The formats of transposes that are made of the same arrays.
TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}


def matrix_of(form: str, shape: Shape, values: np.ndarray, *indices: np.ndarray) -> Any:
    """SciPy's own matrix, once the indices are known to be sound: its loops trust them."""
    parts = (values, indices) if form == "coo" else (values, *indices)
    matrix = getattr(import_module("scipy.sparse"), f"{form}_array")(parts, shape=shape)
    if form in ("csr", "csc", "bsr"):
        matrix.check_format()
    return matrix


def product(form: str, shape: Shape, *arrays: np.ndarray) -> Any:
    return matrix_of(form, shape, *arrays[:-1]) @ arrays[-1]


def _multiply(out: np.ndarray, *rest: Any) -> None:
    *arrays, dense, form, shape = rest
    out[...] = product(form, shape, *arrays, dense.reshape(shape[1], *out.shape[1:]))


# Its operands are the values, the indices and the flattened dense matrix, and its settings are the
# format and the shape. The terms of each sum are added in the order in which they are stored.
SPARSE_PRODUCT = Primitive("sparse_matmul", _multiply, has_kernel=True)

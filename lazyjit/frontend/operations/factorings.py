"""Solving and factoring, which LAPACK does as steps of the plan."""

import numpy as np
from numpy.linalg import LinAlgError

from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.building.library_calls import fallible, invocation, step
from lazyjit.frontend.building.operands import Array
from lazyjit.frontend.refusals import Unsupported
from lazyjit.frontend.routing.table import operation
from lazyjit.ir.nodes import Shape

_SINGULAR = LinAlgError("Singular matrix")
_NO_EIGENVALUES = LinAlgError("Eigenvalues did not converge")
_NO_SINGULAR_VALUES = LinAlgError("SVD did not converge")


def _matrices(a: Lazy) -> tuple[Shape, int, int]:
    """The shape of a stack, and that of its matrices."""
    if a.ndim > 2 and not a._layout.c_contiguous:
        raise Unsupported("a stack of matrices must be C-ordered")
    rows, columns = a.shape[-2:]
    return a.shape[:-2], rows, columns


def _squares(a: Lazy) -> Shape:
    stack, rows, columns = _matrices(a)
    if rows != columns:
        raise ValueError("the matrix is not square")
    return stack


@operation(np.linalg.solve)
def _solve(a: Array, b: Array) -> LazyResult:
    stack, core = _squares(a), b.shape[-2:]
    if core[0] != a.shape[-1]:
        raise ValueError("the right-hand side does not match the matrix")
    shape = np.broadcast_shapes(stack, b.shape[:-2]) + core
    return fallible(invocation(np.linalg.solve), [a, b], _SINGULAR, shape)


@operation(np.linalg.inv)
def _inv(a: Array) -> LazyResult:
    _squares(a)
    return fallible(invocation(np.linalg.inv), [a], _SINGULAR, a.shape)


@operation(np.linalg.cholesky)
def _cholesky(a: Array, /, *, upper: bool = False) -> LazyResult:
    _squares(a)
    call = invocation(np.linalg.cholesky, upper=upper)
    return fallible(call, [a], LinAlgError("Matrix is not positive definite"), a.shape)


@operation(np.linalg.det)
def _det(a: Array) -> LazyResult:
    return step(invocation(np.linalg.det), [a], _squares(a))


@operation(np.linalg.slogdet)
def _slogdet(a: Array) -> object:
    stack = _squares(a)
    return fallible(invocation(np.linalg.slogdet), [a], _SINGULAR, stack, stack)


@operation(np.linalg.eigh)
def _eigh(a: Array, UPLO: object = "L") -> object:
    call, line = invocation(np.linalg.eigh, UPLO=UPLO), _squares(a) + a.shape[-1:]
    return fallible(call, [a], _NO_EIGENVALUES, line, a.shape)


@operation(np.linalg.eigvalsh)
def _eigvalsh(a: Array, UPLO: object = "L") -> LazyResult:
    call, line = invocation(np.linalg.eigvalsh, UPLO=UPLO), _squares(a) + a.shape[-1:]
    return fallible(call, [a], _NO_EIGENVALUES, line)


@operation(np.linalg.svd)
def _svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> object:
    stack, m, n = _matrices(a)
    k = min(m, n)
    left, right = ((m, m), (n, n)) if full_matrices else ((m, k), (k, n))
    cores = [left, (k,), right] if compute_uv else [(k,)]
    call = invocation(np.linalg.svd, full_matrices=full_matrices, compute_uv=compute_uv)
    return fallible(call, [a], _NO_SINGULAR_VALUES, *(stack + core for core in cores))


@operation(np.linalg.pinv)
def _pinv(a: Array, rcond: object = None) -> LazyResult:
    stack, m, n = _matrices(a)
    call = invocation(np.linalg.pinv, rcond=rcond)
    return fallible(call, [a], _NO_SINGULAR_VALUES, (*stack, n, m))


@operation(np.linalg.qr)
def _qr(a: Array) -> object:
    """The reduced form."""
    stack, m, n = _matrices(a)
    if not a._layout.c_contiguous:
        raise Unsupported("the matrix must be C-ordered")
    call, k = invocation(np.linalg.qr), min(m, n)
    error = LinAlgError("Incorrect argument found while performing QR factorization")
    return fallible(call, [a], error, (*stack, m, k), (*stack, k, n))

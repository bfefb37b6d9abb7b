"""The derivatives of matrix products, solutions and factorings.

A routine that reads one triangle of a matrix gives a cotangent to that triangle alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.frontend.building import emit
from lazyjit.gradients.routines import Outcome, Shares, equivalent, pullback
from lazyjit.gradients.terms import Gaps, NoDerivative, Term, resized

_LARGEST_INVERTED = 128  # rows of a triangle that is inverted as a general matrix


def transposed(a: Term) -> Term:
    return a.swapaxes(-1, -2)


def adjoint(a: Term) -> Term:
    return transposed(a).conj()


def solved(a: Term, b: Term) -> Term:
    return np.linalg.solve(a.copy("C"), b)


def is_diagonal(length: int) -> Term:
    return emit.iota(length, 0, 2) == emit.iota(length, 1, 2)


def diagonal_matrix(line: Term) -> Term:
    return np.where(is_diagonal(line.shape[-1]), line[..., np.newaxis], 0)


def in_triangle(g: Term, *, lower: bool) -> Term:
    """The cotangent of one triangle, from that of the Hermitian matrix which it stands for."""
    both = g + adjoint(g)
    both = np.where(is_diagonal(g.shape[-1]), 0.5 * both, both)
    return np.tril(both) if lower else np.triu(both)


def _without_unread_faults(a: Term, g: Term, axis: int) -> Term:
    """A factor, with zeros for what is not finite in the lines whose products nothing read."""
    return np.where(np.isfinite(a) | (g != 0).any(axis, keepdims=True), a, 0)


@pullback("matmul")
def _matmul(outcome: Outcome, a: Term, b: Term) -> Shares:
    g, left, right = outcome.cotangent, a, b
    if outcome.gaps is Gaps.UNSELECTED:
        left, right = _without_unread_faults(a, g, -1), _without_unread_faults(b, g, -2)
    return (a, g @ transposed(right)), (b, transposed(left) @ g)


def unless_unread(outcome: Outcome, g: Term, share: Term, rank: int = 2) -> Term:
    """A matrix's cotangent, with zeros for what is not finite if nothing read its results."""
    if outcome.gaps is not Gaps.UNSELECTED:
        return share
    is_read = (g != 0).any(tuple(range(-rank, 0)))
    return np.where(np.isfinite(share) | emit.widened(is_read, is_read.ndim + 2), share, 0)


def of_solution(a: Term, b: Term, x: Term, g: Term, solve: Any) -> tuple[Term, Term]:
    """The cotangents of a matrix and a right-hand side. `solve` divides by the transpose."""
    is_vector = b.ndim == 1
    x, g = (y[..., np.newaxis] if is_vector else y for y in (x, g))
    back = solve(g)
    return -back @ transposed(x), back[..., 0] if is_vector else back


@pullback("numpy.linalg.solve")
def _solve(outcome: Outcome, a: Term, b: Term) -> Shares:
    x, g = outcome.only(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    of_a, of_b = of_solution(a, b, x, g, lambda side: solved(transposed(a), side))
    if b.ndim > 1:
        of_b = unless_unread(outcome, g, of_b)
    return (a, unless_unread(outcome, g, of_a, min(b.ndim, 2))), (b, of_b)


@pullback("numpy.linalg.inv")
def inverse(outcome: Outcome, a: Term) -> Shares:
    y, g = outcome.only(a.shape)
    return [(a, unless_unread(outcome, g, -transposed(y) @ g @ transposed(y)))]


def _inverse_times(outcome: Outcome, a: Term, g: Term, factor: Term) -> Shares:
    share = factor[..., np.newaxis, np.newaxis] * transposed(np.linalg.inv(a.copy("C")))
    return [(a, unless_unread(outcome, g, share, 0))]


@pullback("numpy.linalg.det")
def determinant(outcome: Outcome, a: Term) -> Shares:
    y, g = outcome.only()
    return _inverse_times(outcome, a, g, g * y)


@pullback("numpy.linalg.slogdet")
def _slogdet(outcome: Outcome, a: Term) -> Shares:
    sign, logarithm = outcome.results(a.shape[:-2], a.shape[:-2])
    factor = np.zeros_like(sign.value) if logarithm.cotangent is None else logarithm.cotangent.real
    if a.dtype.kind == "c" and sign.cotangent is not None:
        factor = np.add(factor, np.multiply(1j, (sign.cotangent * sign.value).imag))
    return _inverse_times(outcome, a, factor, factor)


def _inverse_triangle(a: Term) -> Term:
    """The inverse of a lower triangle, mostly by products: NumPy has no triangular solver."""
    length = a.shape[-1]
    if length <= _LARGEST_INVERTED:
        return np.linalg.inv(a.copy("C"))
    half = length // 2
    first, second = _inverse_triangle(a[..., :half, :half]), _inverse_triangle(a[..., half:, half:])
    below = np.concatenate([second @ (-a[..., half:, :half] @ first), second], -1)
    return np.concatenate([resized(first, a.ndim - 1, length), below], -2)


def of_cholesky(factor: Term, g: Term, *, lower: bool) -> Term:
    """The cotangent of the triangle that was factored."""
    if not lower:
        return transposed(of_cholesky(transposed(factor), transposed(g), lower=True))
    inverse = _inverse_triangle(factor)
    middle = np.tril(transposed(factor) @ np.tril(g))
    middle = np.where(is_diagonal(g.shape[-1]), 0.5 * middle, middle)
    return in_triangle(transposed(inverse) @ middle @ inverse.conj(), lower=True)


@pullback("numpy.linalg.cholesky")
def _cholesky(outcome: Outcome, a: Term, upper: bool = False) -> Shares:
    y, g = outcome.only(a.shape)
    return [(a, unless_unread(outcome, g, of_cholesky(y, g, lower=not upper)))]


def _gaps_between(values: Term) -> Term:
    """`1 / (values[j] - values[i])`, and 0 on the diagonal. Equal values have no derivative."""
    is_own = is_diagonal(values.shape[-1])
    distance = values[..., np.newaxis, :] - values[..., np.newaxis]
    return np.where(is_own, 0, 1 / np.where(is_own, 1, distance))


def _unless_phase_matters(share: Term, turning: Term, scale: Term) -> Term:
    """NaN if the objective depends on the phase of a complex vector, which LAPACK chooses."""
    tolerance = np.finfo(share.dtype).eps ** 0.5 * abs(scale).max((-2, -1), keepdims=True)
    matters = (abs(turning.imag)[..., np.newaxis] > tolerance).any(-2, keepdims=True)
    return np.where(matters, np.nan, share)


def of_eigh(values: Term, vectors: Term, of_values: Any, of_vectors: Any, *, lower: bool) -> Term:
    middle = 0 if of_values is None else diagonal_matrix(of_values.real)
    if of_vectors is not None:
        turning = transposed(vectors) @ of_vectors
        middle = middle + _gaps_between(values.real) * turning
        if vectors.dtype.kind == "c":
            middle = _unless_phase_matters(middle, turning.diagonal(0, -2, -1), turning)
    return in_triangle(vectors.conj() @ middle @ transposed(vectors), lower=lower)


@pullback("numpy.linalg.eigh")
def _eigh(outcome: Outcome, a: Term, UPLO: str = "L") -> Shares:
    w, v = outcome.results(a.shape[:-1], a.shape)
    return [(a, of_eigh(w.value, v.value, w.cotangent, v.cotangent, lower=UPLO in "Ll"))]


@pullback("numpy.linalg.eigvalsh")
def eigenvalues(outcome: Outcome, a: Term, UPLO: Any = "L") -> Shares:
    g = outcome.only(a.shape[:-1])[1]
    values, vectors = np.linalg.eigh(a.copy("C"), UPLO)
    share = of_eigh(values, vectors, g, None, lower=UPLO in "Ll")
    return [(a, unless_unread(outcome, g, share, 1))]


def _of_singular_values(a: Term, g: Term) -> Shares:
    u, _, vh = np.linalg.svd(a.copy("C"), False)
    return [(a, ((u * g.real[..., np.newaxis, :]) @ vh).conj())]


@equivalent("numpy.linalg.svdvals")
def _svdvals(x: Term) -> Term:
    return np.linalg.svd(x.copy("C"), compute_uv=False)


@equivalent("numpy.linalg.cond")
def _cond(x: Term) -> Term:
    values = _svdvals(x)
    return values[..., 0] / values[..., -1]


@equivalent("numpy.polyfit")
def _polyfit(x: Term, y: Term, deg: int) -> Term:
    powers = np.stack([x**k for k in range(deg, -1, -1)], 1)
    sizes = np.sqrt((powers * powers).sum(0))  # NumPy scales the columns too
    return (np.linalg.pinv(powers / sizes) / sizes[:, np.newaxis]) @ y


@pullback("numpy.linalg.svd")
def svd(outcome: Outcome, a: Term, full_matrices: bool = True, compute_uv: bool = True) -> Shares:
    *stack, m, n = a.shape
    k = min(m, n)
    if not compute_uv:
        return _of_singular_values(a, outcome.only((*stack, k))[1])
    cores = ((m, m), (k,), (n, n)) if full_matrices else ((m, k), (k,), (k, n))
    (u, of_u), (s, of_s), (vh, of_vh) = outcome.results(*((*stack, *core) for core in cores))
    if of_u is None and of_vh is None:
        return _of_singular_values(a, of_s)
    if a.dtype.kind == "c":
        raise NoDerivative("complex singular vectors have no derivative")
    if (of_u is not None and u.shape[-1] > k) or (of_vh is not None and vh.shape[-2] > k):
        raise NoDerivative("full singular vectors have no derivative, so pass full_matrices=False")
    u, v, row, column = u[..., :k], transposed(vh[..., :k, :]), s[..., None, :], s[..., None]
    gaps, middle = _gaps_between(s * s), 0 if of_s is None else diagonal_matrix(of_s)
    beyond: Term = 0  # the part that leaves the span of the vectors
    if of_u is not None:
        turning = transposed(u) @ of_u
        middle = middle + gaps * (turning - transposed(turning)) * row
        beyond = ((of_u - u @ turning) / row) @ transposed(v) if m > k else beyond
    if of_vh is not None:
        turning = transposed(of_vh @ v)
        middle = middle + column * gaps * (turning - transposed(turning))
        beyond = u @ ((of_vh - transposed(v @ turning)) / column) if n > k else beyond
    return [(a, u @ middle @ transposed(v) + beyond)]


@pullback("numpy.linalg.pinv")
def pseudoinverse(outcome: Outcome, a: Term, rcond: object = None) -> Shares:
    """It holds for as long as the rank stays the same."""
    p, g = outcome.only(transposed(a).shape)
    g, back = transposed(g), adjoint(p)
    outside = (g - a @ (p @ g)) @ p @ back + back @ p @ (g - (g @ p) @ a)
    return [(a, outside.conj() - transposed(p @ g @ p))]


@pullback("numpy.linalg.qr")
def _qr(outcome: Outcome, a: Term) -> Shares:
    *stack, m, n = a.shape
    if m < n or a.dtype.kind == "c":
        raise NoDerivative("only a real matrix with no more columns than rows has a rule")
    (q, of_q), (r, of_r) = outcome.results(a.shape, (*stack, n, n))
    middle = 0 if of_r is None else r @ transposed(np.triu(of_r))
    middle = middle if of_q is None else middle - transposed(of_q) @ q
    side = q @ (np.tril(middle) + transposed(np.tril(middle, -1)))
    return [(a, transposed(solved(r, transposed(side if of_q is None else side + of_q))))]

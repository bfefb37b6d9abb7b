"""The derivatives of `scipy.linalg`, of sparse products, and of distances."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend.building import emit
from lazyjit.frontend.protocols.functions import sparse_product
from lazyjit.gradients import linear_algebra
from lazyjit.gradients.linear_algebra import adjoint, in_triangle, of_solution, transposed
from lazyjit.gradients.routines import Outcome, Shares, equivalent, pullback, scipy_call
from lazyjit.gradients.terms import NoDerivative, Term, resized
from lazyjit.ir.nodes import Shape
from lazyjit.ir.sparse import TRANSPOSED

pullback("scipy.linalg.inv")(linear_algebra.inverse)
pullback("scipy.linalg.det")(linear_algebra.determinant)
pullback("scipy.linalg.pinv")(linear_algebra.pseudoinverse)
pullback("scipy.linalg.svd")(linear_algebra.svd)
pullback("scipy.linalg.svdvals")(partial(linear_algebra.svd, compute_uv=False))


def _by_triangle(a: Term, b: Term, **options: Any) -> Term:
    return scipy_call("linalg.solve_triangular", a, b, check_finite=False, **options)


def _triangle(a: Term, lower: bool, offset: int = 0) -> Term:
    return np.tril(a, -offset) if lower else np.triu(a, offset)


@pullback("scipy.linalg.solve_triangular")
def _solve_triangular(
    outcome: Outcome,
    a: Term,
    b: Term,
    trans: object = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Shares:
    x, g = outcome.only()
    is_turned, is_conjugated = trans not in (0, "N"), trans in (2, "C")
    used = a.conj() if is_conjugated else a
    solve = partial(_by_triangle, used, lower=lower, unit_diagonal=unit_diagonal)
    of_a, of_b = of_solution(a, b, x, g, partial(solve, trans=int(not is_turned)))
    of_a = adjoint(of_a) if is_conjugated else transposed(of_a) if is_turned else of_a
    return (a, _triangle(of_a, lower, int(unit_diagonal))), (b, of_b)


@equivalent("scipy.linalg.cho_solve")
def _cho_solve(b: Term, c_and_lower: Any) -> Term:
    factor, lower = c_and_lower
    first, second = (0, 2) if lower else (2, 0)
    half = _by_triangle(factor, b, trans=first, lower=lower)
    return _by_triangle(factor, half, trans=second, lower=lower)


def _of_factor(y: Term, g: Term, lower: bool) -> Term:
    return linear_algebra.of_cholesky(_triangle(y, lower), g, lower=lower)


@pullback("scipy.linalg.cholesky")
def _cholesky(outcome: Outcome, a: Term, lower: bool = False) -> Shares:
    return [(a, _of_factor(*outcome.only(), lower))]


@pullback("scipy.linalg.cho_factor")
def _cho_factor(outcome: Outcome, a: Term, lower: bool = False) -> Shares:
    """What it leaves in the other triangle is not defined."""
    return [(a, _of_factor(*outcome.only(), lower))]


@pullback("scipy.linalg.solve")
def _solve(outcome: Outcome, a: Term, b: Term, lower: bool = False, assume_a: Any = None) -> Shares:
    x, g = outcome.only()
    is_general, whole = assume_a in (None, "gen", "general"), a
    is_hermitian = assume_a in ("pos", "her", "positive definite", "hermitian") or (
        assume_a in ("sym", "symmetric") and a.dtype.kind != "c"
    )
    if not (is_general or is_hermitian) or a.ndim != 2:
        raise NoDerivative("only one general or Hermitian matrix has a rule")
    if is_hermitian:
        half = _triangle(a, lower, 1)
        whole = half + adjoint(half) + linear_algebra.diagonal_matrix(a.diagonal().real)
    of_a, of_b = of_solution(a, b, x, g, partial(linear_algebra.solved, transposed(whole)))
    return (a, of_a if is_general else in_triangle(of_a, lower=lower)), (b, of_b)


def _shifted(line: Term, distance: int) -> Term:
    """`result[i] = line[i + distance]` along the first axis, or 0 beyond the ends."""
    if distance < 0:
        return _shifted(line[::-1], -distance)[::-1]
    return resized(line[distance:], 0, len(line))


@pullback("scipy.linalg.solve_banded")
def _solve_banded(outcome: Outcome, l_and_u: tuple[int, int], ab: Term, b: Term) -> Shares:
    (below, above), (x, g) = l_and_u, outcome.only()
    if ab.ndim != 2 or b.ndim > 2:
        raise NoDerivative("only one matrix has a rule")
    bands = [_shifted(ab[above - k], k) for k in range(-below, above + 1)]
    solve = partial(scipy_call, "linalg.solve_banded", (above, below), check_finite=False)
    back = solve(np.stack(bands), g)
    rows = [-_shifted(back, k) * x for k in range(-above, below + 1)]
    return (ab, np.stack(rows).reshape(*ab.shape, -1).sum(-1)), (b, back)


@pullback("scipy.linalg.eigh")
def _eigh(outcome: Outcome, a: Term, lower: bool = True, eigvals_only: bool = False) -> Shares:
    if eigvals_only:
        return _eigvalsh(outcome, a, lower)
    w, v = outcome.results()
    return [(a, linear_algebra.of_eigh(w.value, v.value, w.cotangent, v.cotangent, lower=lower))]


@pullback("scipy.linalg.eigvalsh")
def _eigvalsh(outcome: Outcome, a: Term, lower: bool = True) -> Shares:
    return linear_algebra.eigenvalues(outcome, a, "L" if lower else "U")


@pullback("scipy.linalg.expm")
def _expm(outcome: Outcome, A: Term) -> Shares:
    """The derivative in a direction is a corner of the exponential of a block matrix."""
    g, turned, length = outcome.only()[1], transposed(A), A.shape[-1]
    # The size of a cotangent must not decide how the block is scaled and squared.
    size = np.ldexp(abs(g).dtype.type(1), np.frexp(abs(g).max((-2, -1), keepdims=True))[1])
    rows = [turned, g / size], [np.zeros_like(turned), turned]
    block = np.concatenate([np.concatenate(row, -1) for row in rows], -2)
    return [(A, size * scipy_call("linalg.expm", block)[..., :length, length:])]


def _distances_along(rows: int, columns: int) -> Term:
    return emit.iota(rows, 0, 2) - emit.iota(columns, 1, 2)


@equivalent("scipy.linalg.toeplitz")
def _toeplitz(c: Term, r: Term = None) -> Term:
    r = c.conj() if r is None else r
    if c.ndim != 1 or r.ndim != 1:
        raise NoDerivative("only vectors have a rule")
    return np.concatenate([r[:0:-1], c])[_distances_along(len(c), len(r)) + (len(r) - 1)]


@equivalent("scipy.linalg.circulant")
def _circulant(c: Term) -> Term:
    return c[..., _distances_along(c.shape[-1], c.shape[-1])]


@equivalent("scipy.spatial.cdist")
def _cdist(XA: Term, XB: Term, metric: str = "euclidean") -> Term:
    """The distance between equal points has a slope of 0, as `abs` has at 0."""
    steps = XA[:, np.newaxis] - XB
    if metric == "cityblock":
        return abs(steps).sum(-1)
    if metric not in ("euclidean", "sqeuclidean"):
        raise NoDerivative(f"the metric {metric!r} has no rule")
    squares = (steps * steps).sum(-1)
    return squares if metric == "sqeuclidean" else np.sqrt(np.where(squares == 0, 0, squares))


@pullback("sparse_matmul")
def _sparse_product(outcome: Outcome, form: str, shape: Shape, values: Term, *rest: Term) -> Shares:
    (*indices, flat), g = rest, outcome.cotangent
    back = None
    if form in TRANSPOSED:
        back = sparse_product(form, shape, values, tuple(indices), g.T, is_swapped=True)  # type: ignore[arg-type]
    if back is None:
        raise NoDerivative("only the formats csr, csc and coo, with several columns, have a rule")
    yield flat, back.T.ravel()
    if form != "coo":
        inner, starts = indices
        outer = np.searchsorted(starts, emit.iota(len(inner)), "right") - 1
        indices = [outer, inner] if form == "csr" else [inner, outer]
    rows, columns = indices
    products = g.reshape(shape[0], -1)[rows] * flat.reshape(shape[1], -1)[columns]
    yield values, products.sum(1)

"""Uses of every operation, over the arrays of `harness.operands`. Statements end with `; `."""

import numpy as np


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


# On float64 in C order, each of these is one graph with no fallback.
COMPILED = _lines("""
    a + b, a - 1, 2.5 * a, a / v, a // 2, a % 3, -a, +a, abs(a), a ** 2, 2 ** a
    a < b, a <= 1, 1 > a, a >= v, a == b, a != 2, divmod(a, 3)
    k << 2, k >> 1, k & 3, k | k.T[0, 0], k ^ 5, ~k, k ** k, k < 2**70, -(2**70) == k
    np.add(a, b, dtype="f4"), np.modf(a), np.maximum.outer(v, w), np.hypot(t, a)
    a += b; a *= 2; a[1:] -= a[:-1]; a
    np.multiply(a, 2, out=b), np.add(a, 1, b, where=m), np.negative(v, out=(a,))
    np.where(m, a, 0), np.where(a, 1, 2.0), np.where(m[0, 0], v[0], v[1])
    np.clip(a, 0, 2), a.clip(b, 3), np.clip(a, None, 1), a.clip(min=1), np.clip(k, -1000, 2**70)
    np.clip(a, 0, 2, out=b)
    a.conj(), a.conjugate(), a.real, a.imag, np.real(v), np.imag(v), v[0].real, v[0].imag
    z = a * 1j + b; z.real *= 2; z.imag[1] = 7; r = z.real; z += 1; z, r, z[0, 0].imag
    np.round(a), np.around(a, 2), a.round(-1)
    np.nan_to_num(n), np.nan_to_num(n, nan=1.5, posinf=9), np.isposinf(n), np.isneginf(-n)
    np.isclose(a, b, atol=2), np.isclose(n, n), np.isclose(n, n, equal_nan=True), np.isclose(a, 1)
    np.sinc(a), np.angle(a), np.angle(a + 1j * b, deg=True)
    np.select([a > 3, m], [a, b], -1), np.polyval(v[:3], a), np.polyval([1, 2], w)
    a[1], a[1, 2], a[1, 2, ...], a[::-1, 1::2], a[None, ..., None], t[-1, :, 2], a[:0], a[()]
    a.T, t.mT, t.transpose(1, 0, 2), t.swapaxes(0, 2), t[:1].squeeze(), a.diagonal(1), a.view()
    np.transpose(t), np.swapaxes(t, 0, 1), np.moveaxis(t, 0, -1), np.rollaxis(t, 2)
    np.squeeze(a), np.expand_dims(a, (0, 2)), np.broadcast_to(v, (2, 6)), np.diagonal(t, -1, 1, 2)
    np.flip(t), np.flip(t, 1), np.fliplr(a), np.flipud(a), np.rot90(a), np.matrix_transpose(t)
    np.linalg.matrix_transpose(t), np.linalg.diagonal(t), np.broadcast_arrays(a, v)
    np.lib.stride_tricks.sliding_window_view(a * 2, (2, 3)).sum((2, 3))
    a.reshape(3, -1), a.reshape((2, 3, 5)) * 2, np.reshape(a.T, 30), a.reshape(6, 5, order="F")
    (t * 2).reshape(20, 6)[3:17:2], (t + 1).reshape(-1)[5:100].reshape(19, 5) - 1
    y = t * 2; y.reshape(-1)[7:50] = 1; y.reshape(8, 15).T[2] += 3; y
    a.ravel(), np.ravel(a.T), a.T.ravel("K"), a.ravel("F"), a.T.flatten(), a[::-1].ravel("A")
    a.copy(), a.T.copy(), np.copy(a.T), t.transpose(1, 0, 2).copy("K"), a.copy("F"), v[0].copy()
    a.astype("f4"), a.astype(bool), np.astype(a.T, "c16"), a.astype(a.dtype, copy=False)
    np.atleast_1d(v[0], v), np.atleast_2d(v), np.atleast_3d(v, a, v[0])
    np.split(a, 3, 1), np.array_split(a, 3), np.hsplit(a, [1, 4]), np.vsplit(t, 2), np.dsplit(t, 2)
    np.shape(a), np.ndim(a), np.size(a, 1), np.result_type(a, 1j), np.can_cast(a, "f4"), a + 1
    np.iscomplexobj(a), np.isrealobj(a), np.common_type(a), len(a), a.nbytes, a.strides, a + 1
    np.zeros((2, 3)), np.ones(4, "i2"), np.full((2, 3), 7, order="F"), np.empty(3).shape
    np.zeros_like(a), np.ones_like(t, bool), np.full_like(a, 2), np.empty_like(a, shape=3).shape
    np.full((2, 6), v), np.full(3, v[0], "c16"), np.full_like(k, 2.7)
    np.array(a), np.array([v, w]), np.array([[v[0], 1], [2, v[1]]]), np.array(v, ndmin=3)
    np.asarray(a), np.asarray(a, "c16"), np.asanyarray(v), np.array([1, 2.5]), np.asarray(v[0])
    np.ascontiguousarray(a.T), np.asfortranarray(a), np.ascontiguousarray(v[0])
    np.arange(7), np.arange(2, 20, 3), np.arange(0, 1, 0.1), np.arange(9, dtype="f4"), np.arange(2)
    np.linspace(0, 1), np.linspace(v[0], 3, 7, False, True), np.logspace(0, 2, 5)
    np.eye(3), np.eye(3, 5, 1, int), np.identity(4), np.tri(3, 4, -1), np.indices((2, 3))
    np.meshgrid(v, w[:3]), np.meshgrid(v, w, i, indexing="ij", sparse=True)
    np.mgrid[:3, 1:9:2], np.ogrid[0:1:4j, :3], np.hanning(6) * v
    a[i], a[i, i], a[:, i], t[i[:2], :, i[:2]], t[:, k, 1], a[[0, 1], None], t[..., i], a[k.T]
    v[v.argmax()], a[a[:, 0].argmin(), 2], v[np.array(2)], v[k.astype("u1")]
    np.take(a, i), a.take(k, 1), np.take(v, i * 5, mode="wrap"), np.take(v, i * 5, mode="clip")
    np.take_along_axis(a, k, 0), np.take_along_axis(a, np.argsort(a), 1)
    a[1:3, ::2] = 0; a[0] = v; a[..., -1] = b[None, :, 0]; a[2, 2] = v.sum(); a[:, 1] = [1] * 5; a
    a[m] = 1; a[a > 2] *= 2; a[a < 0] = -a[a < 0] + b[a < 0]; a
    t[t[:, 0, 0] > 0] = v; p[p[:, 0] > 0, :] *= v[:3]; t, p
    a[m].sum(), a[m].mean(), a[m].max(), a[m].std(), np.abs(a[m] - 1).min(), (a[m] > 0).any()
    q = p[p[:, 0] != 1]; q.mean(0), q.sum(), (q * v[:3]).var(axis=0), np.count_nonzero(q)
    y = a * 1; y[i] = b; y[i, i] += 1; y[:, i[:2]] = 3; y
    y = v * 1; np.add.at(y, i, 1); np.maximum.at(y, k, a); y
    y = a * 1; np.put_along_axis(y, k[:1], 9, 0); y
    a.fill(2); np.copyto(b, v, where=m); np.putmask(s, s > 0, 0); a, b, s
    y = a * 2; np.fill_diagonal(y, 0); np.fill_diagonal(s, v[:5]); y, s
    np.bincount(a.argmax(0), minlength=5), np.bincount(a.argmin(0), v, 8)
    a.sum(), t.sum(1), t.sum((0, 2), keepdims=True), np.sum(a, where=m, initial=2), a.sum(())
    a.prod(0), np.prod(v, dtype="c16"), np.sum(a, 0, out=v), a[:0].sum(0), a[:, :0].prod(0)
    a.max(), t.max(1), np.max(n, 0), np.amax(a, where=m, initial=-1), a.min(-1), np.min(t, (0, 1))
    np.amin(n), np.nanmax(n, 1), np.nanmin(n), np.ptp(t, 2), np.count_nonzero(a > 1, axis=0)
    a.any(), np.any(a > 5, 0), a.all(1), np.all(m, keepdims=True), np.all(a > 0, where=m)
    a.argmax(), t.argmax(1), np.argmax(n, 0, keepdims=True), a.argmin(0), np.argmin(a.T)
    np.nanargmax(n), np.nanargmin(n, 1), np.nansum(n, 0), np.nanprod(n[:4])
    np.add.reduce(t), np.logical_or.reduce(a, 1), np.bitwise_xor.reduce(k, None)
    a.cumsum(), np.cumsum(t, 1), a.cumprod(0), np.cumprod(v), np.maximum.accumulate(n, 1)
    np.nancumsum(n, 0), np.nancumprod(n[:4], 1), np.trace(a), t.trace(1, 1, 2)
    a.mean(), np.mean(t, (0, 2)), np.mean(a, 0, where=m), np.nanmean(n, 0)
    a.var(), np.var(t, 1, ddof=1), t.std((0, 1), keepdims=True), np.std(a, 1, where=m)
    np.nanvar(n[:4], 0), np.nanstd(n[:4], 1, ddof=1), np.nanvar(n[:2], 0, ddof=1)
    np.average(a), np.average(a, 1, abs(v) + 1), np.average(a, weights=k)
    np.linalg.norm(t), np.linalg.norm(a, axis=0), np.linalg.norm(v, 1), np.linalg.norm(v, 3)
    np.linalg.norm(a, np.inf), np.linalg.norm(a, 1), np.linalg.norm(v, 0), np.linalg.vector_norm(a)
    np.trapezoid(a), np.trapezoid(a, v), np.trapezoid(a, dx=0.5, axis=0), np.trapezoid(a, b)
    np.cov(a), np.cov(v, w), np.cov(a, rowvar=False, bias=True), np.cov(v), np.corrcoef(a)
    np.allclose(a, a + 1e-12)
    np.array_equal(n, n, equal_nan=True)
    np.concatenate([a, b[:0], b]), np.concatenate((a, k), 1), np.concatenate([a, v], None)
    np.stack([a, b], -1), np.vstack([a, v]), np.hstack([v, 1, w]), np.dstack([a, b])
    np.column_stack([v, a.T]), np.append(v, 1), np.append(a, b, 0), np.concatenate(t)
    np.roll(v, 2), np.roll(a, -7), np.roll(t, (1, -2), (0, 2)), np.roll(a, 5, 0)
    np.fft.fftshift(a), np.fft.ifftshift(a, 0)
    np.pad(a, 1), np.pad(a, ((1, 0), (2, 3)), constant_values=(1, 2)), np.pad(t, (0, 2), "edge")
    np.pad(a, 2, "wrap"), np.pad(a, 3, "reflect"), np.pad(v, (6, 1), "symmetric")
    np.repeat(a, 2), a.repeat(3, 0), np.tile(v, 2), np.tile(a, (2, 1, 2)), np.tile(a, 1)
    np.tril(a), np.triu(t, 1), np.tril(v, -1), np.diag(v), np.diag(v, -2), np.diag(v, 1)
    np.diag(a), np.diagflat(a[:2, :2]), np.ediff1d(a), np.unravel_index(a.argmax(), a.shape)
    np.diff(a), np.diff(t, 2, 0), np.diff(m), np.diff(a, prepend=0, append=b[:, :2])
    np.gradient(v), np.gradient(a, 0.5), np.gradient(t, 2, axis=1, edge_order=2)
    a @ v, a @ b.T, v @ w, t @ a.T, v[:5] @ t, np.matmul(t[:, None], t.mT), np.linalg.matmul(s, s)
    big @ big.T, big.T.dot(big), big.reshape(2, 15, 40) @ big.T, np.stack([big, big]) @ big.T
    np.dot(a, v), np.dot(t, b.T), np.dot(v, 2), np.inner(a, t), np.vdot(a, b), np.outer(v, a)
    np.vecdot(a, v), np.linalg.vecdot(a, b), np.tensordot(t, a), np.tensordot(t, s, ([1], [0]))
    np.einsum("ij,kj->ik", a, b), np.einsum("ii", s), np.einsum("...j,j", t, v), np.einsum("ji", a)
    np.einsum("ij,jk,kl->il", big, big.T, big), np.einsum("ijk->j", t), np.einsum("i,j", v, w)
    np.kron(a, s), np.cross(p, v[:3]), np.linalg.cross(p.T, p.T[::-1], axis=0), np.cross(p[0], p[1])
    np.sort(a), np.sort(t, 0), np.sort(a, None), np.argsort(a, 0, "stable"), v.argsort(stable=True)
    a.sort(0); a
    np.partition(a, 2), np.argpartition(v, -2), v.argpartition(1)
    np.median(a), np.median(t, 1), np.percentile(a, [5, 95], 0)
    np.quantile(t, 0.3, (0, 1), keepdims=True), np.convolve(v, w[:3]), np.correlate(v, w, "same")
    np.interp(a, np.sort(v), w), np.searchsorted(np.sort(v), a), np.sort(v).searchsorted(1, "right")
    np.digitize(a, np.sort(v)), np.isin(k, [1, 2]), np.histogram(a, 4), np.histogram(a, [0, 1, 5])
    np.fft.fft(a), np.fft.ifft(a, 8, 0), np.fft.rfft(a), np.fft.irfft(a), np.fft.fft2(t)
    np.fft.ifft2(a), np.fft.rfft2(a), np.fft.irfft2(a, (5, 7)), np.fft.fftn(t), np.fft.ifftn(a)
    np.delete(a, -2, 1), np.delete(a, 3), np.insert(v, 0, 1), np.insert(a, -1, v[0], axis=0)
    np.block([[a, s], [v, w[:5]]]), np.r_[0, v, w[2:]], np.c_[a, v[:5]]
    np.r_[a, b], a[np.ix_(i, i)], np.clip(a, max=1)
    np.vander(v, 3), np.vander(v, increasing=True), np.linalg.matrix_power(s, 5), np.unwrap(a * 3)
    np.isreal(a), np.iscomplex(a), np.iscomplex(v[0]), np.iscomplex(a * 1j * m)
    a[:, m[0]] = 0; t[1, m] *= 2; t[..., m] = 1; p[p[:, 0] > 0, 1:] += 1; a[m[:, 0], 2] = 3; a, t, p
    np.fft.rfftn(t), np.fft.irfftn(t)
    np.linalg.solve(s, v[:5]), np.linalg.solve(s, a), np.linalg.inv(s), np.linalg.det(s)
    np.linalg.cholesky(s @ s.T.conj() + np.eye(5, dtype=s.dtype)), np.linalg.slogdet(s)
    np.linalg.eigh(s), np.linalg.eigvalsh(s), np.linalg.svd(a), np.linalg.svd(t, False)
    np.linalg.pinv(a), np.linalg.qr(p), np.linalg.svd(a, compute_uv=False), np.lexsort((v, w))
    np.linalg.multi_dot([v, a.T, s, b]), np.linalg.multi_dot([a, b.T, s])
    y = s * 1; y @= s; y
    np.dot(a, v, w[:5]), np.einsum("ij->i", a, dtype="c16"), np.einsum(t, [..., 1], v, [1], [...])
    np.einsum(a, [30, 1], b, [2, 1]), np.kron(a.T, s), np.kron(v, a[:, 1:]), np.kron(a, v[0])
    np.cross(p.T, p, 0, 1, 0), np.linalg.outer(v, w), np.linalg.tensordot(t, s, axes=(1, 0))
    t.T[..., None, :] @ big[:4, :2], np.vecdot(t.T, v[:4]), np.kron(a.T, v[:, None])
    np.median(t.T, 1), np.median(t.T, (0, 2), keepdims=True), np.median(t[None].T, (1, 2))
    np.add.reduceat(v, [0, 2]), np.maximum.reduceat(a, k[0] & 3, 1), np.resize(v, (2, 7))
    np.choose(k % 3, [a, v, 1]), k.choose(t, mode="wrap"), np.choose(k, [1, 2], mode="clip")
    np.ravel_multi_index((k, k[0]), (5, 7)), np.ravel_multi_index(k[:2], (2, 3), "wrap")
    y = s * 1; y[np.diag_indices(5)] += 1; y[np.diag_indices_from(y)] *= 2; y
    np.place(a, m, v); np.place(b, m, 2 * np.extract(m, a)); np.place(n, m.ravel(), w[:1]); a
    np.linalg.cond(s), np.linalg.matrix_rank(a), np.linalg.svdvals(t), np.polyfit(v, w, 2)
    np.nanmedian(n * 1, 1), np.nanpercentile(n, [5, 50], 1), np.nanquantile(a, 0.3)
    np.i0(a), np.sort_complex(a)
    np.asarray_chkfinite(a), np.array(a, subok=True, ndmin=3)
    y = a * 1; np.place(y, m, 3); np.put(y, [0, -1], 7); y.put([4, 5], v[:2]); y
    y = v * 1; np.subtract.at(y, i, a[:, 0]); np.add.at(y, k[m], a[m]); y
    y = v.astype("f4"); np.add.at(y, i, 1); z = v.astype("i2"); np.add.at(z, k, k); y, z
    y = a * 1; y[np.where(m)] = b[np.nonzero(m)] * 2; y[m.nonzero()] += 1; y
    y = v * 1; y[np.flatnonzero(v > 1)] = 0; y, np.nonzero(m)[1].mean(), np.where(m)[0].max()
    np.extract(m, a).sum(), np.compress(m[:, 0], a, 0).mean(0), v[k[m]].sum(), s[k[m]].max(0)
    q = a[m]; q[q < 0] = 0; q[q > 3] *= 2; q[q > 1].mean(), q @ q, np.zeros_like(q).sum()
    g = p[:, 0] > 0; q = p[g]; q[:, 1] += q[:, 0]; q /= p[g, 2][:, None]; p[g] = q; p
    g = p[:, 0] > 0; q = p[g]; p[g, 0] = np.linalg.norm(q, axis=1) + q.max(1) + q @ v[:3]; p
    g = p[:, 0] > 0; q = p[g]; p[g] = np.cross(q, v[:3]) * np.einsum("ij,ij->i", q, q)[:, None]; p
    np.column_stack([a[m], b[m]]).sum(0), np.average(a[m], weights=k[m]), np.isin(k[m], [1]).sum()
    np.bincount((k & 3)[m], minlength=4), np.histogram(a[m], 3), np.histogram(a, 4, (0, 3), True, b)
    np.histogram2d(v, w, 3), np.histogram2d(a[m], b[m], [2, [0, 1, 4]], weights=a[m])
    np.histogramdd(p, (2, 3, 2), [(0, 4)] * 3, True), np.histogram(a, [0, 1, 5], weights=b)
    y = a * 2; z = y.view("u8"); z >>= 1; y, z.T[1], z.view("i8"), v[0].view("i8"), z.view(y.dtype)
    np.lib.stride_tricks.as_strided(a * 2, (4, 5, 2), (6 * a.itemsize, a.itemsize, a.itemsize)) + 1
    np.unpackbits(k.astype("u1")), np.unpackbits(k.astype("u1"), 1, bitorder="little")
    np.polynomial.polynomial.polyval(a, [1, 2, 3]), np.polynomial.chebyshev.chebval(a, v[:4])
    np.gradient(v, np.cumsum(k[0] + 1)), np.gradient(a, np.arange(5), w), np.round(k, 1)
    np.nan_to_num(n, False), np.clip(a, 0, 1, b), a.sum(0, None, v), np.var(a, correction=1)
    np.meshgrid(v, w[:3], copy=False), np.linspace(v, 9, 4), np.round(a + 1j * b, 1)
    np.average(a, 0, abs(v[:5]) + 1, True), np.average(t, (2, 1), k.T + 1), np.std(a, mean=a.mean())
    np.linalg.matrix_norm(t), np.linalg.vector_norm(t, axis=(0, 1)), np.linalg.trace(t)
    np.linspace(0, 1, 2) * v[0], np.mgrid[0:1:6j] * v, np.r_[1:7] * v, np.eye(6, order="F") @ v
    np.quantile(a, np.linspace(0, 1, 5)), np.repeat(v, [1, 2, 0] * 2), np.roll(a, np.arange(3)[2])
    np.split(v * 2, np.arange(2, 5, 2)), a[np.array([1, 2])[1]] * 2, float(np.arange(3).sum()) * a
""")

# Each has one formula for large arrays, which is tried here on small ones, and no library step.
FUSED_WHEN_LARGE = _lines("""
    np.sort(n), np.sort(t, 0), np.sort(a.reshape(3, 10)), np.sort(p * 0)
    np.median(n, 0), np.median(a, 1, keepdims=True), np.median(t, (0, 1)), np.median(t.T, 0)
    np.median(np.lib.stride_tricks.sliding_window_view(a, (3, 3)), (-2, -1))
    np.convolve(big[0], v, "valid"), np.correlate(big[1], big[0, :19]), np.convolve(v[:1], big[2])
    np.searchsorted(np.arange(-3, 4), n), np.searchsorted(np.arange(-20, 23) // 4, n, "right")
    np.interp(n, np.arange(6) - 1, w), np.interp(a, np.arange(40) / 8, big[0], -1, 9)
    np.histogram(big, 7, (-1, 5)), np.histogram(big, np.arange(20) / 4), np.isin(a, v, invert=True)
""")

# And these keep a step for the ends of a signal, or for the table.
PARTLY_FUSED = _lines("""
    np.convolve(big[0], v), np.convolve(v, big[0], "same"), np.convolve(big[0], n[4], "same")
    np.correlate(big[0], v, "same"), np.correlate(big[0], v[:5], "full"), np.correlate(v, big[0])
    np.convolve(big[0], v[:2], "same"), np.correlate(big[0], v[:3], "same")
    np.digitize(n, np.sort(v)), np.digitize(a, np.sort(big[0])[::-1], True), np.digitize(k, [2, 2])
    np.digitize(n, v), np.digitize(k, [3, 3, 1]), np.digitize(k, [2]), np.digitize(n, np.sort(n[0]))
    np.searchsorted(np.sort(n, None), n), np.searchsorted(np.sort(n, None), n, "right")
    np.interp(n, np.sort(v), n[4]), np.interp(v, np.sort(v), w), np.interp(a, [0, 1], [1, 1])
    np.interp(k, [0, 1, 1, 3], [np.inf, np.inf, 2, -np.inf]), np.interp(k / 2, [0, 1], [np.inf] * 2)
""")

COMPILED += [
    source
    for name, source in {
        "unstack": "np.unstack(t, axis=1), a + 1",
        "cumulative_sum": "np.cumulative_sum(v), np.cumulative_prod(a, axis=1)",
        "matvec": "np.matvec(t, v), np.vecmat(v[:5], t)",
    }.items()
    if hasattr(np, name)
]
# NumPy gives these their warning, so they do not compile.
DEPRECATED = ["np.fix(a)"] if np.lib.NumpyVersion(np.__version__) >= "2.5.0" else []
COMPILED += [] if DEPRECATED else ["np.fix(a)"]

# Mistakes and rare forms. Each must do as NumPy does, in one way or another.
ODD = _lines("""
    a + v[:5]
    a += t; a
    k += a; k
    a[5]
    a[0, 0, 0]
    a[1.0]
    a[True]
    a[::0]
    a[i * 3]
    a[i, i * 3].sum() * 0
    a[[]]
    a[m[0]]
    a[m, 0]
    t[0, :, m[0]], t[:, m[:, 0], 1], t[None, 1, m], t[2, ..., m[:, 0], :], t[m[:4, 0], None, 1]
    t[:, m] = t[:, m] * 2; t[0, :, m[0]] = v[:5]; t
    np.insert(v, 7, 1)
    np.delete(v, [0, 1]), np.insert(v, 2, w), np.r_[1:4, v], np.r_[v, 1000], np.c_[1, 2]
    a[:, m[0]]
    a[m], a[m].shape, a[m] + a[m][0], a[m] + b[~m].sum(), len(a[m] * 2)
    a[m] + b[~m]
    q = p[p[:, 0] > 0]; r = q[:, 1]; u = r[:, None]; q += 1; u.shape; q *= 2; r -= 1; q, r, u
    q = p[p[:, 0] > 0]; r = q[..., ::2]; q[0] = 0; r += 1; q, r, q[:, 0][:, None] * big[0]
    q = a[m]; r = q.copy(); q[q > 1] = q[q > 1][::-1]; q[:] = q + r; q, r, len(r), r.size
    q = p[p[:, 0] > 0]; q[:, 0] = v; q
    y, x = np.nonzero(m); y += 1; y.tolist(), x.tolist(), big[y, x], a[m] * x
    big[np.nonzero(m)], t[0][np.where(m)], v[np.where(m[:, 0])], a[np.where(m[:, 0])[0], 1:]
    v[k[m] * 3]
    v[(k * 9 - 9)[k == 1]], a[k[m], k[m]], big[k[m]], a[m] + np.ones(1), a[m] + np.ones((1, 1))
    np.histogram(a[a > 100])[0], np.histogram(a[a > 100])[1] + 0
    np.bincount(k[k > 9]), np.bincount(k[m]), np.histogram(a * 0, 2)
    np.bincount((k & 3)[m], a[m], 4), np.bincount(k[k > 9], a[k > 9], 4)
    np.bincount((k & 3)[k > 9], a[k > 9], 4)
    t[t[:, 0, 0] > 99].sum(0), t[t[:, 0, 0] > 99].any(0), t[t[:, 0, 0] > -99].sum(0)
    np.histogram(a, [0, np.nan, 1]), np.histogram(a, n[0])
    np.flipud([1, 2]), np.diag([[1, 2], [3, 4]]), np.imag([1, 2]), np.nonzero([[1, 0], [0, 1]])
    y = np.fliplr([[1, 2], [3, 4]]); y[0, 0] = 9; y * 2, y, y.base
    np.select([m, ~m], [k.astype("u1"), -1]), np.select([m], [k.astype("u1")], 300)
    np.select([m, ~m], [k.astype("u1"), 1]), np.select([m], [k.astype("u8")], -1)
    np.nanmin([], initial=1), np.nanmax([a[0, :0]], 1, initial=1)
    np.array([k.sum() * 1000, 1], "i2")
    np.array([v[0], k.sum() * 1000], "u1"), np.array(k.sum() * 1000, "i2")
    v[::2] = v[1:4]; v
    np.copyto(a.reshape(-1)[2::3], a.reshape(-1)[:10]); s[1] = s[:, 1]; s[0] = s[:, 3]; a, s
    np.putmask(v, w > 0, v[::-1]); v
    np.fill_diagonal(s, s[0, ::-1]); s
    v[[1, 2, 3]] = v[:3]; v[v == v] = v[::-1]; v
    np.put(v, [1, 2, 3], v[:3]); v
    np.concatenate([v[4:], v[:4]], out=v), np.stack([a[1], a[0]], out=a[:2]), np.ptp(s, 0, s[0])
    np.clip(a[:, 0], 0, 1, out=a[:, 1]), np.cumsum(v[1:], out=v[:-1]), np.take(w, k[0], out=w)
    a.astype("q").sum(), k.astype("q") + k, k.astype(np.dtype("i8", metadata={"a": 1}))[0]
    np.histogram(a, [3, 1])
    np.histogram(a, 3, (2, 1))
    np.histogram(a, 0)
    np.histogram2d(v, w[1:])
    np.choose(k, [a, b])
    np.ravel_multi_index((k, k), (2, 2))
    np.put(a, [1, 99], 0); a
    np.add.reduceat(v, [0, 9])
    np.linalg.svd(n[:2])
    np.lib.stride_tricks.as_strided(a, (2, 2), (0, a.itemsize))[0] = 1; a
    v[(v * 0 - 1).astype("i1").view("u1")]
    a[m] = v; a
    a[m] = b[m][::-1]; a
    a[m] = [[1]]; a
    a[a > 100].max()
    a[a > 100].mean(), a[a > 100].sum()
    y = a[m]; a[...] = 0; y += 1; y[0] = 5; y
    p[p[:, 0] > 0].sum(1), p[p[:, 0] > 0].T, p[p[:, 0] > 0].argmax(0)
    a[0] = b; a
    a[0, 0] = v; a
    a[0] = [[1] * 6]; a
    a[0] = "x"; a
    a[0] = 1j; a
    a[0] = 300; a[1] = -1; a
    a[0] = np.nan; a
    a[0, 0] = (k * 100).sum(); a
    a[m] = np.uint32(70000); a[i] = (k * 1000).sum(); a
    a += 1; a[i * 3] = 0; a
    np.broadcast_to(v, (2, 6))[0] = 1; v
    y = np.diagonal(a); y += 1; a
    y = a.imag; y[0] = 1; a
    k ** -1
    k ** (k - 1)
    k[k > 0] ** (k[k > 0] - 1)
    m ** 2, m ** 3
    m - m
    a + 1000, a * -1
    a < 1000, -1 >= a
    a + 2**70
    a == None, a == "x"
    a + [1, 2, 3, 4, 5, 6], [1] * k[0, 0], k[0, 1] * (1, 2), 1j * v[0], "%s" % k[0, 0]
    a.sum(2)
    a.sum([0, 1])
    a.sum((0, 0))
    a.sum(True)
    a.sum(0, None, None, True)
    a.sum(dtype="i4"), a.mean(dtype="f4"), a.var(dtype="f4"), a.cumsum(dtype="f4")
    (a * 0 * -1).sum(), (a * 0 * -1).cumsum()
    a[:0].max()
    a[:0].max(1), a[:0].max(initial=1), a[:0].mean(), a[:0].cumsum(0), a[:0].T @ a[:0]
    a[:0].argmax()
    a.max(where=m)
    a.var(ddof=30), v[0].sum(), v[0].mean(), v[0].argmax(), v[0].std()
    np.nanargmax(n[:1, :1])
    np.average(v, weights=w * 0)
    np.subtract.reduce(a), np.add.reduceat(v, [0, 2]), np.subtract.accumulate(v)
    np.subtract.at(v, i, 1); v
    np.add.at(v, i, 1.5); v
    a.reshape(7)
    a.reshape(2.0, 15)
    a.transpose(0, 0)
    a.astype("i1", casting="safe")
    a.astype(str).shape, a.astype(">f8").dtype, a.copy().view("u1")
    v[0].reshape(1), v[0][None], v[0][()], v[0].astype("c16"), v[0].T, v[0].ravel(), v[0].squeeze()
    np.transpose(v[0]), np.squeeze(v[0]), np.flip(v[0]), np.expand_dims(v[0], 0), np.copy(v[0])
    np.reshape(v[0], ()), np.round(v[0]), np.clip(v[0], 0, 1), np.nan_to_num(v[0]), np.sinc(v[0])
    np.concatenate([t, np.broadcast_to(v, t.shape)]), np.hstack([t.T[:2, :2], t[:2, :1, :4]])
    np.hstack([np.broadcast_to(v, a.shape), a[:, :1]]), t[:, i], t[t[:, 0, 0] > 0].sum(0)
    t.imag, t.round(), t.round(1), np.nan_to_num(t), np.nanvar(t, 1), np.nancumsum(t, 1)
    np.count_nonzero(t, 1), np.linalg.norm(t, 1, 1), np.gradient(t, axis=1), np.isclose(t, t[0])
    np.astype(np.int64(3), "f4"), np.astype(v[0], "f4"), np.astype(3.0, "f4"), np.astype([1], "f4")
    np.reshape(np.float32(3), ()), np.reshape(3.0, ()), np.reshape(np.float32(3), 1)
    t[:0].sum(0), t.T[:, :0].prod(1), t.T[:0].any(0), t.T[..., :0].max(2, initial=1), t.T.trace(9)
    np.einsum("ijk->jk", t.T[:0]), t.T[:0].sum(0, where=(t > 0).T[:0]), np.nanmean(t.T[:0], 0)
    np.nansum(t.T[:0], 0), np.count_nonzero(t.T[:0], 0), t.T[:0].all(0, where=t.T[0] > 0)
    np.concatenate([a, v])
    np.concatenate([])
    np.stack([a, a[1:]])
    np.array([v, v[1:]])
    np.array([v[0], 300], "i1")
    np.array(a.T, copy=False, order="C")
    np.zeros(-1)
    np.choose(k, [a] * 64)
    np.concatenate([v[:3], v[3:]], out=w, dtype=w.dtype), np.block([[1, v], [t[:1, :1, :1], v]])
    np.negative.at(v, i); v
    np.partition(a[:0], 9), np.argpartition(a[:, :0], 1), a[..., np.array(1)]
    np.broadcast_to(m[0, 0], 2**60).copy().shape
    np.asarray(v[0]).reshape(1, 1).strides
    k[0, 0] = n.real.sum(); k
    k[0] = n.real[4].max(); k
    k[m] = n.real.sum() > 0; a[0, 0] = b.real.max() / 2; a, k
    np.array([n.real[0, 0], 1], int)
    np.mean(t, 1, where=v > 0), np.var(t, 0, where=v > 0), np.average(a[:0], ())
    y = v.reshape((1,) * 40 + (6,)); (y + y.T).sum(), a[(None,) * 33].shape
    (a[:, :1] + 1).copy("F"), np.zeros_like(t[:, None].copy("F")), t.T[:0] * 2, a[:0].copy("F")
    t[k.T, k.T, 0], t[k.T, k.T, :1], t[:1, k.T, k.T], t[k.T], t[:, k.T], t[1, k.T, None]
    np.zeros(3, "U2"), np.zeros((0, 3)), np.zeros(()), np.ones(k[0, 0])
    np.full(2, 300, "u1")
    np.arange(0, 1, 0)
    np.arange(5, 0), np.arange(3.0), np.arange(1, 2, 0.3, "f4"), np.arange(0.5, 6, dtype=int)
    np.arange(250, 260, dtype="u1"), np.arange(9, -1, -1), np.arange(-0.0, 4), np.arange(k.max())
    np.linspace(0, 1, 1), np.linspace(v, w, 3), np.linspace(0, 9, 7, dtype=int), np.linspace(1, 1)
    np.pad(a, -1)
    np.pad(a, 7, "reflect"), np.pad(a, 1, "mean"), np.pad(a, 0), np.pad(a, 1, constant_values=1.7)
    np.pad(a, 1, constant_values=-1)
    np.repeat(v, k[0]), np.tile(v, 0), np.roll(a[:0], 1, 0), np.roll(v[0], 1), np.diff(v, 0)
    np.gradient(v, w), np.gradient(a[:2], axis=0)
    np.split(v, 4)
    np.where(m)[0].tolist(), np.nonzero(a)[1] + 1, np.unique(k), np.linalg.eigh(s + s.T)[0].shape
    np.where(m, a, 1000), np.select([m], [1])
    np.clip(a, -1000, 1000), np.clip(a, 0.5, 2), np.clip(a, 3, 1), np.clip(1, a, b)
    np.round(k[0, 0, ...]), np.choose(m[0, 0], [v[0], w[0]])
    np.dot(a.T, 2.0), np.inner(v[0], a.T), np.dot(2, t.T)
    np.max(a, k[0, :1] * 0)
    np.roll(v, 1, axis=())
    np.concatenate([a, b], axis=())
    np.dsplit([a, b], [1])
    np.dot(v, w, out=a[0, 0, ...]), a
    m.choose(a, b), m.choose(a, 2, mode="clip"), m.choose([a, b], out=n)
    np.flip(v[0, ...], 0)
    np.partition(v, i[:0]), np.argpartition(v, i[:0])
    np.array_split([v, w], 2, 1), np.split([v, w], [1], 1)
    np.quantile(v[0, ...], 1, keepdims=True)
    np.fft.fftn(a, axes=1)
    np.take(a, 99)
    np.take(a, 3), np.take(a, 1, 0), np.take(a, [True, False])
    np.bincount(i)
    np.bincount(k[0]), np.bincount(k[0], minlength=9)
    a @ b
    a @ 2
    a @= a.T @ a * 0; a
    np.dot(a, b)
    np.einsum("ij,j->k", a, v)
    np.einsum("ij,ij->i", a, v[None]), np.einsum("ii->i", s), np.einsum("...->...", a)
    np.einsum("ij,ij", a, s)
    np.cross(p[:, :2], p[:, 1:])
    np.linalg.solve(s * 0, s)
    np.linalg.cholesky(-abs(s))
    np.histogram(n)
    np.sort(a, kind="nonsense")
    np.percentile(a, 101)
    np.tile(np.broadcast_to(v[:0], (2, 0)), 2)
    np.fill_diagonal(a, [1, 2]); a
    np.copyto(k, a); k
    a.shape = (a.size,); a * 2
    y = a * 2; z = y[0]; y.shape = (5, 6, 1); y += 1; y, z
    y = v * 2; y.resize(8, refcheck=False); y
    a.flags.writeable = False; a += 1; a
    a.flat[3] = 1; a.put(0, 2); a * 2
    v.view("u1")[:] = 0; v + 1
    (a * 2)[1:].base.shape, a.T.flags.f_contiguous, a.flags["C_CONTIGUOUS"], a.flags.owndata
    bool(a)
    1 in k, list(v), a.tolist(), a.item(3), v[0].item(), str(v), repr(v[0]), f"{k.sum():5d}"
""")

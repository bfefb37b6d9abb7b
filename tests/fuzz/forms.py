"""Calls of the table's other operations, as text with blanks for `Blanks` to fill."""

from tests.fuzz.preconditions import require


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


VIEWS = _lines("""
    np.atleast_{n}d({x})
    np.swapaxes({x}, {axis}, {other_axis})
    {x}.swapaxes({axis}, {other_axis})
    np.rollaxis({x}, {axis})
    np.transpose({x})
    np.rot90({x}, {shift})
    np.fliplr({x})
    np.flipud({x})
    {x}.mT
    np.matrix_transpose({x})
    np.linalg.matrix_transpose({x})
    np.linalg.diagonal({x})
    np.diagonal({x}, {shift}, {axis}, {other_axis})
    np.squeeze({x})
    np.real({x})
    np.imag({x})
    np.split({x}, [{n}], {axis})[{bit}]
    np.hsplit({x}, [{n}])[{bit}]
    np.vsplit({x}, [{n}])[{bit}]
    np.dsplit({x}, [{n}])[{bit}]
    np.unstack({x}, axis={axis})[{bit}]
    np.einsum('i...->...i', {x})
    np.ravel({x}, {order})
    np.reshape({x}, ({n}, -1), order={dense_order})
    np.asarray({x}, order={order})
    np.asanyarray({x})
    np.ascontiguousarray({x})
    np.asfortranarray({x})
    {x}.astype({x}.dtype, order={order}, copy=False)
    {x}.conj()
    {x}.conjugate()
    np.diag({x}, {shift})
    np.lib.stride_tricks.as_strided({x}, {x}.shape[::-1], {x}.strides[::-1])
""")

# The contract promises these bit for bit.
EXACT = _lines("""
    np.copy({x}, {order})
    {x}.copy({order})
    {x}.flatten({order})
    np.array({x}, order={order}, ndmin={n})
    np.astype(castable({x}, {dtype}), {dtype})
    np.ones_like({x}, {dtype}, {order})
    np.full_like({x}, castable({other}, {x}.dtype))
    np.empty_like({x})[..., :0]
    np.broadcast_arrays({x}, {partner})[1].copy('K')
    np.append({x}, {twin}, {axis})
    np.append({x}, {other})
    np.vstack([{x}, {twin}])
    np.dstack([{x}, {twin}])
    np.column_stack([{x}, {twin}])
    np.block([[{x}, {twin}], [{twin}, {x}]])
    np.r_[{x}, {twin}]
    np.c_[{x}, {twin}]
    np.delete({x}, {shift}, {axis})
    np.insert({x}, {shift}, 1, {axis})
    np.resize({x}, ({n}, 19))
    np.diagflat({line}, {shift})
    np.ediff1d({x})
    np.diff({x}, axis={axis}, prepend={scalar})
    np.fft.fftshift({x})
    np.fft.ifftshift({x}, {axis})
    {x}.repeat({n})
    np.pad({x}, {n}, constant_values={n})
    np.meshgrid({line}, {row}, indexing={indexing})[{bit}]
    np.indices({x}.shape)[{bit}]
    np.mgrid[:{n}, -2:20:{n}][{bit}]
    np.ogrid[:{n}, -2:20:{n}][{bit}]
    np.tri(*{x}.shape[-2:], k={shift})
    np.identity({x}.shape[-1], {dtype})
    {x}.take({indices}, {axis}, mode={mode})
    np.take({x}, {indices} * 3, mode={mode})
    {x}[np.ix_({indices}, [0, -1])]
    {x}[np.diag_indices(min({x}.shape))]
    {x}[np.tril_indices(min({x}.shape))]
    {x}[np.triu_indices(min({x}.shape), 1)]
    {x}[..., {indices}]
    {x}[{indices}, ..., {bit}]
    {x}[{indices}[:, None], [0, -1]]
    np.unravel_index(np.argmax({x}), {x}.shape)[{bit}]
    np.ravel_multi_index(({indices}, {bit}), (5, 2), 'wrap')
    np.isin({x}, {line})
    np.isin({x}, [1, 2, -3], invert=True)
    np.isclose({real}, {other}, atol=0.5)
    np.bool_(np.allclose({real}, {other}, atol=2))
    np.bool_(np.array_equal({x}, {twin}))
    np.isposinf({x})
    np.isneginf({x})
    np.isreal({x})
    np.iscomplex({x})
    np.around({x}, {bit})
    {x}.round({n})
    np.nan_to_num({x}, nan=s, posinf=9)
    np.unpackbits(castable({x}, np.uint8).astype(np.uint8), -1)
    np.argsort({x}, {axis}, stable=True)
    {x}.argsort({axis}, 'stable')
    np.lexsort([{row}, {row}[::-1]])
    np.sort({real_line}).searchsorted({real})
    ({mask} * 1).choose([{x}, {other}])
    np.nanargmax({x}, {axis})
    np.nanargmin({x}, {axis}, keepdims=True)
    np.nancumsum(in_turn({x}), {axis})
    np.nancumprod(in_turn({real}, multipliable), {axis})
    in_turn({x}).cumsum({axis})
    in_turn({real}, multipliable).cumprod()
    np.cumulative_sum(in_turn({x}), axis={axis}, include_initial=True)
    np.cumulative_prod(in_turn({real}, multipliable), axis={axis})
    np.logical_xor.accumulate({x}, {axis})
    np.bitwise_and.reduce({x}, {axis})
    np.outer({real}, {real_line})
    np.linalg.outer({real_line}, {real_line})
    np.kron({real}, {real_line})
    np.cross({real}[..., :3], {real_line}[:3])
    np.linalg.cross({real}[..., :3], {real}[..., :-4:-1])
    np.vander({real_line}, {n})
    np.polynomial.polynomial.polyval({real}, [1, s, -2])
    np.polynomial.chebyshev.chebval({real}, [1, s, -2])
    np.unwrap(in_turn({real}), axis={axis}, period=2)
    np.gradient({real}, s, axis={axis}, edge_order=2)
    np.histogram(finite({real}), {n} + 2)[0]
    np.histogram2d({real}.ravel(), {real}.ravel()[::-1], 3, [[-2, 2], [-1, 3]])[0]
    np.histogramdd({real}[:, :2], 3, [[-2, 2], [-1, 3]])[0]
""")

# A tie, or the order of a sum, may choose the sign of their zeros.
EXACT_BUT_FOR_ZEROS = _lines("""
    np.amax({x}, {axis})
    np.amin({x}, {axis}, keepdims=True)
    np.nanmin({x}, {axis})
    np.nanmax([{x}, {twin}], 0)
    np.fmin.accumulate({real}, {axis})
    np.nanprod(multipliable({x}), {axis})
    np.add.reduceat(summable({x}), [0, 1, 1], {axis})
    np.trace(summable({x}), {shift})
    summable({x}).trace(0, {axis}, {other_axis})
    np.linalg.trace(summable({x}))
    np.linalg.norm(summable({real}, 1.0), 1, {axis})
    np.linalg.vector_norm({real}, ord=np.inf, axis={axis})
    np.linalg.matrix_norm(summable({real}, 1.0), ord=1)
    np.partition({real}, 1, {axis}).take(1, {axis})
    np.take_along_axis({real}, np.argpartition({real}, 1, {axis}), {axis}).take(1, {axis})
    np.take_along_axis({real}, {real}.argpartition(0, {axis}), {axis}).take(0, {axis})
    np.quantile({real}, 0.5, {axis}, method='lower')
    np.percentile(summable(finite({real}), 1.0), [25, 50], {axis})
    summable(np.compress({mask}.ravel(), {x}.ravel())).sum()
    summable(np.extract({mask}, {x})).sum()
    np.flatnonzero({mask}).sum()
    summable({x}[{mask}.nonzero()]).sum()
    summable({x}[np.where({mask})]).sum()
    np.bincount({indices} % 4, summable(finite({indices} / 4)), 4)
    np.inner(contractible({x}, {row}), {row})
    contractible({x}, {row}).dot({row})
    np.vecdot(contractible({x}, {twin}), {twin})
    np.linalg.vecdot(contractible({x}, {row}), {row})
    np.vdot(contractible({x}.ravel(), {twin}), {twin})
    np.matvec(contractible({x}, {row}), {row})
    np.vecmat(contractible({row}, {x}), {x}.mT)
    np.matmul(contractible({x}, {twin}), {twin}.mT)
    np.linalg.matmul(contractible({x}, {twin}).mT, {twin})
    np.linalg.tensordot(contractible({x}, {twin}), {twin}, axes=([{axis}], [{axis}]))
    np.linalg.multi_dot([contractible({x}, {x}), {x}.T])
    np.linalg.matrix_power(contractible({square}, {square}), 2)
    np.einsum('...i,...i->...', contractible({x}, {twin}), {twin})
    np.einsum('ij...->j...', summable({x}))
    np.correlate(contractible({x}.ravel(), {line}), {line}, {overlap})
""")

# These are rounded. Each has the power of its operand that its sums may reach.
INEXACT = {
    "np.sinc({real})": 0,
    "np.angle({x})": 0,
    "np.logspace(0, s, {x}.shape[-1])": 0,
    "np.interp({real}, [-2, 0, 0.5, 3], [1, s, -1, 2])": 0,
    "np.logaddexp.reduce(finite({real}), {axis})": 1,
    "np.average(finite({x}), {axis}, {mask} + 1.0)": 1,
    "np.trapezoid(finite({x}), axis={axis}) / {x}.shape[{axis}]": 1,
    "{real}.mean({axis}, where={mask})": 1,
    "{real}.std({axis}, ddof=1)": 1,
    "{real}.var({axis}, keepdims=True)": 2,
    "np.nanstd({real}, {axis})": 1,
    "np.nanvar({real}, {axis})": 2,
    "np.cov(finite({x})[:9])": 2,
    "np.fft.fft(finite({x}), axis={axis}, norm='forward')": 1,
    "np.fft.ifft2(finite({x}))": 1,
    "np.fft.irfft(np.fft.rfft(finite({real}), axis={axis}), axis={axis})": 1,
    "np.fft.fftn(finite({x}), norm='forward')": 1,
    "np.fft.irfft2(np.fft.rfft2(finite({real})))": 1,
    "np.linalg.solve({definite}, finite({square}))": 1,
    "np.linalg.inv({definite})": 0,
    "np.linalg.pinv({definite})": 0,
    "np.linalg.det({definite})": 0,
    "np.linalg.slogdet({definite})[1]": 0,
    "np.linalg.cholesky({definite})": 0,
    "np.linalg.eigvalsh({definite})": 0,
    "np.linalg.eigh({definite})[0]": 0,
    "np.linalg.svd({definite})[1]": 0,
    "np.linalg.qr({definite})[{bit}]": 0,
}

WRITES = _lines("""
    {x}.fill({scalar_value})
    {x}.sort({axis}, stable=True)
    np.putmask({x}, {mask}, {scalar_value})
    np.place({x}, {mask}, {scalar_value})
    np.put({x}, {indices}, {scalar_value})
    {x}.put([0, -1], {scalar_value})
    np.put_along_axis({x}, np.argmin({x}, {axis}, keepdims=True), {scalar_value}, {axis})
    {x}[np.diag_indices_from({x})] = {scalar_value}
    {x}[np.nonzero({mask})] = {scalar_value}
    {x}[..., {indices}] = {scalar_value}
    {x}[{indices}, ..., {bit}] = {scalar_value}
    np.subtract.at(in_turn({x}), np.atleast_1d({indices})[:200], 1)
    np.nan_to_num({x}, copy=False)
    np.cumsum(in_turn({twin}), {axis}, out={x})
    np.positive({partner}, out={x})
    np.take({twin}, np.arange({x}.shape[{axis}])[::-1], {axis}, out={x})
    np.concatenate([{twin}[1:].copy(), {twin}[:1].copy()], out={x})
    {x}[0], {x}[-1] = {x}[-1].copy(), {x}[0].copy()
""")

ALL = [*VIEWS, *EXACT, *EXACT_BUT_FOR_ZEROS, *INEXACT, *WRITES]


class Blanks(dict):
    """What fills the blanks of one form about `x`. Each is drawn when first needed."""

    def __init__(self, writer, x):
        super().__init__(x=x)
        self.writer = writer

    def __missing__(self, name):
        self[name] = self._drawn(name, self.writer, self["x"])
        return self[name]

    def _drawn(self, name, writer, x):
        if name in _CHOICES:
            return writer.choose(*_CHOICES[name])
        if name.startswith("real"):
            term = self[name.removeprefix("real").lstrip("_") or "x"]
            require(term.dtype.kind != "c")
            return term
        return {
            "axis": lambda: writer.axis(x),
            "other_axis": lambda: writer.axis(x),
            "dtype": writer.dtype,
            "scalar": lambda: writer.scalar(x.dtype.kind),
            "scalar_value": lambda: f"castable({writer.scalar(x.dtype.kind)}, np.{x.dtype})",
            "partner": lambda: writer.partner(x, 0),
            "other": lambda: writer.other(x, 0),
            "twin": lambda: writer.shaped(writer.partner(x, 0), x.shape),
            "row": lambda: writer.shaped(writer.variable(), x.shape[-1:]),
            "line": lambda: writer.fitted(writer.variable(), (writer.choose(3, 8, 20),)),
            "square": lambda: writer.shaped(x, (3, 3)),
            "definite": lambda: "(({0} == {0}.T) + 4 * np.eye(3))".format(self["square"]),
            "mask": lambda: writer.mask(x),
            "indices": lambda: writer.indices(min(x.shape)),
        }[name]()


_CHOICES = {
    "n": (1, 2, 3),
    "bit": (0, 1),
    "shift": (0, 1, -1, 2),
    "order": ("'C'", "'F'", "'A'", "'K'"),
    "dense_order": ("'C'", "'F'"),
    "mode": ("'raise'", "'wrap'", "'clip'"),
    "overlap": ("'full'", "'same'", "'valid'"),
    "indexing": ("'xy'", "'ij'"),
}

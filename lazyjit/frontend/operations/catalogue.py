"""What is known of the rules before they are imported. `scripts/operations_doc` writes this."""

# The names of the operations, by the module that registers them.
NAMES = {
    "composites": (
        "block cumulative_prod cumulative_sum delete insert iscomplex isreal ix_ matrix_power "
        "matvec multi_dot unpackbits unstack unwrap vecmat "
    ),
    "counting": (
        "bincount histogram histogram2d histogramdd "
    ),
    "creation": (
        "arange array asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray "
        "diag_indices empty empty_like eye full full_like identity indices linspace logspace "
        "meshgrid ones ones_like tri zeros zeros_like "
    ),
    "factorings": (
        "cholesky det eigh eigvalsh inv pinv qr slogdet solve svd "
    ),
    "indexing": (
        "__getitem__ __setitem__ "
    ),
    "masked": (
        "compress extract flatnonzero nonzero "
    ),
    "numpy_routines": (
        "cond i0 matrix_rank nanmedian nanpercentile nanquantile polyfit sort_complex svdvals "
    ),
    "ordering": (
        "argpartition argsort lexsort median partition percentile quantile sort "
    ),
    "placing": (
        "copyto diag_indices_from fill fill_diagonal place put put_along_axis putmask "
        "ravel_multi_index take take_along_axis unravel_index "
    ),
    "polynomials": (
        "chebval polyval vander "
    ),
    "products": (
        "cross dot einsum inner kron matmul outer tensordot vdot vecdot "
    ),
    "queries": (
        "can_cast common_type iscomplexobj isrealobj ndim result_type shape size "
    ),
    "rearrangement": (
        "append column_stack concatenate diag diagflat diff dstack ediff1d fftshift gradient "
        "hstack ifftshift pad repeat resize roll stack tile tril triu vstack "
    ),
    "reductions": (
        "all allclose amax amin any argmax argmin array_equal count_nonzero cumprod cumsum max "
        "min nanargmax nanargmin nancumprod nancumsum nanmax nanmin nanprod nansum prod ptp sum "
        "trace "
    ),
    "searching": (
        "choose digitize interp isin searchsorted "
    ),
    "signals": (
        "convolve correlate fft fft2 fftn ifft ifft2 ifftn irfft irfft2 irfftn rfft rfft2 rfftn "
    ),
    "splits": (
        "array_split dsplit hsplit split vsplit "
    ),
    "statistics": (
        "average corrcoef cov matrix_norm mean nanmean nanstd nanvar norm std trapezoid var "
        "vector_norm "
    ),
    "ufuncs": (
        "angle around clip conj conjugate fix isclose isneginf isposinf nan_to_num round select "
        "sinc where "
    ),
    "views": (
        "T as_strided astype atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to copy "
        "diagonal expand_dims flatten flip fliplr flipud imag mT matrix_transpose moveaxis ravel "
        "real reshape rollaxis rot90 sliding_window_view squeeze swapaxes transpose view "
    ),
}  # fmt: skip

# The names of those that only rearrange elements, or ask about them.
VIEW_OPERATIONS = set(
    "T array_split as_strided atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to "
    "can_cast common_type copy diagonal dsplit expand_dims flatten flip fliplr flipud hsplit imag "
    "iscomplexobj isrealobj mT matrix_transpose moveaxis ndim ravel real reshape result_type "
    "rollaxis rot90 shape size sliding_window_view split squeeze swapaxes transpose view vsplit "
    .split()
)  # fmt: skip

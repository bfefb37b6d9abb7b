"""Products: small and skinny ones fuse as sums, and large ones are BLAS steps of the plan."""

import itertools
import string
from collections.abc import Hashable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import Axes
from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.building import emit, watches
from lazyjit.frontend.building.arguments import AxisArg, axis_index, integer
from lazyjit.frontend.building.operands import Array, as_lazy, as_target
from lazyjit.frontend.operations import contraction, creation, reductions, views
from lazyjit.frontend.refusals import Unsupported
from lazyjit.frontend.routing import table
from lazyjit.ir import builder, faults
from lazyjit.ir.nodes import Call, Primitive
from lazyjit.ir.scalar import DType

operation = partial(table.operation, template=True)

Labels = Sequence[Hashable]

# BLAS wins by reusing what it has loaded, for which all three extents must be of some size.
# A product fuses if it is this thin, or this shallow, or this small across its longest extent.
MOST_FUSED_EXTENT = 4
MOST_FUSED_DEPTH = 8
MOST_FUSED_AREA = 64
# A lone product of this few terms takes less time than a library call does.
MOST_FUSED_TERMS = 1 << 14
# Stacks of matrices up to this size have a kernel of their own, which keeps one in registers.
LARGEST_STACKED = 16
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
AS_DOT = watches.as_for(np.dot)


def _matmul_into(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    np.matmul(a, b, out=out)


def _summed(a: LazyResult, axes: Axes) -> Lazy:
    return reductions.fold(np.add, reductions.Domain(a, axes), a.dtype, True) if axes else a


def _fuses(m: int, n: int, depth: int, *, is_batched: bool) -> bool:
    least, middle, most = sorted((m, n, depth))
    if is_batched and least > MOST_FUSED_EXTENT and most <= LARGEST_STACKED:
        return False
    return (
        least <= MOST_FUSED_EXTENT
        or (depth <= MOST_FUSED_DEPTH and middle >= MOST_FUSED_AREA)
        or least * middle <= MOST_FUSED_AREA
        or (least * middle * most <= MOST_FUSED_TERMS and not is_batched)
    )


def _contract(a: Lazy, b: Lazy, axes: Axes) -> Lazy:
    """The sum of `a * b` over some axes, which stay. Both have one rank and one dtype."""
    every = range(a.ndim)
    shared = [k for k in every if a.shape[k] > 1 and b.shape[k] > 1]
    batch, inner = [k for k in shared if k not in axes], [k for k in shared if k in axes]
    rows, columns = ([k for k in every if x.shape[k] > 1 and k not in shared] for x in (a, b))
    m, n, depth = (prod(x.shape[k] for k in ks) for x, ks in ((a, rows), (b, columns), (a, inner)))
    suits_blas = a.dtype.kind in "fc" and a.size and b.size
    if not suits_blas or _fuses(m, n, depth, is_batched=bool(batch)):
        return _summed(np.multiply(a, b), axes)
    extents = [a.shape[k] for k in batch]
    left = _leading(a, batch + rows + inner).reshape(*extents, m, depth)
    right = _leading(b, batch + inner + columns).reshape(*extents, depth, n)
    operands = emit.node_of(left), emit.node_of(right)
    watch = watches.of(faults.of_accumulation(a.dtype, 2, by_parts=False), "matmul")
    has_kernel = bool(batch) or left.strides[-1] == a.dtype.itemsize
    matmul = Primitive("matmul", _matmul_into, is_matmul=True, has_kernel=has_kernel)
    node = builder.node(Call(matmul, (), watch), operands, (*extents, m, n), a.dtype)
    product = emit.fresh(node)
    kept = batch + rows + columns
    order = kept + [k for k in every if k not in kept]
    shape = [max(a.shape[k], b.shape[k]) if k in kept else 1 for k in order]
    product = product.reshape(shape).transpose(layouts.inverse(tuple(order)))
    return _summed(product, tuple(k for k in axes if k in kept))


def _leading(a: Lazy, axes: list[int]) -> Lazy:
    return a.transpose(axes + [k for k in range(a.ndim) if k not in axes])


def _aligned(a: Lazy, own: Labels, labels: Labels) -> Lazy:
    """A view with one axis for each label. A label that is repeated takes a diagonal."""
    own = list(own)
    if len(own) != a.ndim:
        raise ValueError("the subscripts do not match the operand")
    for label in labels:
        while own.count(label) > 1:
            first = own.index(label)
            second = own.index(label, first + 1)
            if a.shape[first] != a.shape[second]:
                raise ValueError("a diagonal needs equal extents")
            a = a.diagonal(0, first, second)
            own = [x for k, x in enumerate(own) if k not in (first, second)] + [label]
    a = views.viewable(a).transpose([own.index(label) for label in labels if label in own])
    return views.sliced(a, tuple((None,) if label in own else None for label in labels))


def _einstein(terms: Sequence[tuple[Any, Labels]], result: Labels, order: Axes | None) -> Lazy:
    """The product of labelled arrays, summed over the labels that the result lacks.

    With no `order`, its memory order follows the operands'.
    """
    labels = list(dict.fromkeys([*result, *(label for _, own in terms for label in own)]))
    dtype = np.result_type(*(a.dtype for a, _ in terms))
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    factors = [_aligned(a, own, labels) for a, own in terms]
    shape = np.broadcast_shapes(*(factor.shape for factor in factors))
    natural = layouts.reduced_order(shape, [factor._layout for factor in factors])
    factors = [emit.cast(factor, working) for factor in factors]
    summed = range(len(result), len(labels))

    def closed(pair: tuple[int, ...]) -> Axes:
        """The summed axes that no other factor has."""
        others = [f for k, f in enumerate(factors) if k not in pair]
        return tuple(k for k in summed if all(f.shape[k] == 1 for f in others))

    def size(pair: tuple[int, ...]) -> int:
        extents, gone = map(max, *(factors[k].shape for k in pair)), closed(pair)
        return prod(n for k, n in enumerate(extents) if k not in gone)

    if len(factors) == 1:
        factors = [_summed(factors[0], tuple(summed))]
    while len(factors) > 1:
        i, j = pair = min(itertools.combinations(range(len(factors)), 2), key=size)
        factors[i] = _contract(factors[i], factors[j], closed(pair))
        del factors[j]
    total = views.sliced(views.viewable(factors[0]), (...,) + (0,) * len(summed))
    order = order or tuple(k for k in natural if k < len(result))
    return emit.decayed(emit.copied(total, dtype, order))


def _tensordot(a: Lazy, b: Lazy, left: Axes, right: Axes) -> Lazy:
    if layouts.permute(a.shape, left) != layouts.permute(b.shape, right):
        raise ValueError("the summed axes differ in length")
    own = [left[right.index(k)] if k in right else a.ndim + k for k in range(b.ndim)]
    free = [k for k in (*range(a.ndim), *own) if k not in left]
    return _einstein([(a, range(a.ndim)), (b, own)], free, layouts.c_order(len(free)))


def batched(a: Lazy, b: Lazy, left: str, right: str, result: str) -> Lazy:
    """A product over the last axes of two stacks, whose other axes broadcast."""
    if a.ndim < len(left) or b.ndim < len(right):
        raise ValueError("an operand has too few axes")
    if a.shape[left.index("k") - len(left)] != b.shape[right.index("k") - len(right)]:
        raise ValueError("the summed axes differ in length")
    batches = a.ndim - len(left), b.ndim - len(right)
    terms = [(a, [*range(-batches[0], 0), *left]), (b, [*range(-batches[1], 0), *right])]
    stacks = [(x.strides[:n], x.shape[:n]) for x, n in zip((a, b), batches, strict=True)]
    shape = layouts.broadcast(*(own for _, own in stacks))
    order = layouts.memory_order(shape, [layouts.stretched(*stack, shape) for stack in stacks])
    labels = [*range(-len(shape), 0), *result]
    return _einstein(terms, labels, order + layouts.c_order(len(labels))[len(shape) :])


@operation(np.matmul, np.linalg.matmul, out=True)
@watches.as_for(np.matmul)
def matmul(a: Array, b: Array, /) -> Lazy:
    rows, columns = "i" * (a.ndim > 1), "j" * (b.ndim > 1)
    return batched(a, b, rows + "k", "k" + columns, rows + columns)


@operation(np.vecdot, np.linalg.vecdot, out=True)
@watches.as_for(np.vecdot)
def _vecdot(a: Array, b: Array, /) -> Lazy:
    return batched(a.conj(), b, "k", "k", "")


def _scaled(a: Lazy, b: Lazy) -> LazyResult:
    """`np.dot` with a scalar, whose memory order depends on whether NumPy gives it to BLAS."""
    if any(x.ndim > 1 and x._layout.order != layouts.c_order(x.ndim) for x in (a, b)):
        raise Unsupported("a scalar's product with an array needs C order")
    return np.multiply(a, b)


@operation(np.dot, "dot")
@AS_DOT
def _dot(a: Array, b: Array, out: object = None) -> Lazy:
    if out is not None:
        if not as_target(out)._layout.c_contiguous:
            raise ValueError("out= must be C-ordered")
        return emit.decayed(table.with_out(_dot)(a, b, out=out))
    if not (a.ndim and b.ndim):
        return _scaled(a, b)
    return _tensordot(a, b, (a.ndim - 1,), (max(b.ndim - 2, 0),))


@operation(np.inner)
@watches.as_for(np.inner)
def _inner(a: Array, b: Array, /) -> Lazy:
    return _tensordot(a, b, (a.ndim - 1,), (b.ndim - 1,)) if a.ndim and b.ndim else _scaled(a, b)


@operation(np.vdot)
@watches.as_for(np.vdot)
def _vdot(a: Array, b: Array, /) -> Lazy:
    if a.shape != b.shape:
        a, b = a.ravel(), b.ravel()
    return _tensordot(a.conj(), b, layouts.c_order(a.ndim), layouts.c_order(b.ndim))


@operation(np.tensordot, np.linalg.tensordot)
@AS_DOT
def _tensordot_rule(a: Array, b: Array, axes: object = 2) -> Lazy:
    axes = views.hashable(axes)
    left, right = axes if isinstance(axes, tuple) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    return views.as_view(views.viewable(_tensordot(a, b, left, right)))


@operation(np.outer, out=True)
def _outer(a: Array, b: Array) -> Lazy:
    return a.ravel()[:, np.newaxis] * b.ravel()


@operation(np.linalg.outer)
def _outer_of_vectors(a: Array, b: Array, /) -> Lazy:
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError("the operands must be vectors")
    return _outer(a, b)


@operation(np.kron)
def _kron(a: Array, b: Array) -> LazyResult:
    if not b.ndim:
        return np.multiply(a, b)
    a, b = (views.sliced(x, (None,) * (max(a.ndim, b.ndim) - x.ndim)) for x in (a, b))
    even = range(0, 2 * a.ndim, 2)
    blocks = np.expand_dims(a, tuple(k + 1 for k in even)) * np.expand_dims(b, tuple(even))
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


def _labels(subscripts: str, rank: int) -> list[Hashable]:
    head, dots, tail = subscripts.partition("...")
    if not all(letter.isascii() and letter.isalpha() for letter in head + tail):
        raise ValueError("a subscript is not a letter")
    return [*head, *range(len(head + tail) - rank if dots else 0, 0), *tail]


def _spelled(*items: Any) -> tuple[str, tuple[Any, ...]]:
    """Turn `einsum`'s arguments from operands with lists of labels into subscripts and operands."""

    def word(labels: Any) -> str:
        return "".join("..." if x is ... else _LETTERS[integer(x)] for x in labels)

    if len(items) < 2 or any(x is not ... and x < 0 for labels in items[1::2] for x in labels):
        raise ValueError("each operand needs labels, which are not negative")
    output = f"->{word(items[-1])}" if len(items) % 2 else ""
    return ",".join(map(word, items[1::2])) + output, items[:-1:2]


@operation(np.einsum, out=True)
@watches.SILENT
def _einsum(
    subscripts: object, *operands: object, dtype: DType | None = None, optimize: object = False
) -> Lazy:
    if type(subscripts) is not str:
        subscripts, operands = _spelled(subscripts, *operands)
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    arrays = list(map(as_lazy, operands))
    if dtype is not None:
        if not all(np.can_cast(a.dtype, dtype) for a in arrays):
            raise TypeError("the cast is not allowed")
        arrays = [emit.cast(a, dtype) for a in arrays]
    terms = [(a, _labels(s, a.ndim)) for a, s in zip(arrays, inputs.split(","), strict=True)]
    given = [label for _, own in terms for label in own]
    if not arrow:
        output = "..." + "".join(sorted(x for x in given if type(x) is str and given.count(x) == 1))
    broadcast = {label for label in given if type(label) is int}
    result = _labels(output, len(output.replace("...", "")) + len(broadcast))
    if len(set(result)) < len(result) or not broadcast <= set(result) <= set(given):
        raise ValueError("the output's subscripts do not match the operands'")
    if len(terms) == 1 and set(result) == set(given):
        if len(result) < len(given) or not result or type(optimize) is not bool:
            raise Unsupported("a writeable diagonal is not supported")
        return _aligned(views.viewable(creation.asarray(operands[0])), given, result)
    if optimize is False:
        return _einstein(terms, result, None)
    order, is_view = contraction.result_order(subscripts, arrays, optimize)
    total = _einstein(terms, result, order)
    return views.as_view(views.viewable(total)) if is_view else total


@operation(np.linalg.cross)
def _cross_along(a: Array, b: Array, /, *, axis: AxisArg = -1) -> Lazy:
    return _cross(a, b, axis=axis)


@operation(np.cross)
def _cross(
    a: Array, b: Array, axisa: object = -1, axisb: object = -1, axisc: Any = -1, axis: object = None
) -> LazyResult:
    """Vectors of three components."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    u, v = _components(a, axisa), _components(b, axisb)
    pairs = (1, 2), (2, 0), (0, 1)
    turns = [np.subtract(np.multiply(u[i], v[j]), np.multiply(u[j], v[i])) for i, j in pairs]
    return np.moveaxis(np.stack(turns, -1).copy(), -1, axisc)


def _components(a: Any, axis: Any) -> LazyResult:
    if a.shape[axis_index(axis, a.ndim)] != 3:
        raise Unsupported("the vectors must have three components")
    return np.moveaxis(a, axis, 0)

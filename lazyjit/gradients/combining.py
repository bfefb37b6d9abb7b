"""Pull a cotangent back through the nodes that combine elements: reductions, scans and scatters."""

from __future__ import annotations

from math import prod

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.frontend.building import emit
from lazyjit.gradients import formulas
from lazyjit.gradients.terms import (
    Cotangent,
    Gaps,
    NoDerivative,
    Term,
    along,
    filled,
    node_of,
    scaled,
    term,
)
from lazyjit.gradients.totals import coordinates
from lazyjit.ir import builder, marks, nodes, reducers
from lazyjit.ir.formula import Reducer
from lazyjit.ir.nodes import IndexMap, Node

_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
_LARGEST_CONE = 64  # nodes to search for a sum


def _like(operand: Node, value: Term, gaps: Gaps) -> Cotangent:
    return Cotangent(node_of(value, operand.shape, operand.dtype), gaps)


def _slopes(reducer: Reducer, earlier: Term, later: Term, result: Term) -> list[Term]:
    """The partial derivatives of one step of a reducer, as arrays."""
    formula = reducer.ufunc and elementwise.formula(reducer.ufunc, reducer.dtypes * 3)
    if formula is None:
        raise NoDerivative("it has no derivative")
    ones = emit.filled(1, result.shape, result.dtype)
    found = formulas.partials(formula, [earlier, later, result])
    return [(formulas.applied(x, ones, Gaps.NONE) or [0 * ones])[0] for x in found]


def _exactly(node: Node) -> Term:
    """A node with the bits that its other readers see, though each kernel sums in its own order."""
    cone = [node]
    for member in cone:
        is_sum = isinstance(member.op, nodes.Reduce) and member.op.reducer.ufunc not in _EXTREMES
        if is_sum or len(cone) > _LARGEST_CONE:
            return term(marks.computed_once(node))
        if not isinstance(member.op, nodes.Call | nodes.Update | nodes.Scatter):
            cone += [x for x in member.operands if x not in cone]
    return term(node)


def _equals(x: Term, extreme: Term) -> Term:
    return (x == extreme) | np.isnan(extreme) & np.isnan(x)


def of_reduction(node: Node, cotangent: Cotangent) -> Cotangent:
    assert isinstance(node.op, nodes.Reduce)
    reducer, axes, operand = node.op.reducer, node.op.axes, node.operands[0]
    g, x, y, gaps = term(cotangent.node), term(operand), term(node), cotangent.gaps
    if reducer.ufunc is np.add:
        return _like(operand, g, gaps)
    if reducer.finds_position:
        place = term(builder.reduce(reducer, node.operands, axes, 1))
        return _like(operand, np.where(term(node.operands[1]) == place, g, 0), Gaps.UNSELECTED)
    if reducer.ufunc in _EXTREMES:  # equal elements share the cotangent
        is_taken = _equals(_exactly(operand), y)
        share = g / is_taken.sum(axes, g.real.dtype, keepdims=True)
        skips_nan = reducer.ufunc in (np.fmax, np.fmin)
        gaps = Gaps.UNSELECTED if skips_nan else max(gaps, Gaps.CLAMPED)
        return _like(operand, np.where(is_taken, share, 0), gaps)
    if reducer.ufunc is np.multiply:  # dividing the product by each factor would fail at a zero
        axis = max(axes, key=operand.shape.__getitem__)  # an ordered reducer has one long axis
        backwards = along(axis, None, None, -1)
        others = _product_before(x, axis) * _product_before(x[backwards], axis)[backwards]
        return _like(operand, scaled(g, others, gaps), gaps)
    return _like(operand, scaled(g, _share(reducer, x, y), gaps), gaps)


def _share(reducer: Reducer, x: Term, y: Term) -> Term:
    """The derivative of a product or of a sum of exponentials in one of its terms."""
    if reducer.ufunc is np.multiply:
        return y / x
    if reducer.ufunc not in (np.logaddexp, np.logaddexp2):
        raise NoDerivative("it has no derivative")
    return (np.exp if reducer.ufunc is np.logaddexp else np.exp2)(x - y)


def _product_before(x: Term, axis: int) -> Term:
    first = np.ones_like(x[along(axis, 0, 1)])
    return np.concatenate([first, np.cumprod(x[along(axis, 0, -1)], axis)], axis)


def of_scan(node: Node, cotangent: Cotangent) -> Cotangent:
    assert isinstance(node.op, nodes.Scan)
    reducer, axis, (operand,) = node.op.reducer, node.op.axis, node.operands
    g, length = term(cotangent.node), node.shape[axis]
    gaps = max(cotangent.gaps, Gaps.CLAMPED * (reducer.ufunc in _EXTREMES), key=int)
    if reducer.ufunc is np.add or length == 1:
        backwards = along(axis, None, None, -1)
        return _like(operand, np.cumsum(g[backwards], axis)[backwards], cotangent.gaps)
    y, head, tail = term(node), along(axis, 0, -1), along(axis, 1, None)
    carry, own = _slopes(reducer, y[head], _exactly(operand)[tail], y[tail])
    # Solve `g[i] += carry[i] * g[i + 1]` by doubling, which divides by nothing.
    for gap in (1 << level for level in range((length - 1).bit_length())):
        near = g[along(axis, 0, -gap)] + scaled(g[along(axis, gap, None)], carry, Gaps(gaps))
        g = np.concatenate([near, g[along(axis, -gap, None)]], axis)
        carry = carry[along(axis, 0, -gap)] * carry[along(axis, gap, None)]
    parts = [g[along(axis, 0, 1)], scaled(g[tail], own, Gaps(gaps))]
    return _like(operand, np.concatenate(parts, axis), Gaps(gaps))


def of_scatter(node: Node, cotangent: Cotangent, place: int) -> Cotangent:
    """The cotangent of a scatter's base (0) or of its values (1)."""
    assert isinstance(node.op, nodes.Scatter)
    (base, value, *indices), reducer = node.operands, node.op.reducer
    g, gaps = cotangent
    if reducer is None and place == 0:
        zeros, clearing = filled(0, value.shape, g.dtype), node.op._replace(is_direct=False)
        return Cotangent(builder.node(clearing, (g, zeros, *indices), *node[2:4]), Gaps.UNSELECTED)
    mask = indices.pop() if node.op.is_masked else None
    if node.op.region or mask:
        rank = len(base.shape)
        same = IndexMap((0,) * rank, tuple(map(tuple, np.eye(rank, dtype=int).tolist())))
        indices = coordinates(node.op.region or same, value.shape, indices)
    if reducer is None:
        return _of_assigned(cotangent, indices, mask)
    if mask:
        raise NoDerivative("it has no derivative on the caller's array")
    if reducer.ufunc is np.add:
        return Cotangent(builder.gather(g, indices), gaps) if place else cotangent

    def met(whole: Node) -> Term:
        return term(builder.gather(whole, indices) if place else whole)

    operand = node.operands[place]
    if reducer.ufunc not in _EXTREMES:
        return _like(operand, scaled(met(g), _share(reducer, term(operand), met(node)), gaps), gaps)
    is_kept = _equals(_exactly(base), term(node))
    is_taken = _equals(_exactly(value), term(builder.gather(node, indices)))
    kept, taken = (node_of(x, x.shape, g.dtype) for x in (is_kept, is_taken))
    count = builder.scatter(kept, taken, indices, reducers.of_ufunc(np.add, g.dtype))
    share = np.where(is_taken if place else is_kept, met(g) / met(count), 0)
    return _like(operand, share, Gaps.UNSELECTED)


def _of_assigned(cotangent: Cotangent, indices: list[Node], mask: Node | None) -> Cotangent:
    """Of several values that are assigned to one place, only the last counts."""
    g, block = cotangent.node, indices[0].shape
    gathered = builder.gather(g, indices)
    if prod(block) == 1 and mask is None:
        return cotangent._replace(node=gathered)
    turns = builder.reshape(builder.iota(prod(block)), block)
    made = emit.node_of(np.where(term(mask), term(turns), -1)) if mask else turns  # type: ignore[arg-type]
    latest = reducers.of_ufunc(np.maximum, builder.INDEX)
    last = builder.scatter(filled(-1, g.shape[: len(indices)], turns.dtype), made, indices, latest)
    is_last = emit.widened(term(builder.gather(last, indices)) == term(turns), len(gathered.shape))
    return _like(gathered, np.where(is_last, term(gathered), 0), Gaps.UNSELECTED)

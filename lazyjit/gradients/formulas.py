"""Pull a cotangent back through an elementwise formula, by the derivative in its entry."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.gradients.terms import Cotangent, Gaps, NoDerivative, Term, node_of, scaled, term
from lazyjit.ir import marks
from lazyjit.ir.formula import Formula
from lazyjit.ir.nodes import Map, Node, Update, View

_LARGEST_CONE = 32  # nodes to search


def partials(formula: Formula, values: Sequence[Term]) -> Sequence[Any]:
    """The partial derivatives at some operands, which the result follows."""
    if formula.derivative is None:
        is_bits = formula.keeps_bits
        raise NoDerivative("it reads a float's bits" if is_bits else "it has no derivative")
    found = formula.derivative(*values)
    return found if type(found) is tuple else (found,)


def applied(partial: Any, g: Term, gaps: Gaps) -> tuple[Term, Gaps] | None:
    """What one partial derivative makes of a cotangent, unless that is nothing."""
    if isinstance(partial, Lazy):
        if partial.dtype.kind == "b":
            return np.where(partial, g, 0), Gaps.UNSELECTED
        return scaled(g, partial, gaps), gaps
    if partial is None:
        raise NoDerivative("its derivative in that operand is not known")
    if callable(partial):
        return partial(g), max(gaps, Gaps.CLAMPED)
    if partial == 0:
        return None
    return g if partial == 1 else np.negative(g) if partial == -1 else np.multiply(g, partial), gaps


def _kept(node: Node) -> Node:
    """A forward value, which is stored if it combines several slices of what a loop overwrites.

    Left to itself, the scheduler would store each of its terms.
    """
    cone, slices = [node], 0
    for member in cone:
        if isinstance(member.op, Map) and len(cone) < _LARGEST_CONE:
            cone += [x for x in member.operands if x not in cone]
        elif isinstance(member.op, View) and isinstance(member.operands[0].op, Update):
            slices += prod(member.shape) < prod(member.operands[0].shape) < 2 * prod(member.shape)
    return marks.computed_once(node) if slices > 2 else node


def pullback(node: Node, cotangent: Cotangent) -> Callable[[int], Cotangent | None]:
    """The function from an operand's place to its share of a map's cotangent."""
    assert isinstance(node.op, Map)
    slopes = partials(node.op.formula, [term(_kept(x)) for x in (*node.operands, node)])

    def pull(place: int) -> Cotangent | None:
        operand = node.operands[place]
        is_alike = (operand.shape, operand.dtype) == (node.shape, node.dtype)
        if is_alike and type(slopes[place]) is int and slopes[place] == 1:
            return cotangent
        found = applied(slopes[place], term(cotangent.node), cotangent.gaps)
        return found and Cotangent(node_of(found[0], operand.shape, operand.dtype), found[1])

    return pull

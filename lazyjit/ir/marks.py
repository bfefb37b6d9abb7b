"""Marks: nodes that change no value, and tell a later pass something about their operand."""

from __future__ import annotations

from lazyjit.ir import builder
from lazyjit.ir.formula import Formula
from lazyjit.ir.interning import interning
from lazyjit.ir.nodes import Map, Node
from lazyjit.ir.scalar import DType


def _identity(name: str, dtype: DType) -> Formula:
    return Formula(name, (dtype,), dtype, lambda x: x, lambda x: x, derivative=lambda x, y: 1)


@interning
def label(dtype: DType) -> Formula:
    """The formula of a node that only carries a label, as its `value`. No kernel sees it."""
    return _identity("label", dtype)


@interning
def once(dtype: DType) -> Formula:
    """The formula that has its operand stored, so that all its readers see the same bits."""
    return _identity("once", dtype)


def labelled(node: Node, value: object) -> Node:
    return builder.node(Map(label(node.dtype)), (node,), node.shape, node.dtype, value)


def label_of(node: Node) -> object:
    return node.value if type(node.op) is Map else None


def computed_once(node: Node) -> Node:
    return builder.mapped(once(node.dtype), (node,), node.shape)


def is_computed_once(node: Node) -> bool:
    return type(node.op) is Map and node.op.formula is once(node.dtype)

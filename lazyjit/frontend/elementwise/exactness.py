"""Which recorded operations may differ from NumPy's in their last bits."""

from __future__ import annotations

from collections.abc import Iterable

# Importing these fills RULES.
from lazyjit.frontend.elementwise import approximate, exact, special_functions  # noqa: F401
from lazyjit.frontend.elementwise.registry import RULES
from lazyjit.ir import nodes
from lazyjit.ir.nodes import Node

# The names of the ufuncs that have a formula of our own, for some dtype and for real floats.
APPROXIMATED = frozenset(name for name, rules in RULES.items() if any(r.ulps for r in rules))
APPROXIMATED_FOR_REALS = frozenset(
    name
    for name, rules in RULES.items()
    if any(rule.ulps and dtype.kind == "f" for rule in rules for dtype in rule.dtypes)
)
# Operations on real floats that are known to give NumPy's bits. Any other is assumed not to.
EXACT = (RULES.keys() - APPROXIMATED_FOR_REALS) | {
    *("array", "asarray", "astype", "concatenate", "copyto", "fill", "full", "getitem", "setitem"),
    *("all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "max", "min", "sort"),
    *("arange", "argsort", "clip", "diff", "linspace", "pad", "round", "stack", "where"),
}
_COMPUTING = frozenset({nodes.Map, nodes.Reduce, nodes.Scan, nodes.Scatter, nodes.Call})


def inexact_operations(graph: Iterable[Node]) -> set[str]:
    """The names of the operations among these nodes whose results may differ from NumPy's."""
    found = set()
    for node in graph:
        if type(node.op) in _COMPUTING:
            name = node.site.operation if node.site else ""
            kinds = node.dtype.kind + (node.operands[0].dtype.kind if node.operands else "")
            if "c" in kinds or ("f" in kinds and name not in EXACT):
                found.add(name)
    return found

"""What a random program's warnings are held to.

lazyjit may say nothing that NumPy does not. It may leave out only what concerns a value that
nothing uses, so that is checked in two ways: on programs rewritten to use every value, and on each
graph, for the nodes of which every element is needed.
"""

import ast
import sys
import warnings
from contextlib import contextmanager
from math import prod
from pathlib import Path
from unittest import mock

import numpy as np

import lazyjit
from lazyjit.ir import nodes
from lazyjit.ir.interpreter import evaluate
from lazyjit.runtime import Compiled

PACKAGE = str(Path(lazyjit.__file__).parent)
# Whether these meet `inf - inf` before a NaN, or overflow on the way, depends on their order.
SUMS = ("reduce", "accumulate", "matmul", "dot", "vecdot")


@contextmanager
def listening(path, said):
    """Add each warning to a set. One from within NumPy gets the line that called NumPy."""

    def show(message, category, filename, line, *_):
        frame = sys._getframe()
        while filename != str(path) and not filename.startswith(PACKAGE):
            frame = frame.f_back
            filename, line = frame.f_code.co_filename, frame.f_lineno
        said.add((category.__name__, str(message), Path(filename).name, line))

    with warnings.catch_warnings(), np.errstate(all="warn", under="ignore"):
        warnings.simplefilter("always", RuntimeWarning)
        warnings.showwarning = show
        yield


def is_of_a_sum(warning):
    return warning[1].rpartition(" encountered in ")[2] in SUMS


class _UseAll(ast.NodeTransformer):
    def generic_visit(self, node):
        node = super().generic_visit(node)
        if isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare):
            return ast.Call(ast.Name("seen"), [node], [])
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Subscript):
            # What it writes to may be a new array with no name, as `scalar[None]` is.
            node.target.value = ast.Call(ast.Name("seen"), [node.target.value], [])
        if isinstance(node, ast.Assign | ast.AugAssign):
            return [node, ast.Expr(ast.Call(ast.Name("seen"), [ast.Constant(0)], []))]
        return node


def using_every_value(source):
    """The program, with each result shown to code that lazyjit cannot see into."""
    tree = ast.parse(source)
    for function in tree.body:
        if isinstance(function, ast.FunctionDef):
            _UseAll().visit(function)
    return "from functools import lru_cache\nseen = lru_cache(0)(lambda x: x)\n" + ast.unparse(tree)


def _reads_all(view, source):
    steps = np.array(view.op.index.steps, int).reshape(len(source), len(view.shape))
    reaches = np.abs(steps) @ (np.array(view.shape, int) - 1) + 1
    is_permutation = (np.abs(steps).sum(0) <= 1).all() and (np.abs(steps).sum(1) <= 1).all()
    return is_permutation and tuple(reaches) == source


def _wholly_used(graph):
    entries, used = graph.entries, {result.position for result in graph.results}
    for position, entry in reversed(list(enumerate(entries))):
        if position not in used or not prod(entry.shape):
            continue
        if entry.kind is nodes.View and not _reads_all(entry, entries[entry.operands[0]].shape):
            continue
        is_partial = entry.kind in (nodes.Gather, nodes.Update)
        if entry.kind is nodes.Reduce and entry.op.which:  # the position of a lone element is 0
            is_partial = entries[entry.operands[0]].shape == entry.shape
        used.update(entry.operands[is_partial:])
    return used


@contextmanager
def auditing_graphs(missed):
    """List each fault that the reference backend finds in a graph, and its kernels do not."""
    run = Compiled.run

    def audited(self, arrays, scalars):
        graph, expected = self.cached.graph, []
        if self.cached.backend in ("cpu", "numba"):
            list(evaluate(graph, arrays, scalars, expected))
        results = run(self, arrays, scalars)
        found, used = results[len(graph.results) :], _wholly_used(graph) if expected else ()
        for fault in expected:
            op = graph.entries[fault.position].op
            is_exact = isinstance(op, nodes.Map | nodes.Scan | nodes.Scatter)
            if is_exact and fault.position in used and fault not in found:
                missed.append(f"{fault.kind.name} in {op.watch.name}: {self.sites[fault.position]}")
        return results

    with mock.patch.object(Compiled, "run", audited):
        yield

"""Constant folding: compute small arrays that depend on no input, with no graph break."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy, LazyScalar
from lazyjit.frontend.elementwise.exactness import inexact_operations
from lazyjit.frontend.pending.recording import Recorder, recorder_of
from lazyjit.ir import marks, nodes
from lazyjit.ir.faults import Found
from lazyjit.ir.graph import Capture, Output, capture
from lazyjit.ir.interpreter import evaluate
from lazyjit.ir.nodes import Node

# NumPy computes a table of weights or offsets of this size in less time than a sync takes.
MOST_FOLDED_ELEMENTS = 4096
MOST_FOLDED_NODES = 256


def _is_constant(root: Node, recorder: Recorder) -> bool:
    stack, seen = [root], {root}
    for _ in range(MOST_FOLDED_NODES):
        if not stack:
            return True
        node = stack.pop()
        if type(node.op) is nodes.Data and id(node.value) not in recorder.bindings.constants:
            return False
        if node in recorder.listener.symbols or prod(node.shape) > MOST_FOLDED_ELEMENTS:
            return False
        # Of library calls, only those on integers, such as a sort of axes, are sure to be quiet.
        is_call = type(node.op) is nodes.Call
        if is_call and any(x.dtype.kind not in "biu" for x in (node, *node.operands)):
            return False
        if marks.label_of(node) is not None:
            return False
        stack += set(node.operands) - seen
        seen.update(node.operands)
    return False


def _lent(value: Lazy, snapshot: Node) -> np.ndarray:
    order = value._layout.order
    graph, _, arrays, scalars = capture([Output(layouts.read(value._layout, snapshot, order))])
    *_, last = evaluate(graph, arrays, scalars)
    return last.transpose(layouts.inverse(order))


def folded(value: Lazy) -> Any:
    """A read-only real value, if the lazy one is a small constant or a snapshot. Otherwise None."""
    storage, layout = value._storage, value._layout
    recorder, node = recorder_of(storage), storage.node
    if storage.loan and not recorder.runner.devices:
        return _lent(value, storage.loan(storage))
    if not layout.c_contiguous or recorder.errors.checks or not _is_constant(node, recorder):
        return None
    if layout.slides:
        return None
    captured = capture([Output(layouts.read(layout, node))])
    faults: list[Found] = []
    *_, last = evaluate(captured.graph, captured.arrays, captured.scalars, faults)
    if faults:  # only a graph gives its warnings again on each replay
        return None
    if inexact_operations(captured.nodes):
        # NumPy's bits would not be those that the same nodes give inside a graph.
        recorder.executor.folded(captured)
        last = computed(captured)
    return last[()] if type(value) is LazyScalar else np.array(last, order="C")


def computed(captured: Capture) -> Any:
    """Run a graph that writes nothing, and return its one result in host memory."""
    runner = Recorder().runner
    compiled, captured = runner.compile(captured)
    result, *_ = compiled.run(captured.arrays, captured.scalars)
    return runner.devices.on_host(result) if runner.devices else result

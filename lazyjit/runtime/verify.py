"""The `verify` option: check a program against NumPy, and find the operation that is wrong.

Results may differ from NumPy's by rounding, which cancellation or a comparison can magnify without
bound. So a difference only starts an inquiry. Each operation is run alone, beside NumPy, on the
same operands. If all are right, the fused result has to match those unfused steps, to within
what summing in another order can change.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from lazyjit import metrics
from lazyjit.backends import REFERENCE, load
from lazyjit.backends.interface import Backend, Program
from lazyjit.ir.formula import Formula
from lazyjit.ir.graph import Graph, Output, capture, post_order
from lazyjit.ir.nodes import Call, Data, Map, Node, Param, Reduce, Scan, Scatter
from lazyjit.ir.scalar import DType, Numeric
from lazyjit.ir.strides import reach_of
from lazyjit.runtime import cache
from lazyjit.runtime.records import Sites, named

Array = NDArray[Any]
Slack = Array | float

# The search is for wrong answers, not last bits: this covers the budgets of the special and complex
# functions and the reference's own error. Float16 is computed in float32 and rounded once more.
_ULPS, _HALF_ULPS = 512, 2
_OPERAND_ULPS = 4
_SENSITIVITY_TRIALS = 4  # runs with sums nudged at random, to see how far the results can move
_KEPT_PROGRAMS = 1024  # single operations, which the steps of a time loop share
_ROUNDING_UFUNCS = (np.add, np.multiply, np.logaddexp)

_VERIFIED = metrics.counter("Verified")


def run_verified(
    cached: cache.Cached,
    program: Program,
    sites: Sites,
    arrays: Sequence[Any],
    scalars: Sequence[Numeric],
) -> list[Any]:
    backend = load(cached.backend)
    nodes = _snapshot(backend, cached.graph, sites, arrays, scalars)
    results = program.run(arrays, scalars)
    roots = [nodes[result.position] for result in cached.graph.results]
    inquiry = _Inquiry(cached.backend)
    with np.errstate(all="ignore"):
        expected = inquiry.run(REFERENCE, roots)
        for root, result, got, want in zip(
            roots, cached.graph.results, results, expected, strict=False
        ):
            got = backend.on_host(got)
            if result.axes is not None and result.target is None:
                got = got.transpose(np.argsort(result.axes))
            if _differs(got, want).any():
                inquiry.investigate(root, got)
    _VERIFIED.add()
    return results


def _snapshot(
    backend: Backend, graph: Graph, sites: Sites, arrays: Sequence[Any], scalars: Sequence[Numeric]
) -> list[Node]:
    """The graph's nodes again, on inputs that running it will not overwrite."""
    inputs, parameters = iter(arrays), iter(scalars)
    targets = {result.target for result in graph.results}
    nodes: list[Node] = []
    for position, (_, op, operands, shape, dtype) in enumerate(graph.entries):
        value: Any = next(parameters) if type(op) is Param else None
        if type(op) is Data:
            value = next(inputs)
            if position in targets or not isinstance(value, np.ndarray):
                value = _copy_with_strides(backend.on_host(value), op.strides)
        sources = tuple(nodes[k] for k in operands)
        nodes.append(Node(op, sources, shape, dtype, position, sites[position], value))
    return nodes


def _copy_with_strides(array: Array, strides: tuple[int, ...]) -> Array:
    low, high = reach_of(array.shape, strides)
    memory = np.empty(high - low, array.dtype)
    copy = as_strided(memory[-low:], array.shape, [s * array.itemsize for s in strides])
    copy[...] = array
    return copy


def _alone(node: Node, operands: Sequence[Array]) -> Node:
    """The node's operation, on arrays."""
    inputs = tuple(
        Node(Data(tuple(s // a.itemsize for s in a.strides)), (), a.shape, a.dtype, -1, None, a)
        for a in operands
    )
    return node._replace(operands=inputs)


def _relative_tolerance(dtype: DType) -> float:
    return float(np.finfo(dtype).eps) * (_HALF_ULPS if dtype == np.float16 else _ULPS)


def _distance(a: Array, b: Array) -> Array:
    """0 where they are equal or both NaN, and infinite where just one is NaN."""
    wide = np.result_type(a, np.float64)
    gap = np.abs(a.astype(wide) - b.astype(wide))
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    if a.dtype.kind == "c":  # C leaves open which part of a complex infinity is NaN
        same |= ~np.isfinite(a) & ~np.isfinite(b)
    return np.where(same, 0, np.where(gap > 0, gap, np.inf))


def _differs(got: Array, want: Array, slack: Slack = 0) -> NDArray[np.bool_]:
    if got.dtype.kind in "fc":
        size = np.abs(want.astype(np.result_type(want, np.float64)))
        rounding = _relative_tolerance(got.dtype) * np.where(np.isfinite(size), size, 0)
        slack = slack + rounding + float(np.finfo(got.dtype).tiny)  # SciPy flushes subnormals
    return np.asarray(_distance(got, want) > slack)


def _may_reorder(node: Node) -> bool:
    if node.dtype.kind not in "fc":
        return False
    if isinstance(node.op, Reduce | Scan | Scatter):
        return node.op.reducer is not None and node.op.reducer.ufunc in _ROUNDING_UFUNCS
    return isinstance(node.op, Call)


def _complaint(
    node: Node, got: Array, want: Array, wrong: Array, aside: str = ""
) -> AssertionError:
    first = tuple(map(int, np.argwhere(wrong)[0]))
    return AssertionError(
        f"{named(node.site)} differs "
        f"from NumPy{aside} in {wrong.sum()} of {wrong.size} {node.dtype} elements; at {first} it "
        f"gives {got[first]}, not {want[first]}. This is a fault in lazyjit: "
        'backend="numpy" avoids it.'
    )


class _Inquiry:
    def __init__(self, suspect: str) -> None:
        self._suspect = suspect
        self._prepare = lru_cache(_KEPT_PROGRAMS)(cache.prepare)
        self._random = np.random.default_rng(0)

    def run(self, name: str, nodes: Sequence[Node]) -> list[Array]:
        graph, _, arrays, scalars = capture([Output(node) for node in nodes])
        results = self._prepare(name, graph).run(arrays, scalars)
        return list(map(load(name).on_host, results[: len(nodes)]))

    def investigate(self, root: Node, got: Array) -> None:
        """Raise, unless rounding explains the difference."""
        error = self._unexplained(root, got, self._stepwise(root, self._checked))
        if error is None:
            return
        # Bisect the history of the wrong value, for the earliest that is wrong when fused.
        cleared: set[Node] = set()
        while suspects := [n for n in post_order(root.operands) if n.operands and n not in cleared]:
            middle = suspects[len(suspects) // 2]
            (fused,) = self.run(self._suspect, [middle])
            if earlier := self._unexplained(middle, fused, self._stepwise(middle, self._step)):
                root, error = middle, earlier
            else:
                cleared.update(post_order([middle]))
        raise error

    def _unexplained(self, node: Node, fused: Array, unfused: Array) -> AssertionError | None:
        slack = 0.0
        for _ in range(_SENSITIVITY_TRIALS):
            if not _differs(fused, unfused, slack).any():
                return None
            moved = _distance(self._stepwise(node, self._nudged), unfused)
            slack = max(slack, 2 * float(moved.max()))
        wrong = _differs(fused, unfused, slack)
        aside = ", when fused with its neighbours,"
        return _complaint(node, fused, unfused, wrong, aside) if wrong.any() else None

    def _stepwise(self, root: Node, step: Callable[[Node, list[Array]], Array]) -> Array:
        order = sorted(post_order([root]), key=lambda node: node.serial)
        readers = Counter(operand for node in order for operand in node.operands)
        values: dict[Node, Array] = {}
        for node in order:
            operands = [values[operand] for operand in node.operands]
            values[node] = step(node, operands) if operands else self.run(REFERENCE, [node])[0]
            for operand in node.operands:
                readers[operand] -= 1
                if not readers[operand]:
                    del values[operand]
        return values[root]

    def _step(self, node: Node, operands: list[Array]) -> Array:
        return self.run(self._suspect, [_alone(node, operands)])[0]

    def _checked(self, node: Node, operands: list[Array]) -> Array:
        got = self._step(node, operands)
        (want,) = self.run(REFERENCE, [_alone(node, operands)])
        wrong = _differs(got, want, self._slack(node, operands, want))
        if wrong.any():
            raise _complaint(node, got, want, wrong)
        return got

    def _nudged(self, node: Node, operands: list[Array]) -> Array:
        value = self._step(node, operands)
        if _may_reorder(node):
            signs = self._random.choice([-1, 1], value.shape)
            value += np.nan_to_num(signs * self._slack(node, operands, value))
        return value

    def _slack(self, node: Node, operands: list[Array], value: Array) -> Slack:
        """How far the contract lets the operation stray, beyond its own rounding."""
        if isinstance(node.op, Map):
            return _formula_slack(node.op.formula, operands, value)
        if not _may_reorder(node):
            return 0
        if isinstance(node.op, Call):
            largest = np.abs(value).max(initial=0, where=np.isfinite(value))
            return _relative_tolerance(node.dtype) * float(largest)
        # The classic bound for n terms in any order: n roundings of the result on magnitudes.
        magnitudes = [np.array(np.abs(a), a.dtype) for a in operands]
        (magnitude,) = self.run(REFERENCE, [_alone(node, magnitudes)])
        size = np.abs(magnitude).astype(np.float64)
        return np.where(np.isnan(size), 0, size * _terms(node) * np.finfo(node.dtype).eps)


def _formula_slack(formula: Formula, operands: list[Array], value: Array) -> Slack:
    if value.dtype.kind in "iu" and operands[0].dtype.kind in "fc":  # out of range, a cast is open
        limits, real = np.iinfo(value.dtype), operands[0].real.astype(np.float64)
        return np.where((real > limits.min - 1) & (real < limits.max + 1), 0, np.inf)
    if all(instruction.op != "muladd" for instruction in formula.routine.code.instructions):
        return 0  # it approximates nothing
    # The reference is only as good as its function's condition: allow a few ulp in each operand.
    eps = float(np.finfo(value.dtype).eps)
    is_log1p = formula.ufunc is np.log1p and value.dtype.kind == "c"
    slack = _numpys_log1p_error(operands[0], value) if is_log1p else 0
    for k, operand in enumerate(operands):
        moved = [*operands[:k], operand * (1 + _OPERAND_ULPS * eps), *operands[k + 1 :]]
        slack = slack + _distance(np.asarray(formula.reference(*moved)), value)
    return slack


def _numpys_log1p_error(z: Array, value: Array) -> Slack:
    """It computes log(1 + z), which near 0 loses the digits that this keeps."""
    x, y = z.real.astype(np.float64), z.imag.astype(np.float64)
    accurate = np.log1p(x * (2 + x) + y * y) / 2 + 1j * np.arctan2(y, 1 + x)
    return np.where(np.abs(z) < 0.5, _distance(accurate, value), 0)


def _terms(node: Node) -> int:
    """The most values that are combined into one."""
    match node.op:
        case Reduce(_, axes):
            return prod(node.operands[0].shape[axis] for axis in axes)
        case Scan(_, axis):
            return node.shape[axis]
    return prod(node.operands[2].shape) + 1

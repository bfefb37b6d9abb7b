"""A graph can be stored: another process loads it, finds it equal to its own, and runs it."""

import pickle
import pkgutil
import re
import warnings
from contextlib import suppress
from importlib import import_module
from itertools import chain, product
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import lazyjit
from lazyjit.backends import pages
from lazyjit.backends.cuda import host_maps
from lazyjit.backends.numpy import ReferenceProgram
from lazyjit.frontend import elementwise
from lazyjit.frontend.operations import rolling, times
from lazyjit.frontend.pending import execution
from lazyjit.ir import (
    builder,
    casts,
    detectors,
    faults,
    interning,
    marks,
    peepholes,
    reducers,
    sparse,
)
from lazyjit.ir.faults import Watch
from lazyjit.ir.formula import Formula
from lazyjit.ir.graph import Output, capture
from lazyjit.ir.nodes import Call, Primitive, watch_of
from tests.backends.cpu.kernels import python
from tests.frontend.elementwise.accuracy import RULES
from tests.frontend.elementwise.test_registry import supported_loops
from tests.frontend.harness import lazily, operands
from tests.frontend.snippets import COMPILED

F8, C16 = np.dtype("f8"), np.dtype("c16")
MORE_SNIPPETS = [
    "divmod(a, b)[1]",
    "k[0, 0] + k[0, 1]",
    "np.searchsorted(np.tile(v * 2, 9), np.tile(big, 4))",
    "v.view('i8')",
    "np.searchsorted(np.sort(big, None), big)",
    "np.polyval(big[0], a)",
]


def data(dtype):
    return builder.data(np.arange(1, 4).astype(dtype))


def mapped(formula, watch=None):
    return builder.mapped(formula, tuple(map(data, formula.inputs)), (3,), watch)


def tabulated():
    """A node for each formula and reducer in the tables, and for what only a plan holds."""
    for ufunc in dict.fromkeys(rule.ufunc for rule in RULES):
        for loop, which in product(supported_loops(ufunc), range(ufunc.nout)):
            if formula := elementwise.formula(ufunc, loop, which):
                yield mapped(formula)
            if not which and (reducer := reducers.of_ufunc(ufunc, loop[0])):
                yield builder.reduce(reducer, (data(loop[0]),), (0,))
    yield from (mapped(casts.cast(*pair)) for pair in product(casts.DTYPES, repeat=2))
    for ufunc, dtype in product((np.minimum, np.maximum), casts.DTYPES):
        yield builder.reduce(reducers.arg(ufunc, dtype), (data(dtype), builder.iota(3)), (0,), 1)
    square = elementwise.formula(np.square, (F8, F8))
    both = peepholes.combined(square, elementwise.formula(np.absolute, (C16, F8)))
    yield mapped(both, Watch("square", detectors.of_formula(both), 0, 0))
    of_times = faults.passing(np.dtype(bool), times.TICKS)
    yield mapped(of_times, Watch("floor_divide", times._nat_detector(), 0, 0))
    on_host = Call(Primitive(square.name, host_maps._fill), (square,))
    yield builder.node(on_host, (data(F8),), (3,), F8)
    yield from (mapped(mark(F8)) for mark in (marks.label, marks.once))
    yield builder.node(Call(rolling._ROLL), (data(F8), builder.param(1, builder.INDEX)), (3,), F8)
    places = builder.data(np.arange(3))
    diagonal = Call(sparse.SPARSE_PRODUCT, ("coo", (3, 3)))
    yield builder.node(diagonal, (data(F8), places, places, data(F8)), (3,), F8)
    yield builder.node(pages.CLEAR, (), (3,), F8)


def captures():
    """Graphs with their inputs: those of the tables, and of a use of every operation."""
    found = [capture(list(map(Output, tabulated())))]
    found.append(capture([Output(builder.reduce(faults.worst(F8), (data(F8),), (0,)))]))
    found.append(capture([Output(builder.node(execution._LOST, (), (3,), F8))]))
    found = [(graph, arrays, scalars) for graph, _, arrays, scalars in found]
    run = ReferenceProgram.run

    def recording(program, arrays, scalars):
        found.append((program.graph, [array.copy() for array in arrays], list(scalars)))
        return run(program, arrays, scalars)

    with lazyjit.options(backend="numpy"), mock.patch.object(ReferenceProgram, "run", recording):
        for source in COMPILED + MORE_SNIPPETS:
            with warnings.catch_warnings(record=True, action="always"):  # or nothing is watched
                lazily(source, {name: make() for name, make in operands().items()}, None)
    return found


def outcome(graph, arrays, scalars):
    """The bits of the results, and the faults. Two of the graphs exist only to raise."""
    with suppress(RuntimeError):
        results = ReferenceProgram(graph).run([array.copy() for array in arrays], scalars)
        return [x.tobytes() if isinstance(x, np.ndarray) else x for x in results]
    return None


def records(graph):
    """The formulas, reducers, detectors and primitives of a graph."""
    for entry in graph.entries:
        for part in (*entry.op, *(watch_of(entry.op) or ())):
            if isinstance(part, interning.Interned | Primitive):
                yield part


def compare_with_own(path):
    stored, outcomes = pickle.loads(Path(path).read_bytes())
    assert [outcome(*captured) for captured in stored] == outcomes
    assert [graph for graph, _, _ in stored] == [graph for graph, _, _ in captures()]
    print(len(stored))


@pytest.fixture(scope="module")
def stored():
    return captures()


def test_the_graphs_cover_every_maker_and_every_primitive(stored):
    found = {record for graph, _, _ in stored for record in records(graph)}
    packages = [lazyjit.ir, lazyjit.frontend]
    listed = (pkgutil.walk_packages(x.__path__, f"{x.__name__}.") for x in packages)
    modules = [import_module(info.name) for info in chain(*listed)]
    cached = {x for module in modules for x in vars(module).values() if type(x) is type(casts.cast)}
    makers = {x for x in cached if x.__wrapped__.__code__ is casts.cast.__wrapped__.__code__}
    assert casts.cast in makers
    used = {x._remake.func for x in found if not isinstance(x, Primitive)}
    assert [maker.__name__ for maker in makers - used] == []
    source = "".join(x.read_text("utf-8") for x in Path(lazyjit.__file__).parent.rglob("*.py"))
    functions = {x.function.__name__ for x in found if isinstance(x, Primitive)}
    assert functions == set(re.findall(r"(?<!class )Primitive\([^,]+, (\w+)", source))


def test_another_process_finds_stored_graphs_equal_to_its_own_and_runs_them(stored, tmp_path):
    outcomes = [outcome(*captured) for captured in stored]
    assert outcomes.count(None) == 2
    (path := tmp_path / "graphs").write_bytes(pickle.dumps((stored, outcomes)))
    source = "import sys, tests.ir.test_interning as t; t.compare_with_own(sys.argv[1])"
    assert python(source, path) == str(len(stored))


def test_a_stored_graph_compiles_in_a_process_that_has_recorded_nothing(tmp_path):
    x = lazyjit.lazy(np.array([[3.0, 1.0, 2.0] * 9]))
    node = lazyjit.frontend.pending_node(np.sort(x**3).cumsum())
    graph, _, arrays, scalars = capture([Output(node)])
    assert Call in {entry.kind for entry in graph.entries}
    (path := tmp_path / "graph").write_bytes(pickle.dumps((graph, arrays, scalars)))
    source = """
        import pickle, sys
        from lazyjit import backends, schedule
        graph, *inputs = pickle.load(open(sys.argv[1], "rb"))
        print(backends.load("cpu").prepare(graph, schedule.plan).run(*inputs)[0].tolist())"""
    assert python(source, path) == str(np.repeat([1.0, 8.0, 27.0], 9).cumsum().tolist())


def test_a_formula_that_no_maker_gave_says_why_it_cannot_be_stored():
    with pytest.raises(pickle.PicklingError, match="interning"):
        pickle.dumps(Formula("same", (F8,), F8, lambda x: x, np.positive))

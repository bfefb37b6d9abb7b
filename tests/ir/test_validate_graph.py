"""Each rule of graphs rejects a graph that breaks it and no other."""

import numpy as np
import pytest

from lazyjit import backends, schedule
from lazyjit.ir import builder, casts, nodes, reducers, validation
from lazyjit.ir.graph import Output, Result, capture
from lazyjit.ir.nodes import Call, IndexMap, Primitive
from lazyjit.ir.validate_graph import validate_graph
from lazyjit.ir.validation import InvalidIR

F4, F8, I8 = map(np.dtype, ("f4", "f8", "i8"))
ADD, MULTIPLY = (reducers.of_ufunc(ufunc, F8) for ufunc in (np.add, np.multiply))
MATMUL = Call(Primitive("matmul", np.matmul, is_matmul=True))
SORT = Call(Primitive("sort", np.sort), in_place=True)
ROW = IndexMap((1, 0), ((0,), (1,)))


def data(*shape, dtype=F8):
    return builder.data(np.zeros(shape, dtype))


X, V, MASK, INDEX = data(2, 3), data(3), data(3, dtype=bool), data(4, dtype=I8)
SINGLE, CONST, PARAM = data(2, 3, dtype=F4), builder.const(1, F8), builder.param(1, F8)
IOTA, MAP = builder.iota(3), builder.mapped(casts.cast(F8, F4), (X,), X.shape)
VIEW, RESHAPE = builder.view(X, ROW, (3,)), builder.node(nodes.Reshape(), (X,), (3, 2), F8)
CONCAT, SUM = builder.concat([X, X], 0), builder.reduce(ADD, (X,), (0, 1))
ARGMAX = builder.reduce(reducers.arg(np.maximum, F8), (V, IOTA), (0,), 1)
SCAN, GATHER = builder.scan(ADD, X, 1), builder.gather(X, [INDEX])
UPDATE, SCATTER = builder.update(X, V, ROW, MASK), builder.scatter(X, data(4, 3), [INDEX], ADD)
PRODUCT = builder.node(MATMUL, (X, data(3, 5)), (2, 5), F8)
SORTED = builder.node(SORT, (V,), (3,), F8)


def graph_of(node, **changes):
    return capture([Output(node._replace(serial=2**62, **changes))]).graph


@pytest.mark.parametrize(
    ("node", "changes", "message"),
    [
        (X, {"dtype": np.dtype("m8[s]")}, "do not handle its dtype"),
        (X, {"op": nodes.Data((1,))}, "a stride for each axis"),
        (X, {"operands": (V,)}, "cannot have 1 operands"),
        (CONST, {"dtype": F4}, "not one element"),
        (CONST, {"shape": (1,)}, r"shape must be \(\)"),
        (PARAM, {"shape": (1,)}, r"shape must be \(\)"),
        (IOTA, {"shape": (3, 1)}, r"shape must be \(3,\)"),
        (IOTA, {"dtype": F8}, "dtype does not follow"),
        (MAP, {"operands": (SINGLE,)}, "wrong operand dtypes"),
        (MAP, {"operands": (V,)}, "needs broadcasting"),
        (MAP, {"dtype": F8}, "dtype does not follow"),
        (VIEW, {"shape": (3, 1)}, "wrong ranks"),
        (VIEW, {"shape": (4,)}, "out of bounds"),
        (VIEW, {"op": nodes.View(IndexMap((1, 1), ((0,), (-1,))))}, "out of bounds"),
        (VIEW, {"dtype": F4}, "dtype does not follow"),
        (RESHAPE, {"shape": (5,)}, "number of elements"),
        (CONCAT, {"op": nodes.Concat(2)}, "repeated or missing"),
        (CONCAT, {"operands": (X, data(2, 4))}, "differ beyond the axis"),
        (CONCAT, {"operands": (X, SINGLE)}, "differ beyond the axis"),
        (CONCAT, {"operands": (X, data(0, 3))}, "a part is empty"),
        (CONCAT, {"shape": (5, 3)}, r"shape must be \(4, 3\)"),
        (SUM, {"op": nodes.Reduce(ADD, (0, 0))}, "repeated or missing"),
        (SUM, {"operands": (SINGLE,)}, "takes other dtypes"),
        (SUM, {"op": nodes.Reduce(ADD, (0, 1), block=2)}, "only the scheduler"),
        (SUM, {"op": nodes.Reduce(MULTIPLY, (0, 1))}, "ordered reducer has one long axis"),
        (SUM, {"shape": ()}, r"shape must be \(1, 1\)"),
        (ARGMAX, {"operands": (IOTA, V)}, "takes other dtypes"),
        (ARGMAX, {"operands": (V, INDEX)}, "differ in shape"),
        (SCAN, {"op": nodes.Scan(ADD, -1)}, "repeated or missing"),
        (SCAN, {"operands": (SINGLE,), "dtype": F4}, "takes other dtypes"),
        (GATHER, {"operands": (X,)}, "too few or too many"),
        (GATHER, {"operands": (X, V)}, "wrong indices"),
        (GATHER, {"operands": (X, INDEX, IOTA)}, "wrong indices"),
        (GATHER, {"shape": (3, 4)}, r"shape must be \(4, 3\)"),
        (UPDATE, {"operands": (data(1, 3), V, MASK)}, "out of bounds"),
        (UPDATE, {"operands": (SINGLE, V, MASK)}, "another dtype"),
        (UPDATE, {"operands": (X, V)}, "wrong mask"),
        (UPDATE, {"operands": (X, V, V)}, "wrong mask"),
        (UPDATE, {"op": nodes.Update(ROW, True, 0)}, "only complex"),
        (SCATTER, {"operands": (X, V, INDEX)}, "does not fit"),
        (SCATTER, {"op": nodes.Scatter(reducers.of_ufunc(np.add, F4))}, "takes other dtypes"),
        (PRODUCT, {"operands": (X, X)}, "do not match"),
        (PRODUCT, {"operands": (SINGLE, data(3, 5))}, "differ in dtype"),
        (PRODUCT, {"operands": (X,)}, "cannot have 1 operands"),
        (PRODUCT, {"shape": (5, 2)}, r"shape must be \(2, 5\)"),
        (SORTED, {"dtype": I8}, "dtype does not follow"),
    ],
)
def test_a_malformed_entry_is_rejected(node, changes, message):
    validate_graph(graph_of(node))
    with pytest.raises(InvalidIR, match=message):
        validate_graph(graph_of(node, **changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"kind": nodes.View}, r"%1 \(View\): its kind"), ({"operands": (1,)}, "not earlier")],
)
def test_a_miscaptured_entry_is_rejected(changes, message):
    graph = graph_of(SCAN)
    source, scan = graph.entries
    with pytest.raises(InvalidIR, match=message):
        validate_graph(graph._replace(entries=(source, scan._replace(**changes))))


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([(3, None, None)], "no entry"),
        ([(1, None, (0, 0))], "no order"),
        ([(0, 2, None)], "not data"),
        ([(1, 0, None)], "unlike its result"),
        ([(2, 0, None), (0, 0, None)], "one target"),
    ],
)
def test_a_malformed_result_is_rejected(results, message):
    graph = capture([Output(MAP), Output(SCAN, X)]).graph
    validate_graph(graph)
    with pytest.raises(InvalidIR, match=message):
        validate_graph(graph._replace(results=tuple(map(Result._make, results))))


@pytest.mark.parametrize("name", ["numpy", "cpu"])
def test_the_switch_has_each_backend_validate_its_graphs(monkeypatch, name):
    monkeypatch.setattr(validation, "enabled", True)
    with pytest.raises(InvalidIR, match="out of bounds"):
        backends.load(name).prepare(graph_of(VIEW, shape=(4,)), schedule.plan)

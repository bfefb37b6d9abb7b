"""Systematic tests of the table: every entry, on every dtype and layout, against NumPy."""

import ast
import runpy
from pathlib import Path

import numpy as np
import pytest

import lazyjit
from lazyjit import frontend
from lazyjit.frontend.building import library_calls
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.frontend.elementwise import RULES
from lazyjit.frontend.operations import whole_table
from lazyjit.frontend.protocols.functions import SUBSCRIPTED
from lazyjit.ir.casts import DTYPES
from lazyjit.ir.graph import post_order
from lazyjit.ir.nodes import Call
from tests.frontend.harness import LAYOUTS, Repeatable, Routed, check, fallbacks, operands
from tests.frontend.snippets import COMPILED, DEPRECATED, FUSED_WHEN_LARGE, ODD, PARTLY_FUSED

ROOT = Path(__file__).parents[3]
# Before NumPy 2.3, `count_nonzero` gave a Python integer; 2.0's `clip` refuses some of these forms.
IS_OLD = np.lib.NumpyVersion(np.__version__) < "2.3.0"
TRACED_WHEN_OLD = ("np.count_nonzero(", "np.clip(")
VARIANTS = [(dtype, "C") for dtype in DTYPES] + [("f8", layout) for layout in LAYOUTS]
VARIANTS += [("i4", "permuted"), ("i4", "broadcast")]  # NumPy often converts these by a copy


def separately(source):
    """A snippet's expressions one by one, so that an error in one does not hide the others."""
    statement = ast.parse(source).body[0]
    if "; " in source or not isinstance(statement.value, ast.Tuple):
        return [source]
    return [ast.unparse(expression) for expression in statement.value.elts]


def test_every_entry_of_the_table_has_a_snippet():
    named = set()
    for node in ast.walk(ast.parse("\n".join(COMPILED + DEPRECATED))):
        if isinstance(node, ast.Attribute):
            path = ast.unparse(node)
            is_numpys = path.startswith("np.") and path.replace(".", "").isidentifier()
            named |= {eval(path), path} if is_numpys and callable(eval(path)) else {node.attr}
    missing = (set(whole_table()) | set(SUBSCRIPTED.values())) - named
    assert missing == {"__getitem__", "__setitem__"}


@pytest.mark.parametrize("source", COMPILED)
def test_a_supported_operation_compiles_into_one_graph(source):
    with lazyjit.options(backend="cpu", strict=True):
        gives_bool = source.startswith(("np.allclose", "np.array_equal"))
        may_trace = gives_bool or (IS_OLD and any(name in source for name in TRACED_WHEN_OLD))
        counters, want = check(source, listener=None if may_trace else Repeatable())
    assert not isinstance(want, Exception) or np.lib.NumpyVersion(np.__version__) < "2.1.0"
    assert counters["Sync"] <= 1
    assert fallbacks(counters) == []


@pytest.mark.parametrize("source", COMPILED + ODD)
def test_an_operation_does_as_numpy_does_for_every_dtype_and_layout(source):
    with lazyjit.options(backend="numpy"):
        for expression in separately(source):
            for variant in VARIANTS:
                check(expression, operands(*variant))


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(library_calls, "FEWEST_FUSED", 1)


@pytest.mark.parametrize("source", FUSED_WHEN_LARGE)
def test_a_large_operand_needs_no_library_step(on_numpy, all_large, source):
    names = {name: lazyjit.lazy(make()) for name, make in operands().items()}
    results = leaves(eval(source, {"np": Routed(), **names}))
    assert Call not in {type(node.op) for node in post_order(map(frontend.pending_node, results))}
    on_numpy.errors.checks.clear()


@pytest.mark.parametrize("source", FUSED_WHEN_LARGE + PARTLY_FUSED)
def test_the_formula_for_large_operands_does_as_numpy_does(all_large, source):
    for expression in separately(source):
        with lazyjit.options(backend="cpu", strict=True):
            check(expression)
        with lazyjit.options(backend="numpy"):
            for variant in VARIANTS:
                check(expression, operands(*variant))


@pytest.mark.parametrize(
    "name", [name for name in RULES if isinstance(getattr(np, name, 0), np.ufunc)]
)
def test_a_ufunc_promotes_as_numpy_does_and_never_falls_back(name):
    pairs = ["a, b", "a, k", "m, a", "a, 2", "1.5, a", "a, np.float32(3)", "True, v[0]"]
    with lazyjit.options(backend="numpy"):
        for arguments in pairs if getattr(np, name).nin == 2 else ["a", "v[0]"]:
            for dtype in ("?", "u1", "i4", "u8", "f2", "f8", "c8"):
                counters, want = check(f"np.{name}({arguments})", operands(dtype))
                assert isinstance(want, Exception) or fallbacks(counters) == []


def test_an_open_grids_other_axes_have_no_stride():
    """NumPy can tell: it takes `line[::-1]` for `line` itself, and skips a copy with its checks."""
    with lazyjit.options(backend="numpy"):
        check("line = np.ogrid[:1, :6][1]; np.copyto(line, line[::-1], where=m); line")
        check("np.array([line.strides for line in np.ogrid[:3, 0:1:4j, :2]])")


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="the page lists what NumPy 2.2 added")
def test_the_page_of_operations_and_the_catalogue_are_current():
    script = runpy.run_path(str(ROOT / "scripts/operations_doc"))
    assert script["TARGET"].read_text("utf-8") == script["render"](), "run scripts/operations_doc"
    assert script["CATALOGUE"].read_text("utf-8") == script["catalogue"](), "run that script"

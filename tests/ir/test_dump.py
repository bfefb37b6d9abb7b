import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import lazyjit
from lazyjit import metrics
from lazyjit.events import Site
from lazyjit.ir import builder, dump
from lazyjit.ir.graph import Output, capture
from tests.platforms import needs_posix

AWKWARD = 'a"]; b -> c [label="\\N &amp; <b>\n\x1b[2J.py'


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def test_text_lists_each_node_with_its_line_and_computes_nothing():
    with metrics.scope() as change:
        x = lazyjit.lazy(np.ones((4, 6), np.float32))
        text = lazyjit.dump_ir(np.sqrt(x[::-1, 1::2]) + 2)
    line = test_text_lists_each_node_with_its_line_and_computes_nothing.__code__.co_firstlineno + 3
    assert [row.split("  ")[0] for row in text.splitlines()] == [
        "%0 = float32[4,6] data(strides=(6, 1))",
        "%1 = float32[4,3] view(%0, [-1*i0 + 3, 2*i1 + 1])",
        "%2 = float32[4,3] sqrt(%1)",
        "%3 = float32[] param()",
        "%4 = float32[4,3] add(%2, %3), ROOT=0",
    ]
    assert text.endswith(f"# add at test_dump.py:{line}")
    assert change["Sync"] == 0


def test_loops_show_the_fused_nest():
    text = lazyjit.dump_ir(softmax(lazyjit.lazy(np.ones((100, 300)))), "loops")
    header, *body = text.splitlines()
    assert header.startswith("kernel ")
    assert "p0: *float64" in header
    assert sum("# vector" in line for line in body) == 3
    assert text.index("fold maximum") < text.index("exp[") < text.index("fold add")


def test_loops_show_scans_gathers_scatters_and_blocks():
    x, index = lazyjit.lazy(np.ones(1 << 18)), lazyjit.lazy(np.zeros(50, np.uint8))
    y = x.cumsum() + np.arange(x.size)
    np.add.at(y, index, x[index])
    text = lazyjit.dump_ir(y.sum(), "loops")
    assert "= scan add" in text
    assert "in blocks(" in text
    assert any("] = add[" in line for line in text.splitlines())


def test_generated_code_is_available_at_each_stage():
    y = np.sqrt(lazyjit.lazy(np.ones(100)))
    assert "define " in lazyjit.dump_ir(y, "llvm")
    assert "sqrt" in lazyjit.dump_ir(y, "assembly")


def test_a_wrong_format_or_value_is_named():
    with pytest.raises(ValueError, match=r"text, dot, loops, llvm, assembly.*not 'svg'"):
        lazyjit.dump_ir(lazyjit.lazy(np.ones(3)), "svg")
    with pytest.raises(TypeError, match="str"):
        lazyjit.dump_ir("x")


def awkward_graph():
    node = builder.data(np.ones(3))._replace(site=Site("add", AWKWARD, 1))
    return capture([Output(node)]).graph, [node.site]


def test_a_files_name_stays_on_its_line():
    assert dump.graph_text(*awkward_graph()).isprintable()


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_a_files_name_as_text():
    def drawn(source):
        run = subprocess.run(
            ["dot", "-Tsvg"], input=source.encode(), capture_output=True, check=True
        )
        svg = ElementTree.fromstring(run.stdout)
        kinds = [group.get("class") for group in svg.findall(".//{*}g")]
        return kinds.count("node"), [text.text for text in svg.findall(".//{*}text")]

    nodes, texts = drawn(dump.graph_dot(*awkward_graph()))
    assert nodes == 1
    assert f"add at {dump.printable(AWKWARD)}:1" in texts
    y = softmax(lazyjit.lazy(np.ones((3, 4))))
    assert drawn(lazyjit.dump_ir(y, "dot"))[0] == len(lazyjit.dump_ir(y).splitlines())


@needs_posix("a backslash in a file's name")
def test_dot_escapes_quotes_backslashes_and_entities():
    assert 'a\\"]; b -> c [label=\\"\\\\N &amp;amp;' in dump.graph_dot(*awkward_graph())

"""Which installed code is entered, and how it differs there from the user's own."""

import importlib
import sys
import textwrap
import warnings

import numpy as np
import pytest

import lazyjit
from lazyjit import events
from lazyjit.frontend.concrete import packages
from lazyjit.tracing.rewrite import source
from tests.tracing.helpers import assert_same, data, repeat

LIBRARY = """
    import numpy as np

    def ratio(x):
        from . import constants
        try:
            import not_installed_anywhere
        except ImportError:
            pass
        return constants.SCALE / x

    def untidy(x):
        return np.trim_zeros(x * 2)

    exec("def generated(x): return x + 1")
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a package in a folder as `pip install --target` does, and import it."""
    monkeypatch.syspath_prepend(tmp_path)
    before = dict(sys.modules)

    def put(name, text=LIBRARY):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(textwrap.dedent(text))
        (tmp_path / name / "constants.py").write_text("SCALE = 3.0")
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.0.dist-info" / "RECORD").write_text(f"{name}/__init__.py,,\n")
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield put
    for name, module in list(sys.modules.items()):
        if name not in before and str(tmp_path) in str(getattr(module, "__file__", "")):
            del sys.modules[name]


def test_a_librarys_work_fuses_with_its_callers_and_is_replayed(install):
    library = install("gadgets")
    assert not packages.is_users(library.ratio)
    traced = lazyjit.trace(lambda x: library.ratio(x + 1) * 2)
    traced(data())  # its first call imports a module, which changes what the next one finds
    traced(data())
    with lazyjit.metrics.scope() as counted:
        assert_same(traced(data()), 3.0 / (data() + 1) * 2)
    assert (counted["Replay"], counted["KernelLaunch"]) == (1, 1)


def test_a_closed_package_is_known_by_name_wherever_it_is(install):
    text = """
        import sys
        def look(name): return sys._getframe(1).f_locals[name]
        def query(x): return look("x") + 1
    """
    library = install("formulaic", text)
    assert not packages.is_entered(library.query)
    with lazyjit.options(backend="numpy"):
        assert_same(lazyjit.trace(lambda x: library.query(x * 2))(data()), data() * 2 + 1)


def test_a_warning_names_the_librarys_line_as_numpys_does(install):
    library = install("gadgets")

    def heard(function):
        with warnings.catch_warnings(record=True, action="always") as said:
            repeat(function, data() - 1)
        return [(str(w.message), w.filename, w.lineno) for w in said]

    def f(x):
        return library.ratio(x)

    want = heard(f)
    assert want[0][1] == library.__file__
    assert heard(lazyjit.trace(f, backend="numpy")) == want


def test_strict_allows_a_librarys_fallback_and_reports_name_the_users_line_first(install):
    library, seen = install("gadgets"), []

    def f(x):
        return library.untidy(x)

    with events.listening(seen.append):
        assert_same(lazyjit.trace(f, strict=True, backend="numpy")(data()), f(data()))
    places = [events.place(event.site) for event in seen if type(event) is events.Fallback]
    assert places[0] == f"test_libraries.py:{f.__code__.co_firstlineno + 1} (in __init__.py:13)"
    with pytest.raises(lazyjit.FallbackError):
        lazyjit.trace(library.untidy, strict=True, backend="numpy")(data())


def test_a_librarys_function_without_source_is_foreign_and_gives_no_warning(install):
    library = install("gadgets")
    with warnings.catch_warnings(action="error"), lazyjit.options(backend="numpy"):
        assert_same(lazyjit.trace(lambda x: library.generated(x * 2))(data()), data() * 2 + 1)


def test_a_long_file_is_not_parsed_whole(install, monkeypatch):
    text = "import numpy as np\nfrom os import (path,  # a comment\n  sep as separator)\n"
    text += "".join(f"def f{n}(x):\n    return np.abs(x) + {n}\n" for n in range(400))
    text += "class A:\n    @staticmethod\n    def g(x):\n        return (path.join(x),\n"
    text += "          separator.join(x), lambda y: np.abs(y)\n)\n    # the end\n"
    library = install("gadgets", text)
    monkeypatch.setattr(source, "_parse", None)
    for function in (library.f200, library.A.g, library.A.g("x")[2]):
        assert source.find(function).code is function.__code__


@pytest.mark.parametrize("name", ["zscore", "skew", "variation", "entropy"])
def test_scipys_statistics_are_replayed(name):
    function = getattr(pytest.importorskip("scipy.stats"), name)
    traced = lazyjit.trace(lambda x: function(x, axis=1), backend="numpy")
    for seed in range(3):
        x = data((300, 200), seed)
        np.testing.assert_allclose(traced(x), function(x, axis=1), rtol=1e-11, atol=1e-14)
    assert traced.cache_info().hits >= 1


def test_an_array_that_is_made_read_only_stays_lazy():
    @lazyjit.trace(backend="numpy")
    def f(x):
        whole, part = x * 2, (x * 3)[1:]
        whole.setflags(write=False)
        part.flags.writeable = False
        return whole, part

    whole, part = repeat(f, data())[-1]
    assert_same((whole, part), (data() * 2, data()[1:] * 3))
    assert not (whole.flags.writeable or part.flags.writeable)
    assert f.cache_info().hits == 3


def test_a_librarys_loop_with_an_obstacle_is_not_traced_on_every_call(install):
    text = """
        import os
        import numpy as np

        def same(x): return np.asarray(x)
        def step(x): return np.exp(-x) * 2 + x * x

        def solve(x):
            for _ in range(200):
                x = same(np.minimum(step(x) * 0.5, 1.0) + 0.0)
                os.getpid()
            return x
    """
    library, x = install("gadgets", text), data(5000) / 50
    traced = lazyjit.trace(lambda x: library.solve(x), backend="numpy")  # noqa: PLW0108
    first = traced(x)
    with lazyjit.metrics.scope() as counted:
        np.testing.assert_array_equal(traced(x), first)
    assert (counted["Trace"], counted["Replay"]) == (0, 200)  # of `step`, and none of `same`

"""Where a function's source is found, and what happens when it is not."""

import code
import importlib.util
import linecache
import os
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pytest

import lazyjit
from tests.tracing.helpers import assert_same, data, load, repeat

pytestmark = pytest.mark.filterwarnings("error")

HELPER = "def double(x):\n    return x * 2\n"
FUNCTION = "@lazyjit.trace\ndef f(x):\n    return double(x) + 1\n"
PROGRAM = f"import lazyjit, numpy as np\n{HELPER}{FUNCTION}"
# A replay shows that the function and its helper were both traced.
REPORT = "print(f(np.ones(1)), f(np.ones(1)), f.cache_info().hits)\n"
REPLAYED = "[3.] [3.] 1"


@pytest.fixture(autouse=True)
def _on_numpy(monkeypatch, tmp_path):
    lazyjit.set_option("backend", "numpy")
    monkeypatch.setenv("LAZYJIT_BACKEND", "numpy")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))


def python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


def assert_replays(function):
    assert_same(repeat(function, data()), [data() * 2 + 1] * 4)
    assert function.cache_info().hits == 3


def test_a_function_without_source_runs_in_numpy_and_warns_once():
    namespace = {"np": np}
    exec("def f(t):\n t = t.copy()\n np.random.default_rng(0).shuffle(t)\n return t", namespace)
    plain, table = namespace["f"], np.arange(40_000.0).reshape(-1, 2)
    with warnings.catch_warnings(record=True, action="always") as heard:  # noqa: SIM117
        with lazyjit.metrics.scope() as counted:
            assert_same(repeat(lazyjit.trace(plain), table), repeat(plain, table))
    (warning,) = heard
    assert "runs f as plain NumPy, because its source cannot be found" in str(warning.message)
    assert (counted["EagerCall"], counted["Sync"]) == (4, 0)


def test_files_are_read_when_the_function_is_decorated(tmp_path, monkeypatch):
    main, tools = tmp_path / "main.py", tmp_path / "some_tools.py"
    tools.write_text(HELPER)
    monkeypatch.setitem(sys.modules, "some_tools", load(tools))
    main.write_text("import lazyjit, some_tools\n" + FUNCTION.replace("dou", "some_tools.dou"))
    function = load(main).f
    main.write_text("def f(x):\n    return x * 100\n")
    tools.unlink()
    linecache.clearcache()
    assert_replays(function)


def test_a_function_that_an_edit_only_moved_is_found(tmp_path):
    path, text = tmp_path / "moved.py", "def f(x):\n    return x * 2 + 1\n"
    path.write_text(text)
    plain = load(path).f
    path.write_text(f"import os\n\n\n{text}")
    assert_replays(lazyjit.trace(plain))


def test_an_edited_function_is_not_mistaken_for_the_loaded_one(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(x):\n    return x + 1\n")
    old = load(path).f
    path.write_text("def f(x):\n    return x * 2 + 1\n")
    with pytest.warns(UserWarning, match="not what Python is running"):
        assert_same(lazyjit.trace(old)(data()), data() + 1)
    assert_replays(lazyjit.trace(load(path).f))


def test_a_zip_import_is_traced(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("zipped_program.py", PROGRAM)
    monkeypatch.syspath_prepend(tmp_path / "code.zip")
    assert_replays(importlib.import_module("zipped_program").f)
    del sys.modules["zipped_program"]


def test_text_that_decorates_its_own_function_is_traced_under_exec():
    text, namespace = PROGRAM, {}
    exec(text, namespace)
    assert_replays(namespace["f"])


def test_a_function_typed_into_an_embedded_console_is_traced():
    console = code.InteractiveConsole({"lazyjit": lazyjit})
    for line in ("@lazyjit.trace", "def f(x):", "    return x * 2 + 1", ""):
        console.push(line)
    assert_replays(console.locals["f"])


def test_the_command_of_python_c_is_traced():
    assert python("-c", PROGRAM + REPORT).strip() == REPLAYED


def test_a_function_typed_at_the_prompt_is_traced(tmp_path):
    pty = pytest.importorskip("pty")
    pytest.importorskip("readline")
    ours, theirs = pty.openpty()
    settings = os.environ | {"HOME": str(tmp_path), "PYTHON_BASIC_REPL": "1", "TERM": "dumb"}
    report = REPORT.replace("hits)", "hits, file=open(r'%s', 'w'))" % (tmp_path / "out"))
    os.write(ours, f"import lazyjit, numpy as np\n{HELPER}\n{FUNCTION}\n{report}exit()\n".encode())
    try:
        terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        subprocess.run([sys.executable, "-q"], env=settings, timeout=60, check=True, **terminal)
    finally:
        os.close(ours)
        os.close(theirs)
    assert (tmp_path / "out").read_text().strip() == REPLAYED


def in_notebook(*cells):
    return python(
        "-c",
        "from IPython.core.interactiveshell import InteractiveShell as Shell\n"
        f"for cell in {cells!r}: Shell.instance().run_cell(cell, store_history=True)",
    )


@pytest.mark.parametrize("magic", ["", "%%time\n"])
def test_the_cells_of_a_notebook_are_traced(magic):
    cells = (magic + HELPER, f"{magic}import lazyjit, numpy as np\n{FUNCTION}", REPORT)
    assert in_notebook(*cells).splitlines()[-1] == REPLAYED


def test_a_notebooks_function_and_method_take_their_source_to_another_process(tmp_path):
    model = (
        "class Model:\n"
        "    def shift(self, x): return (lambda y: y + 1)(x)\n"
        "    @lazyjit.trace\n"
        "    def predict(self, x): return self.shift(double(x))\n"
    )
    path = str(tmp_path / "sent")
    send = f"import cloudpickle as c\nopen({path!r}, 'wb').write(c.dumps([f, Model().predict]))"
    in_notebook(PROGRAM + "password = 'not to be sent'", model, send)
    receive = f"import pickle, numpy as np\nfor f in pickle.load(open({path!r}, 'rb')): {REPORT}"
    assert python("-c", receive).splitlines() == [REPLAYED] * 2
    assert b"not to be sent" not in (tmp_path / "sent").read_bytes()


def test_the_flaws_of_a_source_are_not_reported_again(tmp_path):
    path = tmp_path / "flawed.py"
    path.write_text("def f(x):\n    '\\d'\n    return x * 2 + (1 if x.ndim is 1 else 0)\n")
    with pytest.warns((SyntaxWarning, DeprecationWarning)):
        plain = load(path).f
    assert_replays(lazyjit.trace(plain))

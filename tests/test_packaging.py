import os
import subprocess
import sys

import pytest

import lazyjit
from tests.manual import ROOT, python_blocks


def python(*arguments, **keywords):
    return subprocess.check_output([sys.executable, *arguments], text=True, **keywords)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the sdist, and the wheel built from it."""
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return folder


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_an_install_outside_the_checkout_runs_the_readmes_example(source, built, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    requirement = f"git+{ROOT.as_uri()}" if source == "git" else next(built.glob(source))
    site = tmp_path / "site"
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"
    python("-m", "pip", "install", *offline, "--target", site, requirement)
    installed = {path.name for path in site.iterdir()}
    assert installed == {"lazyjit", f"lazyjit-{lazyjit.__version__}.dist-info"}
    assert (site / "lazyjit/py.typed").exists()

    script = tmp_path / "example.py"
    ending = "print(lazyjit.metrics.counter_value('KernelLaunch') > 0, lazyjit.__file__)"
    script.write_text(python_blocks(ROOT / "README.md")[0] + ending, encoding="utf-8")
    printed = python(script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert printed.endswith(f"True {site / 'lazyjit/__init__.py'}\n")


def test_importing_loads_no_heavy_library_and_none_of_the_compiler():
    loaded = set(python("-c", "import sys, lazyjit; print(*sys.modules)").split())
    assert not {"numba", "llvmlite", "scipy", "tqdm", "prometheus_client", "lazyjit.ir"} & loaded


def test_every_public_name_can_be_had_and_no_other():
    assert all(getattr(lazyjit, name) for name in lazyjit.__all__)
    with pytest.raises(AttributeError, match="no attribute 'jit'"):
        _ = lazyjit.jit

"""`scripts/plant` is too slow for CI, so this keeps its bugs in step with the source."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BUGS = runpy.run_path(str(ROOT / "scripts/plant"))["BUGS"]


@pytest.mark.parametrize("name", BUGS)
def test_the_text_that_a_bug_replaces_stands_once(name):
    _, file, right, _ = BUGS[name]
    assert (ROOT / "lazyjit" / file).read_text("utf-8").count(right) == 1

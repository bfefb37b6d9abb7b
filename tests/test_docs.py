import re
import subprocess
import sys

import pytest

from tests.manual import PAGES, ROOT, python_blocks


def name(page):
    return page.name


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=name)
def test_a_pages_examples_run_in_order_as_one_script(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(python_blocks(page)), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    assert b"CompileWarning" not in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_pages_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []

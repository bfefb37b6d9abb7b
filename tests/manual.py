"""The examples in the README and the docs. `python -m tests.manual PAGE` renews a page's output.

A page's `python` blocks are one script, but one with a `__main__` guard, which other processes
import, stands alone. A `text output` block holds what the block before it prints. A fence of `py`
holds a fragment that is not meant to run.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```$(?:\n+```text output\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)


def examples(page):
    return list(_EXAMPLE.finditer(page.read_text(encoding="utf-8")))


def python_blocks(page):
    return [example["code"] for example in examples(page)]


def run(page):
    """Each example of the page, with what it prints."""
    found = examples(page)
    alone = [example for example in found if "__main__" in example["code"]]
    scripts = [[example for example in found if example not in alone], *([one] for one in alone)]
    pairs = [pair for script in scripts for pair in _run_together(script)]
    return sorted(pairs, key=lambda pair: pair[0].start())


def _run_together(found):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "example.py")
        source = "print(end='\\f')\n".join(example["code"] for example in found)
        script.write_text(source, encoding="utf-8")
        environment = dict(os.environ)
        if any(example["output"] is not None for example in found):
            environment["LAZYJIT_CACHE_DIR"] = ""  # the output tells of compiles
        done = subprocess.run(
            [sys.executable, script],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
    assert done.returncode == 0, done.stderr
    assert "CompileWarning" not in done.stderr
    return list(zip(found, done.stdout.split("\f"), strict=False))


def renew(page):
    text = page.read_text(encoding="utf-8")
    for example, printed in reversed(run(page)):
        if example["output"] is not None:
            text = text[: example.start("output")] + printed + text[example.end("output") :]
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        renew(Path(name))

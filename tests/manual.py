"""The examples in the README and the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A fence of `py`, unlike one of `python`, holds a fragment that is not meant to run.
_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def python_blocks(page):
    return _BLOCK.findall(page.read_text(encoding="utf-8"))

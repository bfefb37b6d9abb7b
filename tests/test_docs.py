import re

import pytest

from tests.manual import PAGES, ROOT, python_blocks, run

_MEASURED = re.compile(
    r"(?<![\w:])[\d.,]+ (?:[num]?s|[kMGT]?B)\b|[\d.]+%"  # times, sizes and shares
    r"|(?<= )\d+\.\d$"  # GB/s
    r"|fused_\w+|(?<= )[0-9a-f]{8}\b"
)
# The verdict and the largest cost of an explanation, with their further lines, follow its times.
_VERDICT = re.compile(
    r"^  (?:Likely \w+ than|About as fast as|Largest cost:) .*\n(?:    .*\n)*", re.M
)


def steady_part(output):
    """The lines without times, sizes and kernels' names, or the order and spacing they decide."""
    output = _VERDICT.sub("", output)
    return sorted(" ".join(_MEASURED.sub("#", line).split()) for line in output.splitlines())


def name(page):
    return page.name


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=name)
def test_a_pages_examples_run_as_one_script_and_print_what_it_shows(page):
    for example, printed in run(page):
        if example["output"] is not None:
            renew = f"if the change is meant: python -m tests.manual {page.relative_to(ROOT)}"
            assert steady_part(printed) == steady_part(example["output"]), renew


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_pages_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_source_files_that_a_page_names_exist(page):
    folders = "|".join(["tests", "scripts", *(x.name for x in ROOT.glob("lazyjit/[a-z]*"))])
    paths = re.findall(rf"`((?:{folders})/[\w/.]*)`", page.read_text(encoding="utf-8"))
    assert [x for x in paths if not ((ROOT / x).exists() or (ROOT / "lazyjit" / x).exists())] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_metrics_page_names_every_counter_and_metric():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("lazyjit/**/*.py"))
    names = set(re.findall(r'metrics\.(?:counter|metric|timed)\("(\w+)"', source))
    page = (ROOT / "docs/metrics.md").read_text(encoding="utf-8")
    assert "Replay" in names
    assert [name for name in sorted(names) if f"`{name}`" not in page] == []

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lazyjit
from lazyjit import get_option, options, set_option, settings

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _restore_options(monkeypatch):
    monkeypatch.setattr(settings, "_process_wide", settings._process_wide)


def python(code, **variables):
    command = [sys.executable, "-c", f"import lazyjit\n{code}"]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False, cwd=ROOT
    )


def test_the_table_and_the_snapshot_name_the_same_options():
    assert tuple(settings.TABLE) == settings.Options._fields


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("backend", "NumPy", "numpy"),
        ("threads", "3", 3),
        ("threads", "auto", None),
        ("threads", None, None),
        ("strict", "on", True),
        ("strict", 1, True),
        ("enabled", "False", False),
        ("enabled", "0", False),
        ("cache_size", " 12 ", 12),
        ("cache_dir", Path("some", "folder"), os.path.join("some", "folder")),
        ("cache_dir", "~", os.path.expanduser("~")),
        ("cache_dir", "", ""),
    ],
)
def test_values_take_the_options_type(name, given, value):
    set_option(name, given)
    assert get_option(name) == value
    assert type(get_option(name)) is type(value)


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("backend", "gpu", "cpu, numba, cuda or numpy"),
        ("threads", 0, "from 1"),
        ("threads", 1.5, "an integer"),
        ("threads", True, "an integer"),
        ("threads", 10**9, "to 1024"),
        ("strict", "maybe", "true or false"),
        ("strict", None, "true or false"),
        ("cache_size", -1, "from 0"),
        ("cache_dir", 3, "a path"),
        ("cache_dir", "a\0b", "a path"),
    ],
)
def test_a_wrong_value_names_the_allowed_ones_and_changes_nothing(name, value, allowed):
    before = settings.current()
    with pytest.raises(ValueError, match=f"{name}.*{allowed}"):
        set_option(name, value)
    assert settings.current() is before


@pytest.mark.parametrize(
    "use",
    [
        lambda: get_option("thread"),
        lambda: set_option("num_threads", 1),
        lambda: options(Threads=1).__enter__(),
        lambda: settings.Pinned({"treads": 1}),
    ],
)
def test_a_wrong_name_gets_the_nearest_right_one(use):
    with pytest.raises(ValueError, match="did you mean 'threads'"):
        use()


def test_the_decorator_beats_a_block_which_beats_set_option():
    with options(threads=2):
        set_option("threads", 1)
        set_option("cache_size", 7)
        assert (get_option("threads"), get_option("cache_size")) == (2, 7)
        token = settings.Pinned({"threads": 3}).enter()
        with options(threads=4, strict=True):
            assert (get_option("threads"), get_option("strict")) == (3, True)
        settings.leave(token)
        assert get_option("threads") == 2
    assert get_option("threads") == 1


def test_a_block_ends_when_it_raises():
    with pytest.raises(KeyError), options(strict=True):
        raise KeyError
    assert not get_option("strict")


def test_a_block_is_local_to_its_thread_and_set_option_is_not():
    set_option("cache_size", 5)
    with options(cache_size=6), ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_option, "cache_size").result() == 5


def test_a_block_is_local_to_its_task():
    async def read(threads):
        with options(threads=threads):
            await asyncio.sleep(0)
            return get_option("threads")

    async def both():
        return await asyncio.gather(read(1), read(2))

    assert asyncio.run(both()) == [1, 2]


def test_equal_options_are_one_snapshot():
    outside = settings.current()
    with options(threads=5):
        first = settings.current()
    with options(threads="5"):
        assert settings.current() is first is not outside
    assert settings.current() is outside


def test_the_environment_beats_the_default_and_yields_to_set_option():
    run = python(
        "print(*map(repr, map(lazyjit.get_option, ['threads', 'cache_dir', 'strict'])))\n"
        "lazyjit.set_option('threads', 1); print(lazyjit.get_option('threads'))",
        LAZYJIT_THREADS="3",
        LAZYJIT_CACHE_DIR="",
        LAZYJIT_STRICT="",
        LAZYJIT_VERIFFY="1",
    )
    assert run.stdout.splitlines() == ["3 '' False", "1"]
    assert "LAZYJIT_VERIFFY is not an option; did you mean LAZYJIT_VERIFY?" in run.stderr


def test_a_wrong_value_in_the_environment_names_the_variable():
    error = python("", LAZYJIT_BACKEND="gpu").stderr
    assert (
        "cpu, numba, cuda or numpy, not 'gpu' (from the environment variable LAZYJIT_BACKEND)"
        in error
    )


def test_the_description_shows_current_values():
    with options(threads=7):
        text = lazyjit.describe_options()
    assert "threads = 7" in text
    assert all(option.description in text for option in settings.TABLE.values())


def test_the_docs_hold_the_current_table():
    rows = "".join(
        f"| `{name}` | {option.kind.allowed} | {option.shown_default or f'`{option.default}`'} "
        f"| {option.description} |\n"
        for name, option in settings.TABLE.items()
    )
    page = ROOT / "docs" / "options.md"
    assert f"|---|\n{rows}\n" in page.read_text("utf-8"), f"put these rows in {page}:\n{rows}"

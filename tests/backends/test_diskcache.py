"""The disk cache believes only whole, private entries, and survives any state of its folder."""

import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import lazyjit
from lazyjit import metrics, runtime
from lazyjit.backends import diskcache
from lazyjit.backends.cpu import loader
from lazyjit.backends.cuda.writer import CudaWriter
from lazyjit.backends.pysource.writer import LONGEST_INLINED
from lazyjit.ir import builder
from lazyjit.ir.formula import Formula, Reducer
from lazyjit.ir.graph import Output
from lazyjit.ir.scalar import either, lookup
from lazyjit.schedule.lower.lowering import lower
from tests.backends.cpu.kernels import I8, python
from tests.platforms import needs_posix


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def entry(folder):
    diskcache.write(str(folder), "key", b"code" * 100)
    (path,) = folder.iterdir()
    return path


def test_an_entry_comes_back_under_its_key(folder, entry):
    assert diskcache.read(str(folder), "key") == b"code" * 100
    assert diskcache.read(str(folder), "other") is None


@needs_posix("mode bits")
def test_an_entry_is_private(folder, entry):
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "changed": lambda path: path.write_bytes(path.read_bytes().replace(b"code", b"cope")),
    "writable by others": lambda path: path.chmod(0o666),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}
POSIX_DAMAGE = {"writable by others": needs_posix("mode bits"), "a pipe": needs_posix("mkfifo")}


@pytest.mark.parametrize("damage", [pytest.param(d, marks=POSIX_DAMAGE.get(d, ())) for d in DAMAGE])
def test_a_damaged_entry_is_a_miss_and_is_replaced(folder, entry, damage):
    DAMAGE[damage](entry)
    assert diskcache.read(str(folder), "key") is None
    diskcache.write(str(folder), "key", b"new")
    assert diskcache.read(str(folder), "key") == b"new"


@needs_posix("geteuid")
def test_another_users_entry_is_a_miss(folder, entry, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert diskcache.read(str(folder), "key") is None


def test_an_entry_under_another_keys_name_is_a_miss(folder, entry):
    diskcache.write(str(folder), "other", b"other code")
    (other,) = set(folder.iterdir()) - {entry}
    other.replace(entry)
    assert diskcache.read(str(folder), "key") is None


def test_a_folder_that_cannot_be_written_is_a_miss(entry):
    diskcache.write(str(entry / "under a file"), "key", b"code")
    assert diskcache.read(str(entry / "under a file"), "key") is None


def test_a_folder_that_denies_access_is_tried_once(folder, entry, monkeypatch):
    """As on Windows, where `os.access` says that any folder can be written."""
    tries = []

    def denied(path, *_):
        tries.append(path)
        assert len(tries) == 1
        raise PermissionError(path)

    monkeypatch.setattr(
        tempfile, "_os", SimpleNamespace(**vars(os) | {"name": "nt", "open": denied})
    )
    monkeypatch.setattr(os, "open", denied)
    diskcache.write(str(folder), "other", b"code")
    monkeypatch.undo()
    assert (len(tries), list(folder.iterdir())) == (1, [entry])


def test_trimming_goes_on_past_an_entry_that_cannot_be_deleted(folder, entry):
    (folder / "a folder.lazyjit").mkdir()
    os.utime(entry, (0, 0))
    diskcache.trim(str(folder), -1)
    assert not entry.exists()


@needs_posix("fork and resource")
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_write_that_runs_out_of_room_or_is_killed_leaves_the_old_entry(folder, entry, is_killed):
    source = f"""
        import os, resource, signal, sys
        from lazyjit.backends import diskcache
        if not (child := os.fork()):
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {is_killed} else signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
            diskcache.write(sys.argv[1], "key", bytes(50_000))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert int(python(source, folder)) == (-signal.SIGXFSZ if is_killed else 0)
    assert diskcache.read(str(folder), "key") == b"code" * 100
    assert len(list(folder.iterdir())) == 1 + is_killed
    diskcache.trim(str(folder), 0)
    assert not list(folder.iterdir())


def test_racing_processes_only_ever_read_whole_entries(folder):
    source = """
        import sys
        from lazyjit.backends import diskcache
        folder, whole = sys.argv[1], [bytes([k]) * 100_000 for k in range(3)]
        found = set()
        for turn in range(150):
            diskcache.write(folder, "key", whole[int(sys.argv[2])])
            found.add(diskcache.read(folder, "key"))
        if sys.platform == "win32":  # a file cannot be opened while it is being replaced
            found.discard(None)
        assert found and found.issubset(whole)
        print("done")
    """
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda k: python(source, folder, k), range(3))) == ["done"] * 3


def test_trimming_drops_the_least_recently_used_and_spares_other_files(folder, entry):
    diskcache.write(str(folder), "unused", b"code" * 100)
    (folder / "notes.txt").write_text("mine")
    for path in folder.iterdir():
        os.utime(path, (0, 0 if path == entry else 1))
    diskcache.read(str(folder), "key")
    diskcache.trim(str(folder), entry.stat().st_size)
    assert set(folder.iterdir()) == {entry, folder / "notes.txt"}


def test_writing_keeps_the_folder_bounded(folder, monkeypatch):
    monkeypatch.setattr(diskcache, "MOST_BYTES", 10_000)
    for number in range(1000):
        diskcache.write(str(folder), str(number), bytes(1000))
    assert diskcache.size(str(folder)) < 300_000


@pytest.mark.parametrize("part", ["ir", "backends", "backends/cpu/native"])
def test_the_generators_digest_follows_its_source(tmp_path, monkeypatch, part):
    monkeypatch.setattr(diskcache, "_PACKAGE", tmp_path)
    (tmp_path / part).mkdir(parents=True)
    digests = set()
    for text in ("x = 1", "x = 2"):
        (tmp_path / part / "module.py").write_text(text)
        digests.add(diskcache.generator_digest.__wrapped__("cpu"))
    assert len(digests) == 2


def scaling(k):
    return Formula("edited", (I8,), I8, lambda x: either(x * k, x * k), None)


def reading_a_table(k):
    return Formula("edited", (I8,), I8, lambda x: lookup(np.arange(64) * k, x), None)


def long_scaling(k):
    return Formula("edited", (I8,), I8, lambda x: sum([x] * LONGEST_INLINED, x * k), None)


def as_a_new_process_computes(node, folder):
    """The node's value, and how many kernels came from the disk."""
    for clear in (runtime.clear, lower.cache_clear, loader.clear):
        clear()
    with lazyjit.options(backend="cpu", cache_dir=str(folder)), metrics.scope() as counted:
        (value,) = runtime.sync([Output(node)])
    return value.tolist(), counted["PersistentCacheHit"]


@pytest.mark.parametrize("formula", [scaling, reading_a_table])
def test_a_formula_that_is_edited_anywhere_gets_new_code(folder, formula):
    x = builder.data(np.arange(40))
    for k, hits in [(2, 0), (3, 0), (2, 1)]:
        node = builder.mapped(formula(k), (x,), x.shape)
        assert as_a_new_process_computes(node, folder) == (list(range(0, 40 * k, k)), hits)


def test_a_reducer_that_is_edited_gets_new_code(folder):
    x = builder.data(np.ones((100, 40), I8))
    for body, want in [(lambda a, b: a + b, 40), (lambda a, b: a | b, 1)]:
        node = builder.reduce(Reducer("edited", (I8,), (0,), body, None), (x,), (1,))
        assert as_a_new_process_computes(node, folder) == ([[want]] * 100, 0)


@pytest.mark.parametrize("formula", [reading_a_table, long_scaling])
def test_the_key_of_cuda_source_follows_what_its_text_only_names(formula):
    def source(k):
        writer = CudaWriter()
        writer.apply(formula(k).routine, ["x"])
        return writer.source("kernel", ["x"])

    assert source(2).text == source(3).text
    assert source(2).digest == source(2).digest != source(3).digest

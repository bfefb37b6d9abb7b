"""A write to the caller's memory stores to the elements that NumPy's would, and to no other."""

import numpy as np
import pytest

import lazyjit
from lazyjit import events, metrics
from lazyjit.runtime.records import Executed
from tests.writes import PAGE, pages_stored, stray_stores

# Each line writes `a`, given a mask `m` and an array `b` of its shape, and some row numbers `i`.
LINES = """
a[m] = 1
a[m] += b[m]
a[m[:, 0]] = b[0]
a[:, m[0]] *= 2
a[1:-1][m[1:-1]] = 0
a.T[m.T] = 3
a[::-1][m] = 3
a[:, ::2][m[:, ::2]] = 3
np.add(a, b, out=a, where=m)
np.multiply(b[0], 2, out=a[2:], where=m[0])
np.copyto(a, b, where=m)
np.putmask(a, m * 2, b)
np.place(a, m, 7)
a[m] = np.inf; a[1] = b[1]; np.nan_to_num(a, copy=False)
a[i] = 5
a[i] += a[i - 1]
a[:, i % 3] = 5
a[2:][i // 2, 1] = 5
np.add.at(a, i, 1)
np.add.at(a[:, 1], i[i > 1], 1)
np.add.at(a, i[i > 1], 1)
np.put_along_axis(a, i[None, :1], 9, 0)
np.fill_diagonal(a, 0)
a[:, 1] += 1
a[:, :-1] *= 2
a[:, 0] = a[:, 1]; a[:, 1] = a[:, 0] * b[:, 0]
a[1:] = a[:-1]
a[::2] = a[::-2]
a[1:-1, 1:-1] = a[2:, 1:-1] + a[:-2, 1:-1]
for _ in range(3): a[1:-1] = a[2:] + a[:-2]; a[0, 0] = 1
for _ in range(3): a[1:-1] = a[2:] + a[:-2]; a[m] = 1
for k in range(3): a[1:-1] = a[2:] + a[:-2]; a[i - 1, k] = 1; a[0, ::2] = 2; a[:1][m[:1]] = k
for k in range(3): a[1:] = a[:-1]; a[m] = k; a[0, k] = 1
a[:, i[:1] - 1] += 1; a[::-1, 1:][i, i % 2] = 5
for k in range(4): a.reshape(-1)[k + 4 :] = k; a[m] = 7; a.reshape(-1)[i[k % 2 :][:1]] = 8
for k in range(3): a[m & (b.real > k)] += 1
a[m] = 1; a[i] = 2; a[1] = 3; a[~m & (b.real > 8)] = 4
a[m] = np.roll(a, 1, 0)[m]
old = a * 2; a[1] = 0; a[i] = 1; b += old
a[1] = 0; middle = a.copy(); a[i] = 1; return middle, a.copy()
a[::2] = 0; branch = a.copy(); branch[0] = 1; a[1, 1] = 2; return branch
a[1:] = 0; b[...] = a
a.reshape(-1)[2:-4] = 1
a.reshape(-1)[i] = 1; a[-1] = 2
for k in range(3): a.reshape(-1)[k:9] = k; a.reshape(3, -1)[1, i] += 1
np.copyto(a[1:], a[1:]); a[0] = 1
a[None][0, i] = 1
a[m] = 0; return a.ravel() * 2
a[::2] = 0; return (a * 2).ravel(), a.ravel() * 2
a.real[1:] = 1
a.real[m] = 1
""".strip().splitlines()
OF_PARTS = """
a.real += 1
for k in range(3): a[1:] = a[:-1]; a[m] = k; a.imag[0, k] = 1
a.imag[m] = 1
a.imag[i] = 1; a.real[1] = 2
a.real[m] = np.nan; np.nan_to_num(a, copy=False)
a.reshape(-1).imag[1:7] = 1; a[-1] = 2
""".strip().splitlines()
# Here `b` is a view of `a`.
OF_ALIASES = ["a[m] = b[m]", "a[1] = b[1]", "a[i] += b[i]", "a.imag[2:] = b.real[2:]"]
BACKENDS = ["cpu", "numpy"]


@pytest.fixture
def define(tmp_path, monkeypatch):
    monkeypatch.setattr("lazyjit.tracing.state.costs.OPERATION", 0)

    def function(line):
        path, scope = tmp_path / "written.py", {"np": np}
        path.write_text(f"def write(a, b, m, i):\n    {line}\n")
        exec(compile(path.read_text(), str(path), "exec"), scope)
        return scope["write"]

    return function


def arguments(shape, dtype, run=1):
    """The mask holds or fails for runs of so many elements."""
    rng = np.random.default_rng(1)
    a, b = (rng.integers(1, 10, shape).astype(dtype) for _ in range(2))
    m = np.repeat(rng.random(-(-a.size // run)) < 0.4, run)[: a.size].reshape(shape)
    return [a, b, m, np.array([3, 1, 3])]


def check(plain, given, backend, **layout):
    traced, results = lazyjit.trace(plain, backend=backend), []
    for function in (plain, traced):
        copies, _ = pages_stored(lambda *x, f=function: results.append(f(*x)), given, **layout)
        results.append(copies)
    np.testing.assert_equal(results[2:], results[:2])
    with metrics.scope() as counted:
        assert stray_stores(plain, traced, given, **layout) == 0
    assert counted["Sync"] > 0


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", [(37, 3), (6, 21)])
@pytest.mark.parametrize("line", LINES)
def test_only_the_written_elements_are_stored(define, line, shape, backend):
    check(define(line), arguments(shape, "f8"), backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("line", LINES)
def test_only_the_written_pages_of_a_dense_array_are_stored(define, line, backend):
    given = arguments((6, 2 * PAGE // 8), "f8", run=PAGE // 8)
    given[2] = np.roll(given[2], 3)  # so that a page ends within a vector
    check(define(line), given, backend, spread=False, shift=3 * 8)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("line", OF_PARTS)
def test_only_the_written_part_of_a_complex_number_is_stored(define, line, backend):
    check(define(line), arguments((6, 21), "c16"), backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("line", OF_ALIASES)
def test_a_write_that_is_staged_for_an_overlap_stores_no_more(define, line, backend):
    a, _, m, i = arguments((6, 21), "c16")
    check(define(line), [a, a[::-1], m, i], backend)


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f4", "i8", "c8", "c16"])
@pytest.mark.parametrize("step", [1, 2, 3, -1, 5])
def test_a_masked_store_of_any_type_and_stride_skips_the_other_lanes(define, dtype, step):
    size = np.dtype(dtype).itemsize
    a, b, _, i = arguments((3 * PAGE // size + 11,), dtype)
    pages = (np.arange(a.size) - 3) // (PAGE // size)
    m = (pages % 2 == 1) & (np.arange(a.size) % 7 != 5)
    plain = define(f"np.copyto(a[::{step}], b[::{step}], where=m[::{step}])")
    check(plain, [a * 0 if dtype != "?" else ~a, b, m, i], "cpu", spread=False, shift=3 * size)


def test_the_helper_sees_a_store_of_the_value_that_was_there():
    def blend(a, m):
        a[...] = np.where(m, 1, a)

    a, m = np.zeros(10), np.arange(10) < 3
    assert stray_stores(lambda a, m: a.__setitem__(m, 1), blend, [a, m]) == 7
    assert not a.any()


def launches(function, *given, backend="cpu"):
    heard = []
    with events.listening(heard.append):
        lazyjit.trace(function, backend=backend)(*given)
    return [step for event in heard if isinstance(event, Executed) for step in event.plan.steps]


def test_masked_writes_to_one_array_are_one_pass():
    def confine(x):
        x[x < 0] = 0
        x[x > 1] = 1
        np.sqrt(x, out=x, where=x > 0.5)

    assert len(launches(confine, np.linspace(-1, 2, 10_000))) == 1


def test_small_writes_that_read_a_large_array_do_not_copy_it():
    def shuffle(a, i):
        a[i] += a[i + 1]
        a[:, i] = 2
        first = a[0].copy()
        a[0] = a[1]
        a[1] = first

    a = np.ones((1000, 1000))
    assert sum(step.traffic for step in launches(shuffle, a, np.array([3, 5]))) < a.nbytes / 10


@pytest.mark.parametrize("line", [*LINES[:20], *OF_PARTS])
def test_explicit_lazy_mode_stores_no_more(define, line):
    plain = define(line)

    def explicit(*given):
        with lazyjit.options(backend="numpy"):
            plain(*map(lazyjit.lazy, given))

    given = arguments((6, 21), "f8" if line in LINES else "c16")
    assert stray_stores(plain, explicit, given) == 0
    np.testing.assert_equal(pages_stored(explicit, given)[0], pages_stored(plain, given)[0])


def test_sorting_an_axis_of_one_element_stores_nothing(define):
    check(define("a[:, :1].sort(1); a[0] += 1"), list(arguments((6, 5), "f8")), "cpu")


def test_an_indexed_write_checks_its_indices_with_those_of_its_value():
    @lazyjit.trace
    def damp(x, index):
        x[index] = x[index] / 2

    x, index = np.ones(50), np.arange(0, 50, 5)
    with lazyjit.metrics.scope() as counted:
        damp(x, index)
    assert (x.sum(), counted["Sync"]) == (45, 2)
    with pytest.raises(IndexError, match="index 50"):
        damp(x, index + 5)
    assert x.sum() == 45

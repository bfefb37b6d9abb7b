"""Loops that skip work: under sparse masks, and once a search has its answer."""

from functools import partial

import numpy as np
import pytest

import lazyjit
from lazyjit.backends.cpu import sparsity
from tests.backends.cpu.kernels import guarded
from tests.frontend.harness import check
from tests.schedule.plans import planned
from tests.warnings.hearing import messages

RNG = np.random.default_rng(0)
MASKED = [
    "np.exp(x[m]).sum(), np.sin(x[m]).max(), m.sum(), x.sum()",
    "y[m] = np.log(x[m]) * y[m]; y",
    "y[...] = np.where(m, np.exp(np.where(m, y, 0)), y + 1); y",
    "y[m] = np.exp(np.arange(len(x))[m] % 7 * x[m]); x[x > 1] = 2; x, y",
    "np.log(np.stack([x, y], 1)[m]), np.abs(np.exp(x[m] * 1j).sum())",
    "q = np.exp(x[m]); r = q[:, None]; q.shape; r += 1; q, r, np.sin(x[m])[::-1]",
    "np.log10(x.reshape(-1, 41)[m[::41]] ** 1.1)",
]


def with_mask(x, mask):
    return {"x": x.copy, "y": lambda: x[::-1] + 1, "m": mask.copy}


@pytest.mark.parametrize("source", MASKED)
def test_masked_work_is_right_at_any_density(source):
    x = RNG.uniform(0.5, 1.5, 41 * 809)
    rising = np.linspace(0, 1, len(x)) ** 4
    for share in (0, 0.002, 0.1, rising, rising[::-1], 1):
        check(source, with_mask(x, RNG.random(len(x)) < share))


@pytest.mark.parametrize(
    "source",
    [
        "np.sin(np.log(x[m])).sum()",
        "np.sin(np.log(x)[m]).sum()",
        "np.where(m, np.sin(np.log(np.where(m, x, 0))), 0).sum()",
        "y[m] = np.sin(np.log(x[m])); y",
        "y[m] = np.sin(np.log(x)[m]); y",
    ],
)
def test_masked_work_warns_of_exactly_the_elements_that_numpy_computes(source):
    for spoiled in (None, 1000, 1001):
        for mask in (np.arange(3000) % 100 == 0, np.ones(3000, bool)):
            x = np.ones(3000)
            x[spoiled or 0] = -1 if spoiled else 1
            want, got = messages(source, with_mask(x, mask) | {"y": x.copy})
            assert got == want


def test_a_costly_masked_loop_is_split_and_a_cheap_one_is_not(monkeypatch):
    found, find = [], sparsity.find
    monkeypatch.setattr(sparsity, "find", lambda *args: found.append(find(*args)) or found[-1])
    x = lazyjit.lazy(np.ones(5000))
    lazyjit.dump_ir(x[x > 2].sum(), "llvm")
    assert not any(found)
    lazyjit.dump_ir(np.exp(x[x > 2]).sum(), "llvm")
    assert any(found)


def test_a_masked_sum_has_the_same_bits_on_any_number_of_threads():
    x, total = RNG.random(700_001) ** 8, lazyjit.trace(lambda x: np.exp(x[x > 0.5]).sum())
    x[:200_000] += 0.49
    sums = set()
    for threads in (1, 2, 3):
        with lazyjit.options(threads=threads):
            sums.add(total(x))
    assert len(sums) == 1


@pytest.mark.parametrize("length", [17, 127, 128, 129, 700])
def test_a_search_of_bools_finds_the_first_and_reads_nothing_beyond_the_end(length):
    places = np.arange(length + 1)[:, np.newaxis]
    rows = (places == np.arange(length)) | (RNG.random((1, length)) < 0.1) & (
        places < places.T[:, 1:]
    )
    makers = {"m": partial(guarded, rows, at_end=True), "n": partial(guarded, ~rows, at_end=False)}
    check("m.any(1), m.argmax(1), n.all(1), n.argmin(1), n.argmax(1), m[:, ::-1].argmax(1)", makers)
    check("m.any(0), m.argmax(0), n.all(0), m[-1:].any(), m[-2:].argmax(), m.T.argmax()", makers)


def test_an_early_answer_does_not_hide_a_later_warning():
    want, got = messages("(np.log(x) > 0).any()", {"x": lambda: np.arange(5000.0)[::-1]})
    assert got == want != set()


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i1", "u2", "i8"])
def test_the_first_extreme_or_nan_is_found_in_any_chunk(dtype):
    is_float = np.dtype(dtype).kind == "f"
    ends = (-np.inf, np.inf, np.nan) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = RNG.integers(1, 50, (70, 9001)).astype(dtype)
    for row in x[:60]:
        row[RNG.integers(0, len(row), 3)] = RNG.choice(np.array(ends, dtype), 3)
    x[60], x[61], x[62, -1] = ends[0], ends[1], 99
    check(
        "x.argmax(1), x.argmin(1), x[63:].argmax(), x[:, :19].argmin(1), x.argmin()", {"x": x.copy}
    )


def test_many_sums_under_one_mask_store_only_the_mask():
    def descriptors(x):
        near = x[x < 0.1]
        weight = np.cos(near) + 1
        return np.array([(np.exp(-((near - k) ** 2)) * weight).sum() for k in range(24)])

    x = RNG.random(300_000)
    buffers = planned(descriptors, x).buffers
    assert [buffer.dtype for buffer in buffers if buffer.shape == x.shape] == [bool]

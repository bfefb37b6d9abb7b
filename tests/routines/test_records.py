"""The fields of structured arrays, unaligned numbers, and `flat`."""

from functools import partial

import numpy as np
import pytest

import lazyjit
from lazyjit.tracing.hooks.encoded.adapter import READERS
from tests.routines.programs import compare, function_of

EVEN = [("x", "f8"), ("v", "f8"), ("id", "i8"), ("at", "M8[s]"), ("pos", "f8", (3,))]
PACKED = [("tag", "S3"), ("x", "f8"), ("v", "f4"), ("id", "i2"), ("at", "M8[s]"), ("pos", "f8", 3)]
DTYPES = {
    "even": np.dtype(EVEN),
    "aligned": np.dtype(PACKED, align=True),
    "packed": np.dtype(PACKED),
    "swapped": np.dtype(EVEN).newbyteorder(),
}


def records(rng, kind="even", shape=(40,)):
    p = np.zeros(shape, DTYPES[kind])
    for name in ("x", "v", "id", "at", "pos"):
        p[name] = rng.integers(1, 99, p[name].shape)
    return {"p": p, "r": p.copy().view(np.recarray), "a": rng.normal(size=(5, 5))}


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("kind", DTYPES)
def test_fields_are_read_in_kernels(backend, kind):
    sources = [
        "p['x'] * p['v'] + p['id'], np.sqrt(p['pos']).sum(-1), p['x'].max(), r.x - r['v']",
        "p[1:]['x'] - p['x'][:-1], p['at'] - p['at'].min(), p['id'].astype(float) / len(p)",
        "p['x'], p[::2], p['at'], np.where(p['id'] > 9, p['x'], 0), p.shape, p.dtype",
    ]
    with lazyjit.options(backend=backend):
        for source in sources:
            compare(source, partial(records, kind=kind), exact=False)
        compare(sources[0], partial(records, kind=kind, shape=(4, 6)), exact=False)


WRITES = [
    "p['v'] -= p['x'] * 2; p['x'] += p['v']; p['id'] = 3; p['pos'][:, 1] = p['x']; p['x'] + 1",
    "x = p['x']; before = x * 1; p['x'][p['id'] > 50] = 0; x *= 2; before, x + 0",
    "p['at'] += np.timedelta64(1, 'm'); p[1:]['x'] = 7; p['x'] * 1, p['at'].max()",
]


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("kind", DTYPES)
@pytest.mark.parametrize("source", WRITES)
def test_fields_are_written(backend, kind, source):
    with lazyjit.options(backend=backend):
        is_one_graph = kind == "even" and "[1:]" not in source
        compare(source, partial(records, kind=kind), steps=is_one_graph)


@pytest.mark.parametrize(
    "source",
    [
        "p['x'] += 1; p[3]['x'], p[p['id'] > 9]['v'], np.sort(p, order='x')['id']",
        "p[['x', 'v']].shape",
        "p['x'] += 1; p[0] = p[1]; r.x = 2; p['x'] * 2, r.x + 1, r.size",
        "p['nothing']",
        "p['x'][99]",
    ],
)
@pytest.mark.parametrize("kind", ["even", "packed"])
def test_anything_else_is_numpys(source, kind):
    with lazyjit.options(backend="numpy"):
        compare(source, partial(records, kind=kind), steps=False)


def test_a_replay_sees_fields_that_were_renamed_in_place():
    traced, p = lazyjit.trace(function_of("p['x'] + 0", "p")), np.array([(1.0, 2.0)], "f8,f8")
    for names, value in [(("x", "y"), 1), (("x", "y"), 1), (("y", "x"), 2)]:
        p.dtype.names = names
        assert traced(p).tolist() == [value]


def test_flat_is_a_view_for_subscripts():
    compare("y = a * 2; y.flat[::6] += 1; a.flat[3] = 0; y, a.flat[1:9], a.flat[-1]", records)
    source = "y = a * 2; y.flat[:4] = [1, 2]; z = a.T.flat[::3]; y.flat = 5; y, z, list(y.flat)"
    compare(source, records, steps=False)


def test_a_broadcast_axis_of_swapped_numbers_has_no_say_in_a_results_order():
    swapped = np.arange(12.0).reshape(3, 4).astype(np.dtype("f8").newbyteorder())
    wide = np.broadcast_to(swapped, (2, 3, 4))
    got, want = lazyjit.trace(lambda x: x - 1.0)(wide), wide - 1.0
    np.testing.assert_array_equal(got, want, strict=True)
    assert got.strides == want.strides


def swapped_numbers(rng):
    arrays = {
        "a": rng.normal(size=(3, 3)) + 4 * np.eye(3),
        "v": rng.normal(size=3),
        "k": rng.integers(0, 5, 9),
    }
    return {name: x.astype(x.dtype.newbyteorder()) for name, x in arrays.items()}


OPERANDS = {
    "a, a": "allclose array_equal cross dot inner isclose kron linalg.solve tensordot",
    "v, v": "convolve correlate outer polyval vdot",
    "k": "bincount",
    "k, k": "isin",
    "np.arange(4), v": "searchsorted",
    "v, [0, 1], [2, 3]": "interp",
    "a > 0, a, v": "where",
}


@pytest.mark.parametrize("name", READERS)
def test_a_function_that_only_reads_swapped_numbers_needs_no_new_trace(name):
    operands = next((x for x, names in OPERANDS.items() if name in names.split()), "a")
    counted = compare(f"np.{name}({operands})", swapped_numbers, exact=False, steps=False)
    # Their lengths depend on the data, which leaves a small call to NumPy in any byte order.
    assert counted["EagerCall" if name in ("argwhere", "bincount") else "Replay"] == 1


def test_a_function_that_returns_its_swapped_operand_returns_no_copy():
    a = swapped_numbers(np.random.default_rng(0))["a"]
    assert lazyjit.trace(lambda x: np.diff(x, 0))(a) is a

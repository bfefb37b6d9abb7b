"""What NumPy says of a call's arguments reaches the user's line, on every call."""

import warnings

import numpy as np
import pytest

import lazyjit
from lazyjit.frontend.refusals import call_muted


def heard(function, *args):
    """The warnings of each of four calls, which reach the traced and the replayed paths."""
    calls = []
    for _ in range(4):
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(np.arange(1.0, 49.0).reshape(6, 8), *args)
        calls.append([(w.category, str(w.message), w.filename, w.lineno) for w in caught])
    return calls


def assign_complex(x):
    x[0] = x[1] * 1j


def write_to_a_stretched_row(x):
    rows, _ = np.broadcast_arrays(x[0], x)
    rows[2, 1] = 0


def write_to_an_open_grid(x):
    np.meshgrid(x[0], x[1], copy=False)[0][0] += 1


WARNING = [
    assign_complex,
    write_to_a_stretched_row,
    write_to_an_open_grid,
    lambda x: np.broadcast_arrays(x[0], x)[0].flags.writeable,
    lambda x: (x * 1j).astype(float),
    lambda x: np.array(x * 1j, "f4"),
    lambda x: x[0, :2] + np.array([np.complex64(1j), 1], float),
    lambda x: x[0, :2] + np.array([x[0, 0] * 1j, 1], float),
    lambda x: float((x * 1j).sum()),
    lambda x: np.histogram(x > 2),
]
if np.lib.NumpyVersion(np.__version__) >= "2.4.0":
    WARNING += [
        lambda x: np.isclose(x, x + 1, atol=np.nan),
        lambda x: np.allclose(x, x + 1, rtol=np.inf),
        lambda x: np.isclose(x, x + 1, atol=x.max() * np.nan),
        lambda x: np.maximum(x, 1, x),
        lambda x: np.fft.fftn(x, s=(4, 4)),
    ]
if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
    WARNING += [lambda x: np.fix(x + 1)]
else:
    WARNING += [lambda x: np.cross(x[:, :2], x[:, 2:4])]


@pytest.mark.parametrize("function", WARNING)
def test_a_warning_about_arguments_names_the_users_line_on_every_call(function):
    want = heard(function)
    assert all(want)
    assert heard(lazyjit.trace(function, backend="numpy")) == want


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_replay_does_not_write_to_a_stretched_array_in_silence(backend):
    @lazyjit.trace(backend=backend)
    def bump(row):
        row += 1

    for _ in range(3):
        bump(np.zeros(9000))
    row = np.broadcast_arrays(np.zeros(9000), np.zeros((2, 1)))[0][0]
    with pytest.warns(DeprecationWarning, match="broadcast_arrays"):
        bump(row)
    assert row.sum() == 9000


def test_a_filter_on_the_users_module_applies():
    function = lazyjit.trace(assign_complex, backend="numpy")
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", module=__name__)
        with pytest.raises(np.exceptions.ComplexWarning):
            function(np.ones((2, 2)))


@pytest.mark.parametrize("action", ["error", "ignore", "default"])
def test_a_muted_call_tells_of_a_warning_and_gives_none(action):
    with warnings.catch_warnings(record=True, action=action) as caught:
        for _ in range(2):
            assert call_muted(np.log, 0.0) == (-np.inf, True)
            assert call_muted(np.log, 1.0) == (0, False)
    assert not caught

"""What NumPy says of a call's arguments reaches the user's line, on every call."""

import warnings

import numpy as np
import pytest

import lazyjit
from lazyjit.frontend.muting import call_muted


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


WARNING = [
    assign_complex,
    lambda x: (x * 1j).astype(float),
    lambda x: np.array(x * 1j, "f4"),
    lambda x: float((x * 1j).sum()),
    lambda x: np.histogram(x > 2),
]


@pytest.mark.parametrize("function", WARNING)
def test_a_warning_about_arguments_names_the_users_line_on_every_call(function):
    want = heard(function)
    assert all(want)
    assert heard(lazyjit.trace(function, backend="numpy")) == want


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

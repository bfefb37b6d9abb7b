"""A graph that writes an argument runs again to look closer only if that changes nothing."""

import warnings

import numpy as np
import pytest

import lazyjit
from lazyjit import events
from lazyjit.ir.versions import can_run_again
from lazyjit.runtime.records import Executed
from tests.routines.programs import function_of


@pytest.mark.parametrize(
    ("source", "runs_again"),
    [
        ("np.divide(1, x, out=out); out.sum()", True),
        ("out[1:] = 1 / x[1:]; out[:1] = 2; None", True),
        ("out[::2] = 1 / x[::2]; out * 2", True),
        ("out += 1 / x; None", False),
        ("out[1:] = out[:-1] / x[1:]; None", False),
        ("before = out * 1; out[...] = 1 / x; before", False),
        ("out[:9] = 1 / x[:9]; between = out * 1; out[9:] = 3; between", False),
        ("np.add.at(out, np.arange(40) // 2, 1 / x); None", False),
        ("swapped = 1 / x; x[...] = out; out[...] = swapped; None", False),
    ],
)
def test_a_write_gives_numpys_values_and_warnings(source, runs_again):
    plain, outcomes, heard = function_of(source, ["x", "out"]), [], []
    for function in (plain, lazyjit.trace(plain, strict=True)):
        x, out = np.arange(-2.0, 38), np.full(40, 5.0)
        recording = warnings.catch_warnings(record=True, action="always")
        with recording as caught, events.listening(heard.append):
            result = function(x, out)
        outcomes.append((result, x, out, [str(warning.message) for warning in caught]))
    np.testing.assert_equal(*outcomes)
    assert outcomes[0][-1] == ["divide by zero encountered in divide"]
    graphs = [event.graph for event in heard if isinstance(event, Executed)]
    assert all(map(can_run_again, graphs)) == runs_again

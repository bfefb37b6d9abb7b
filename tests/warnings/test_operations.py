"""Every entry of the table warns as NumPy's function does."""

import pytest

import lazyjit
from lazyjit.frontend.building import library_calls
from tests.frontend.routing.test_table import separately
from tests.frontend.snippets import COMPILED, FUSED_WHEN_LARGE, PARTLY_FUSED
from tests.warnings.hearing import TROUBLES, messages, operands

# NumPy takes these sums by other steps, which may meet an infinity that ours do not.
SUMMED_ANOTHER_WAY = (
    "np.histogram(a, [0, 1, 5], weights=b)",
    "np.linalg.multi_dot([v, a.T, s, b])",
)


def assert_same_messages(source, dtype):
    for expression in separately(source):
        for trouble in TROUBLES if dtype[0] == "f" else ["zeros"]:
            want, got = messages(expression, operands(dtype, trouble))
            assert got <= want if expression in SUMMED_ANOTHER_WAY else got == want, trouble


@pytest.mark.parametrize("source", COMPILED + PARTLY_FUSED)
def test_an_operation_gives_numpys_messages(source):
    with lazyjit.options(backend="numpy"):
        for dtype in ("f8", "f4", "i8"):
            assert_same_messages(source, dtype)


@pytest.mark.parametrize("source", FUSED_WHEN_LARGE)
def test_so_does_the_form_that_it_takes_for_large_operands(source, monkeypatch):
    monkeypatch.setattr(library_calls, "FEWEST_FUSED", 1)
    with lazyjit.options(backend="numpy"):
        assert_same_messages(source, "f8")

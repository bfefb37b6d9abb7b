"""A few random programs. `scripts/fuzz_gradients` runs many."""

import pytest

from tests.gradients.programs import first_failure


@pytest.mark.parametrize("seed", range(20))
def test_a_random_program_has_its_gradient(seed):
    assert first_failure(seed, "numpy" if seed else "cpu") is None

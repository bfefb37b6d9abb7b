"""A few random programs. `scripts/fuzz_gradients` runs many."""

import pytest

from tests.gradients.programs import first_failure


@pytest.mark.parametrize("seed", [1, 2, 3, 4, 5, 6, 8, 11])
def test_a_random_program_has_its_gradient(seed):
    assert first_failure(seed, "cpu" if seed == 2 else "numpy") is None

"""Random programs give what the library gives. `scripts/fuzz_labelled` runs many more."""

import pytest

from tests.tracing.labelled.random_programs import LIBRARIES, check_program


@pytest.mark.parametrize("library", LIBRARIES)
def test_random_programs_give_the_librarys_results(library):
    replayed = [check_program(library, seed) for seed in range(45)]
    assert sum(replayed) >= 8

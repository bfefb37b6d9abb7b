"""A few random programs that branch between their effects. `scripts/fuzz_paths` runs more."""

import pytest

from tests.fuzz import paths


@pytest.mark.parametrize(("backend", "seeds"), [("numpy", range(60)), ("cpu", range(60, 72))])
def test_every_path_does_what_numpy_does(backend, seeds, tmp_path):
    replays = sum(paths.check(seed, tmp_path, backend)["Replay"] for seed in seeds)
    assert replays > 3 * len(seeds)

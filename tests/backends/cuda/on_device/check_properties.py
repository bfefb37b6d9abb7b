"""The frontend's property tests, with fewer examples, for each compiles or is simulated."""

import pytest
from hypothesis import settings

settings.register_profile("device", settings(), max_examples=max(8, settings().max_examples // 4))
settings.load_profile("device")

from tests.frontend.operations.test_properties import *  # noqa: E402, F403


@pytest.fixture(scope="module")
def backend():
    return "cuda"

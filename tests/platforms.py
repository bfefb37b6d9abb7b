"""Marks for the tests that only some platforms can run."""

import os

import pytest


def needs_posix(feature):
    return pytest.mark.skipif(os.name != "posix", reason=f"needs POSIX: {feature}")

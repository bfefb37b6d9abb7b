"""Marks for the tests that only some platforms can run."""

import os
import platform

import pytest


def needs_posix(feature):
    return pytest.mark.skipif(os.name != "posix", reason=f"needs POSIX: {feature}")


def needs_glibc(feature):
    return pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason=f"needs glibc: {feature}")

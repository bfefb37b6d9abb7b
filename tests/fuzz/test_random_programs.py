import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import lazyjit
from tests.fuzz import forms
from tests.fuzz.check import first_difference, minimised, operation_count, report
from tests.fuzz.preconditions import CONDITIONS, UnsoundError
from tests.fuzz.program import generate


def assert_same_as_numpy(program):
    if difference := first_difference(program):
        pytest.fail(report(program, difference))


# Shrinking a seed would only find another program; `report` shrinks this one.
@settings(max_examples=60, phases=[Phase.generate])
@given(st.integers(0, 2**32).map(generate))
def test_a_random_program_gives_numpys_bits(program):
    assert_same_as_numpy(program)


@pytest.mark.parametrize("form", forms.ALL)
def test_every_form_can_be_drawn_and_agrees(form):
    name = re.match(r"np\.(\w+)\(|", form)[1]
    if name and not hasattr(np, name):
        pytest.skip("this NumPy lacks it")
    programs = (generate(seed, form) for seed in range(100))
    drawn = list(islice((program for program in programs if program.statements), 2))
    assert drawn
    with lazyjit.options(backend="numpy"):
        for program in drawn:
            assert_same_as_numpy(program)


def test_programs_are_large_and_reach_kernels_and_replay():
    programs = [generate(seed) for seed in range(20)]
    launched = replayed = 0
    for program in programs:
        with lazyjit.metrics.scope() as counted:
            assert_same_as_numpy(program)
        launched += counted["KernelLaunch"] > 0
        replayed += counted["Replay"] > 0
    assert np.mean([operation_count(program) for program in programs]) >= 10
    assert launched >= 17
    assert replayed >= 4


def test_a_stale_result_is_caught_and_the_program_shrunk():
    def remembering(fn):
        results = []

        def wrapper(*args):
            results.append(fn(*args))
            return results[0]

        return wrapper

    program = replace(generate(0), trials=())  # a trial would catch it within one call
    difference = first_difference(program, remembering)
    assert difference.startswith("call 1")
    small, _ = minimised(program, difference, remembering)
    assert len(small.calls) == 2
    assert len(small.statements) < len(program.statements)


@pytest.mark.parametrize(
    "unsound",
    [
        "summable(np.array([0.1, 0.2]))",
        "summable(np.full(600, 1, np.float16))",
        "multipliable(np.full(6, 3.0j))",
        "contractible(np.full(9, 999, np.float32), np.full(9, 999, np.int16))",
        "castable(np.array([np.nan]), np.int64)",
        "castable(np.array([-1.0]), np.uint8)",
        "summable(np.array([2**60, 1]), 1.0)",
        "not_nan(np.array([np.nan]))",
        "steady(np.array([2.5]))",
        "steady(np.float32(2), np.float32([1e9, -1e9]))",
    ],
)
def test_what_the_contract_leaves_open_is_kept_out(unsound):
    with pytest.raises(UnsoundError):
        eval(unsound, CONDITIONS | {"np": np})

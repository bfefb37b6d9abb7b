"""The checks that the other backends pass. Numba is slow to compile, so some are a sample."""

import pytest

import lazyjit
from bench.agreement import differences
from bench.workloads import everyday
from tests.backends.cuda.on_device import check_programs
from tests.backends.cuda.on_device.check_primitives import *  # noqa: F403
from tests.frontend.pending import test_writes
from tests.frontend.pending.test_writes import LINES, OF_ALIASES, OF_PARTS, define  # noqa: F401
from tests.fuzz.program import generate
from tests.fuzz.test_random_programs import assert_same_as_numpy
from tests.warnings import test_programs
from tests.warnings.programs import PROGRAMS


@pytest.mark.parametrize("workload", everyday.WORKLOADS, ids=lambda workload: workload.name)
def test_a_workload_matches_numpy(workload):
    ours, theirs = workload.arguments(0.02), workload.arguments(0.02)
    got, want = lazyjit.trace(workload.fn)(*ours), workload.fn(*theirs)
    assert list(differences((got, ours), (want, theirs))) == []
    assert lazyjit.metrics.counter_value("KernelLaunch") > 0


@pytest.mark.parametrize("seed", range(15))
def test_a_random_graph_matches_the_reference(seed):
    check_programs.test_a_random_graph_matches_the_reference(seed)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program_gives_numpys_bits(seed):
    assert_same_as_numpy(generate(seed))


@pytest.mark.parametrize("function", PROGRAMS[::2], ids=lambda function: function.__name__)
def test_a_program_warns_as_it_does_in_numpy_and_trouble_changes_no_bit(function):
    test_programs.test_a_program_warns_as_it_does_in_numpy(function, "numba")
    test_programs.test_trouble_in_one_call_changes_no_bit_of_the_next(function)


@pytest.mark.parametrize("line", LINES[::3])
def test_only_the_written_pages_of_a_dense_array_are_stored(define, line):  # noqa: F811
    test_writes.test_only_the_written_pages_of_a_dense_array_are_stored(define, line, "numba")


@pytest.mark.parametrize("line", [*OF_PARTS[::2], *OF_ALIASES[::2]])
def test_only_the_written_parts_of_complex_numbers_are_stored(define, line):  # noqa: F811
    a, b, m, i = test_writes.arguments((6, 21), "c16")
    test_writes.check(define(line), [a, a[::-1] if line in OF_ALIASES else b, m, i], "numba")

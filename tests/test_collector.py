"""Pausing the cycle collector leaves it as the program had it."""

import gc
import sys
import weakref

import pytest

from lazyjit import collector


class Cycle:
    def __init__(self):
        self.own = self


def test_it_runs_again_only_after_the_last_pause():
    with collector.paused():
        with pytest.raises(KeyError), collector.paused():
            raise KeyError
        assert not gc.isenabled()
    assert gc.isenabled()


def test_it_stays_off_if_the_program_has_turned_it_off():
    gc.disable()
    try:
        with collector.paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()


def made_during_a_pause(monkeypatch, *, imports):
    with collector.paused():
        if imports:
            monkeypatch.setitem(sys.modules, "a_new_module", sys)
        cycles = [Cycle() for _ in range(6000)]
        last = weakref.ref(cycles[-1])
        del cycles
    gc.collect(1)
    return last


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="its generations are others")
@pytest.mark.parametrize("imports", [False, True])
def test_only_what_is_made_beside_an_import_waits_for_a_full_collection(monkeypatch, imports):
    last = made_during_a_pause(monkeypatch, imports=imports)
    assert (last() is not None) == imports
    gc.collect()
    assert last() is None


def test_what_the_program_has_frozen_stays_frozen(monkeypatch):
    gc.freeze()
    try:
        made_during_a_pause(monkeypatch, imports=True)
        assert gc.get_freeze_count() > 10_000
    finally:
        gc.unfreeze()

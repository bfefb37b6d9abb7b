"""What a traced call keeps of its graphs does not grow with its turns."""

import gc

import numpy as np

import lazyjit
from lazyjit import metrics
from lazyjit.replay import builder
from lazyjit.runtime.cache import Cached


def test_a_call_lets_go_of_the_plans_that_the_cache_has_dropped():
    def plans():
        return sum(type(thing) is Cached for thing in gc.get_referrers(Cached))

    @lazyjit.trace(backend="numpy", cache_size=5, strict=True)
    def shrink(x):
        while x.size > 1 and x.max() < 2:
            x = np.sin(x[1:])
        return plans()

    before = plans()
    assert shrink(np.ones(400)) - before < 100


def test_a_loop_that_is_too_long_to_record_is_traced_each_time(monkeypatch):
    monkeypatch.setattr(builder, "MOST_NODES", 500)

    @lazyjit.trace(backend="numpy", strict=True)
    def count(x, turns):
        for _ in range(turns):
            x = x + 1
        return x

    for turns, replays in [(100, 1), (900, 0)]:
        with metrics.scope() as counted:
            assert [count(np.zeros(1), turns)[0] for _ in range(2)] == [turns] * 2
        assert counted["Replay"] == replays

"""The index of storages by address agrees with comparing them all."""

import numpy as np

from lazyjit.frontend.arrays.address_index import AddressIndex
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.concrete.addresses import span


def test_it_finds_just_the_live_storages_that_overlap():
    rng, memory = np.random.default_rng(0), np.zeros(3000)
    index, live = AddressIndex(), []

    def piece():
        start = rng.integers(0, 3000)
        return memory[start : start + int(3000 ** rng.random()) - 1]

    for _ in range(400):
        live.append(Storage(None, None, None))
        live[-1].base = piece()
        index.add(live[-1])
        if len(live) > 30:
            del live[rng.integers(0, 30)]
        asked = piece()
        want = {x for x in live if np.shares_memory(x.base, asked)}
        assert set(index.meeting(span(asked))) == want
        del want
    assert sum(map(len, index._lists.values())) < 150

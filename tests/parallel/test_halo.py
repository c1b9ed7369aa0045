import numpy as np
import pytest

from mpicpab.parallel.halo import Halo


@pytest.mark.mpi
def test_ghosts_come_from_their_owners_and_are_added_back(ranks):
    whole, mine = np.arange(22.0).reshape(11, 2), ranks.slice(11)
    wanted = np.array([row for row in (0, 3, 4, 10) if not mine.start <= row < mine.stop], dtype=int)
    halo = Halo(ranks, ranks.counts(11), wanted)
    ghosts, local = np.empty((len(wanted), 2)), np.zeros(whole[mine].shape)
    halo.exchange(whole[mine][halo.edge], ghosts)
    np.testing.assert_array_equal(ghosts, whole[wanted])
    halo.add_back(ghosts, local)
    expected = whole * np.isin(np.arange(11), (0, 3, 4, 10))[:, None] * (ranks.size - 1)
    np.testing.assert_array_equal(local, expected[mine])

import numpy as np
import pytest

from mpicpab.errors import InputError
from mpicpab.parallel import ranks as module

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("total", [0, 1, 7])
def test_slices_gather_back_to_the_whole(ranks, total):
    whole = np.arange(total * 6.0).reshape(total, 3, 2)
    mine = whole[ranks.slice(total)]
    assert len(mine) == ranks.counts(total)[ranks.rank]
    np.testing.assert_array_equal(ranks.allgather(mine), whole)
    np.testing.assert_array_equal(ranks.gather(mine), whole if ranks.is_root else whole[:0])


@pytest.mark.parametrize("piece", [4, module.PIECE])
def test_reductions_hold_when_they_go_in_pieces(ranks, monkeypatch, piece):
    monkeypatch.setattr(module, "PIECE", piece)
    values = np.arange(14.0).reshape(7, 2)
    mine = values * (ranks.rank + 1)
    total = values * sum(range(ranks.size + 1))
    np.testing.assert_array_equal(ranks.sum(mine), total)
    np.testing.assert_array_equal(ranks.max(mine), values * ranks.size)
    np.testing.assert_array_equal(ranks.broadcast(mine, root=1), values * 2)
    np.testing.assert_array_equal(ranks.reduce_scatter(mine), total[ranks.slice(7)])


def test_alltoallv_delivers_in_rank_order_and_is_counted(ranks):
    counts = np.arange(ranks.size)
    received = ranks.alltoallv(
        np.full((counts.sum(), 2), ranks.rank), counts, np.full(ranks.size, ranks.rank)
    )
    np.testing.assert_array_equal(received[:, 0], np.repeat(counts, ranks.rank))
    assert ranks.traffic.bytes == 16 * (counts.sum() - ranks.rank)


def test_an_error_on_one_rank_is_raised_on_all(ranks):
    def work():
        with ranks.together():
            if ranks.rank == 1:
                raise InputError("only here")

    with pytest.raises(InputError, match="only here"):
        work()


def test_a_message_past_two_to_the_31_bytes_has_a_small_count():
    _, count, kind = module._rows(np.empty((2**20, 2**9)), 2**20)  # never touched, so it takes no memory
    assert (count, kind.Get_size()) == (2**20, 2**12)

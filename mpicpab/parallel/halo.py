"""The few rows of a distributed vector that a rank needs from others, exchanged point to point."""

import numpy as np

from mpicpab.arrays import Array
from mpicpab.parallel.ranks import Ranks, _rows

_TAG = 20181  # keeps clear of the small tags that a caller's own messages are likely to have


class Halo:
    """`ghosts` are the sorted global rows that this rank needs; rank i owns the next `counts[i]` rows."""

    def __init__(self, ranks: Ranks, counts: Array, ghosts: Array) -> None:
        self.ranks = ranks
        self.size = len(ghosts)
        starts = np.concatenate([[0], np.cumsum(counts)])
        one_each = np.ones(ranks.size, dtype=int)
        wanted = np.diff(np.searchsorted(ghosts, starts))
        offered = ranks.alltoallv(wanted, one_each, one_each)
        #: The local rows that other ranks need, by rank. A row that several need is repeated.
        self.edge = ranks.alltoallv(ghosts.astype(np.int64), wanted, offered) - starts[ranks.rank]
        self._ghost_parts, self._edge_parts = _parts(wanted), _parts(offered)

    def exchange(self, edge: Array, ghosts: Array) -> None:
        """Send `edge`, which holds the rows `self.edge`, and receive the ghost rows in `ghosts`."""
        self._swap(edge, self._edge_parts, ghosts, self._ghost_parts)

    def add_back(self, ghosts: Array, local: Array) -> None:
        """The transpose of `exchange`: add each ghost row to its owner's row of `local`."""
        edge = np.empty((len(self.edge), *local.shape[1:]))
        self._swap(ghosts, self._ghost_parts, edge, self._edge_parts)
        for part in self._edge_parts.values():
            local[self.edge[part]] += edge[part]

    def _swap(self, send: Array, to: dict[int, slice], receive: Array, sources: dict[int, slice]) -> None:
        if self.ranks.size == 1:
            return
        comm = self.ranks.comm
        send = np.ascontiguousarray(send)
        with self.ranks.sending([send[part].nbytes for part in to.values()]):
            requests = [comm.Irecv(_message(receive[part]), peer, _TAG) for peer, part in sources.items()]
            requests += [comm.Isend(_message(send[part]), peer, _TAG) for peer, part in to.items()]
            for request in requests:
                request.Wait()


def _parts(counts: Array) -> dict[int, slice]:
    """The stretch of a buffer that belongs to each peer that has one."""
    ends = np.cumsum(counts)
    return {int(peer): slice(ends[peer] - counts[peer], ends[peer]) for peer in np.flatnonzero(counts)}


def _message(rows: Array) -> list[object]:
    return _rows(rows, len(rows))

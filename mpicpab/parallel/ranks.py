"""Who owns which rows, and the collectives that move them.

Arrays are split along their first axis. Messages are counted in whole rows and reductions go in pieces,
so no count that MPI sees comes near 2^31.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mpicpab.arrays import Array

T = TypeVar("T")
PIECE = 1 << 26  # elements in one reduction or broadcast


@dataclass
class Traffic:
    """What one rank has sent. Messages and bytes are those of a direct exchange between the ranks."""

    collectives: int = 0
    messages: int = 0
    bytes: int = 0
    seconds: float = 0.0
    waiting: float | None = None  # set it to 0 to time waiting apart, at the cost of a barrier each time


class Ranks:
    """The ranks of an mpi4py communicator; with None, this process alone, and MPI is not started."""

    def __init__(self, comm: Any = None) -> None:
        self.comm = comm
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self.is_root = self.rank == 0
        self.traffic = Traffic()

    def counts(self, total: int) -> Array:
        """How many of `total` rows each rank owns. Some own none when ranks outnumber rows."""
        return _counts(total, self.size)

    def slice(self, total: int) -> slice:
        """This rank's rows, out of `total`."""
        each, extra = divmod(total, self.size)
        start = self.rank * each + min(self.rank, extra)
        return slice(start, start + each + (self.rank < extra))

    def teams(self, size: int) -> "Ranks":
        """This rank's team, of `size` ranks that are evenly spaced among all. `size` divides their number."""
        if size == self.size:
            return self
        team = Ranks(_team(self.comm, self.size // size) if size > 1 else None)
        team.traffic = self.traffic
        return team

    def share_out(self, team: "Ranks", rows: Array, function: Callable[[Array], ArrayLike]) -> Array:
        """`function` of each row that all hold, computed by one team each. It keeps a row's shape."""
        teams, results = self.size // team.size, np.zeros(rows.shape)
        with self.together() if team.size == 1 else nullcontext():  # a team's work holds collectives
            for i in range(self.rank % teams, len(rows), teams):
                results[i] = function(rows[i])
        return self.sum(results if team.is_root else np.zeros(rows.shape))

    def sum(self, values: ArrayLike) -> Array:
        return self._allreduce(values, "SUM")

    def max(self, values: ArrayLike) -> Array:
        return self._allreduce(values, "MAX")

    def broadcast(self, values: ArrayLike, root: int = 0) -> Array:
        """The root's array. The others pass one of the same shape and type."""
        array = np.array(values, order="C")
        for piece in self._pieces(array):
            with self.sending(piece.nbytes * (self.rank == root)):
                self.comm.Bcast(piece, root=root)
        return array

    def allgather(self, local: Array, counts: Array | None = None) -> Array:
        """Every rank's rows, in rank order. Known `counts` save a round."""
        if self.size == 1:
            return local
        each = (self.counts_of(local) if counts is None else counts).tolist()
        whole = np.empty((sum(each), *local.shape[1:]), local.dtype)
        with self.sending(local.nbytes):
            self.comm.Allgatherv(_rows(local, len(local)), _rows(whole, each))
        return whole

    def gather(self, local: Array) -> Array:
        """Every rank's rows on the root, and no rows on the others."""
        if self.size == 1:
            return local
        counts = self.counts_of(local).tolist()
        whole = np.empty((sum(counts) * self.is_root, *local.shape[1:]), local.dtype)
        with self.sending([local.nbytes * (not self.is_root)]):
            self.comm.Gatherv(_rows(local, len(local)), _rows(whole, counts) if self.is_root else None)
        return whole

    def reduce_scatter(self, values: Array, counts: Array | None = None) -> Array:
        """This rank's rows of the sum over the ranks: its slice, unless `counts` gives each rank's."""
        counts = self.counts(len(values)) if counts is None else counts
        if self.size == 1 or values.size > PIECE:
            return self.sum(values)[counts[: self.rank].sum() :][: counts[self.rank]]
        mine = np.empty((counts[self.rank], *values.shape[1:]), values.dtype)
        with self.sending(values.nbytes // self.size):
            sizes = counts * math.prod(values.shape[1:])
            self.comm.Reduce_scatter(np.ascontiguousarray(values), mine, sizes.tolist())
        return mine

    def alltoallv(self, send: Array, send_counts: Array, receive_counts: Array) -> Array:
        """Push consecutive rows of `send` to each rank in turn; returns what came, in rank order."""
        if self.size == 1:
            return send
        going, coming, size = send_counts.tolist(), receive_counts.tolist(), _row_bytes(send)
        received = np.empty((sum(coming), *send.shape[1:]), send.dtype)
        with self.sending([count * size for peer, count in enumerate(going) if peer != self.rank]):
            self.comm.Alltoallv(_rows(send, going), _rows(received, coming))
        return received

    def rest(self) -> None:
        """Wait for every rank, asleep: MPI's own wait would spin on a core that another rank could use."""
        everyone = self.size > 1 and self.comm.Ibarrier()
        while everyone and not everyone.Test():
            time.sleep(0.01)

    def objects(self, value: T) -> list[T]:
        """Every rank's value. It is pickled, so this is for set-up and never for a loop."""
        return [value] if self.size == 1 else self.comm.allgather(value)

    def on_root(self, function: Callable[[], T]) -> T:
        """Call `function` on the root alone; every rank gets its result or its error. For set-up only."""
        with self.together():
            value: Any = function() if self.is_root else None
        return value if self.size == 1 else self.comm.bcast(value)

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error that any rank meets in the block is raised on all. The block holds no collective."""
        failure = None
        try:
            yield
        except Exception as error:
            failure = error
        if self.max(int(failure is not None)):
            first = next(error for error in self.objects(failure) if error is not None)
            raise first if failure is None else failure

    @contextmanager
    def sending(self, sizes: int | list[int]) -> Iterator[None]:
        """Time and count a collective that sends `sizes` bytes: one size for every peer, or one each."""
        traffic = self.traffic
        if traffic.waiting is not None:
            start = time.perf_counter()
            self.comm.Barrier()
            traffic.waiting += time.perf_counter() - start
        start = time.perf_counter()
        yield
        traffic.seconds += time.perf_counter() - start
        traffic.collectives += 1
        if isinstance(sizes, list):
            traffic.messages += len(sizes) - sizes.count(0)
            traffic.bytes += sum(sizes)
        elif sizes:
            traffic.messages += self.size - 1
            traffic.bytes += sizes * (self.size - 1)

    def counts_of(self, local: Array) -> Array:
        return self.allgather(np.array([len(local)]), np.ones(self.size, dtype=int))

    def _pieces(self, array: Array) -> list[Array]:
        flat = array.reshape(-1)
        return [flat[start : start + PIECE] for start in range(0, flat.size, PIECE) if self.size > 1]

    def _allreduce(self, values: ArrayLike, operation: str) -> Array:
        array = np.array(values, order="C")
        for piece in self._pieces(array):
            with self.sending(piece.nbytes):
                self.comm.Allreduce(_mpi().IN_PLACE, piece, getattr(_mpi(), operation))
        return array


@lru_cache(64)
def _counts(total: int, size: int) -> Array:
    return total // size + (np.arange(size) < total % size)


@cache
def _mpi() -> Any:
    from mpi4py import MPI

    return MPI


@cache
def _teams_key() -> int:
    return _mpi().Comm.Create_keyval()


def _team(comm: Any, count: int) -> Any:
    """One of `count` parts of `comm`, kept on it: MPI has only a few thousand communicators to give."""
    if (known := comm.Get_attr(_teams_key())) is None:
        comm.Set_attr(_teams_key(), known := {})
    if count not in known:
        known[count] = comm.Split(comm.Get_rank() % count)
    return known[count]


@cache
def _row_type(size: int) -> Any:
    return _mpi().BYTE.Create_contiguous(size).Commit()


def _row_bytes(array: Array) -> int:
    return array.itemsize * math.prod(array.shape[1:])


def _rows(array: Array, counts: int | list[int]) -> list[Any]:
    """A message of whole rows. Counts are lists, which for a few ranks are far quicker than arrays."""
    if size := _row_bytes(array):
        return [np.ascontiguousarray(array), counts, _row_type(size)]
    return [array, np.zeros_like(counts).tolist(), _row_type(1)]

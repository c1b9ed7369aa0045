"""Many ranks in one process: play the real code once on threads, then replay each rank alone.

In a replay every collective returns what it did in the play, so a rank does exactly its share of the
work, with a core and its caches to itself.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from mpicpab.arrays import Array
from mpicpab.parallel.ranks import Ranks

T = TypeVar("T")


class Tape:
    """What one rank's collectives returned, and the CPU time that it used between them."""

    def __init__(self) -> None:
        self.answers: list[Any] = []
        self.position: int | None = None  # None while recording
        self.rows: list[tuple[float, int, int]] = []
        self.ranks = Ranks()
        self.clock = 0.0

    def mark(self) -> None:
        """End a stretch of work."""
        now, traffic = time.thread_time(), self.ranks.traffic
        self.rows.append((now - self.clock, traffic.messages, traffic.bytes))
        self.clock = time.thread_time()

    def replay(self, work: Callable[[], object]) -> Array:
        """A row for each stretch: its CPU seconds, then the messages and bytes sent at its end."""
        self.position, self.rows, self.clock = 0, [], time.thread_time()
        work()
        self.mark()
        rows = np.array(self.rows)
        return np.column_stack([rows[:-1, 0], np.diff(rows[:, 1:], axis=0)])


class _Meeting:
    def __init__(self, size: int) -> None:
        self.barrier, self.offers = threading.Barrier(size, timeout=600), [None] * size


class Communicator:
    """The part of mpi4py's communicator that the particle filter uses."""

    def __init__(self, meeting: _Meeting, rank: int, tape: Tape) -> None:
        self.meeting, self.rank, self.tape, self.attributes = meeting, rank, tape, {}
        self.Get_attr, self.Set_attr = self.attributes.get, self.attributes.__setitem__

    def Get_rank(self) -> int:
        return self.rank

    def Get_size(self) -> int:
        return len(self.meeting.offers)

    def Split(self, colour: int) -> "Communicator":
        members = self._meet(colour, lambda colours: [i for i, c in enumerate(colours) if c == colour])
        meeting = self._meet(_Meeting(len(members)), lambda meetings: meetings[members[0]])
        return Communicator(meeting, members.index(self.rank), self.tape)

    def allgather(self, value: Any) -> list[Any]:
        return self._meet(value, list)

    def Allgatherv(self, send: list[Any], receive: list[Any]) -> None:
        receive[0][...] = self._meet(send[0], np.concatenate)

    def Alltoallv(self, send: list[Any], receive: list[Any]) -> None:
        def mine(offers: list[Any]) -> Array:
            return np.concatenate([self._part(rows, counts) for rows, counts, _ in offers])

        receive[0][...] = self._meet(send, mine)

    def Allreduce(self, _: Any, values: Array, operation: Any) -> None:
        values[...] = self._meet(values, lambda each: (np.sum if operation == MPI.SUM else np.max)(each, 0))

    def Reduce_scatter(self, values: Array, mine: Array, counts: list[int]) -> None:
        mine.ravel()[...] = self._meet(values.ravel(), lambda each: self._part(np.sum(each, 0), counts))

    def _part(self, rows: Array, counts: list[int]) -> Array:
        return rows[sum(counts[: self.rank]) :][: counts[self.rank]]

    def _meet(self, offer: Any, combine: Callable[[list[Any]], Any]) -> Any:
        tape, meeting = self.tape, self.meeting
        if tape.position is not None:
            tape.mark()
            tape.position += 1
            return tape.answers[tape.position - 1]
        meeting.offers[self.rank] = offer
        meeting.barrier.wait()
        tape.answers.append(combine(meeting.offers))
        meeting.barrier.wait()
        return tape.answers[-1]


def play(size: int, function: Callable[[Ranks, Tape], T]) -> list[T]:
    """Call `function` on `size` ranks, each a thread."""
    meeting = _Meeting(size)

    def on_rank(rank: int) -> T:
        tape = Tape()
        tape.ranks = Ranks(Communicator(meeting, rank, tape))
        try:
            return function(tape.ranks, tape)
        except BaseException:
            meeting.barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(on_rank, range(size)))

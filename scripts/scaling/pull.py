"""Resampling as the paper did it, for comparison: each rank fetches every ancestor from its owner."""

import numpy as np
from mpi4py import MPI

from mpicpab.arrays import Array
from mpicpab.parallel.ranks import Ranks


def ancestors(weights: Array, uniform: float) -> Array:
    """Systematic resampling, as in the textbook."""
    return np.searchsorted(np.cumsum(weights), (np.arange(len(weights)) + uniform) / len(weights), "right")


def owners(counts: Array) -> Array:
    return np.repeat(np.arange(len(counts)), counts)


class Puller:
    """One-sided reads, which is generous: the paper's owners had to stop and answer each request."""

    def __init__(self, ranks: Ranks, particles: Array, total: int) -> None:
        self.ranks, self.particles, self.mine = ranks, particles, ranks.slice(total)
        counts, self.owners = ranks.counts(total), owners(ranks.counts(total))
        self.places = np.arange(total) - (np.cumsum(counts) - counts)[self.owners]
        self.window = MPI.Win.Allocate(particles.nbytes, particles[0].nbytes, comm=ranks.comm)
        self.window.Lock_all()
        np.frombuffer(self.window.tomemory())[: particles.size] = particles.ravel()
        self.window.Sync()
        ranks.comm.Barrier()

    def resample(self, weights: Array, uniform: float) -> Array:
        wanted = ancestors(weights, uniform)[self.mine]
        sources, places = self.owners[wanted], self.places[wanted]
        local = sources == self.ranks.rank
        new = self.particles.take(places * local, axis=0)
        for slot in np.flatnonzero(~local).tolist():
            self.window.Get(new[slot], int(sources[slot]), int(places[slot]))
            self.window.Flush(int(sources[slot]))
        self.ranks.comm.Barrier()  # no rank may move its particles until all have fetched
        return new

    def close(self) -> None:
        self.window.Unlock_all()
        self.window.Free()


def traffic(counts: Array, weights: Array, uniform: float, row_bytes: int) -> Array:
    """Each rank's messages and bytes, (ranks, 2): a request of 8 bytes and a reply for each fetch."""
    takers = owners(counts)
    givers = takers[ancestors(weights, uniform)]
    requests, replies = (
        np.bincount(side[givers != takers], minlength=len(counts)) for side in (takers, givers)
    )
    return np.column_stack([requests + replies, 8 * requests + row_bytes * replies])

"""Weighting and resampling particles that are spread over the ranks.

One Allgather shares the log-weights. Every rank then derives the same ancestors, so one Alltoallv can
push each survivor, once, to each rank that needs it. No rank pulls and none is a hub.
Every rank repeats this work, so it is compiled: a run of NumPy calls costs more than 8 ranks can hide.
"""

import math

import numpy as np

from mpicpab.arrays import Array
from mpicpab.jit import kernel
from mpicpab.parallel.ranks import Ranks

_NEGLIGIBLE = -100.0  # a log-weight this far below the top counts as no weight


@kernel(fastmath={"reassoc", "nsz"})
def normalise(log_weights: Array) -> tuple[Array, float]:
    """Weights that sum to one, and the log of their mean before."""
    top, total, weights = -math.inf, 0.0, np.zeros(len(log_weights))
    for value in log_weights:
        top = value if value > top else top
    for i in range(len(weights)):
        if not log_weights[i] - top < _NEGLIGIBLE:
            weights[i] = math.exp(log_weights[i] - top)
            total += weights[i]
    for i in range(len(weights)):
        weights[i] /= total
    return weights, top + math.log(total / len(weights))


@kernel(fastmath={"reassoc", "nsz"})
def effective_size(weights: Array) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] ** 2
    return 1 / total


def resample(ranks: Ranks, particles: Array, weights: Array, uniform: float) -> Array:
    """Systematic resampling. `particles` are this rank's rows; `weights` are everyone's."""
    send, send_counts, receive_counts, copies = _plan(
        weights, uniform, ranks.counts(len(weights)), ranks.rank
    )
    return ranks.alltoallv(particles.take(send, axis=0), send_counts, receive_counts).take(copies, axis=0)


@kernel(fastmath=False)
def _plan(weights: Array, uniform: float, counts: Array, rank: int) -> tuple[Array, Array, Array, Array]:
    """The local rows to send, how many go to and come from each rank, and the received row of each slot.

    The weights are cut to 32 bits and summed as integers: ranks on different CPUs may round an
    exponential differently, and would hang if that changed an ancestor.
    """
    total = len(weights)
    ticks = np.empty(total, np.int64)
    running = 0
    for i in range(total):
        running += int(weights[i] * 2.0**32) if weights[i] > 0 else 0
        ticks[i] = running
    if not 2**31 < running < 2**33:  # the search below would run off the end
        raise ValueError("the weights do not sum to one")
    spacing = running / total

    send = np.empty(counts[rank] + len(counts), np.int64)
    send_counts, receive_counts = np.zeros(len(counts), np.int64), np.zeros(len(counts), np.int64)
    copies = np.empty(counts[rank], np.int64)
    slot = ancestor = owner = owner_start = sent = received = 0
    for receiver in range(len(counts)):
        previous = -1
        for local in range(counts[receiver]):
            tick = min(int((slot + uniform) * spacing), running - 1)
            slot += 1
            while ticks[ancestor] <= tick:
                ancestor += 1
            while ancestor >= owner_start + counts[owner]:
                owner_start += counts[owner]
                owner += 1
            if ancestor != previous and owner == rank:
                send[sent] = ancestor - owner_start
                sent += 1
                send_counts[receiver] += 1
            if receiver == rank:
                received += ancestor != previous
                receive_counts[owner] += ancestor != previous
                copies[local] = received - 1
            previous = ancestor
    return send[:sent], send_counts, receive_counts, copies

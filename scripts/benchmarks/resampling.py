"""Resampling, and the particle filter on many ranks.

There are 1,000 particles of 58 numbers. Ours are pushed by one Alltoallv; the baseline pulls each from its
owner. Both first share the weights by one Allgather, which the times include and the counts leave out.
Counts are those of the busiest rank. "Nearly even" weights keep half the effective sample size.
An iteration is the second, or on 256 pairs the mean of the 2nd to the 26th. [Scaling](scaling.md) gives
the model's method and the network that it assumes.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mpicpab.arrays import Array
from mpicpab.parallel.particles import normalise, resample
from mpicpab.parallel.ranks import Ranks
from scripts.benchmarks.harness import Row, duration, worker
from scripts.scaling.workloads import PARTICLES, WORKLOADS, timed

DIM, UNIFORM = 58, 0.5
LOG_WEIGHTS = {
    "even weights": np.zeros(PARTICLES),
    "nearly even weights": np.log(np.random.default_rng(0).exponential(size=PARTICLES)),
    "all the weight on one": np.where(np.arange(PARTICLES) == 0, 0.0, -1e3),
}
# The pairs; the speed-up to measure on 2 ranks; a number of ranks, and the speed-up to model there.
GOALS = {"pf": ("256", 1.8, 8, 7), "pf-dense": ("512^2", 1.9, 96, 90)}


def counted(size: int, name: str) -> Row:
    from scripts.scaling import pull
    from scripts.scaling.rehearsal import play

    weights = normalise(LOG_WEIGHTS[name])[0]

    def push(ranks: Ranks, _: object) -> tuple[int, int]:
        resample(ranks, np.zeros((PARTICLES, DIM))[ranks.slice(PARTICLES)], weights, UNIFORM)
        return ranks.traffic.messages, ranks.traffic.bytes

    counts = play(size, lambda ranks, _: ranks.counts(PARTICLES))[0]
    ours, theirs = (
        np.max(play(size, push), axis=0),
        pull.traffic(counts, weights, UNIFORM, 8 * DIM).max(axis=0),
    )
    shown = "messages {:,}, bytes {:,}".format
    figure = f"pull sends {theirs[1] / ours[1]:.1f}x the bytes" if ours[1] else ""
    return Row(f"counted on {size} ranks, {name}", shown(*ours), f"pull: {shown(*theirs)}", figure)


def scaling(name: str, one: float, two: float) -> Iterator[Row]:
    from scripts.scaling.model import estimate, speedup

    (pairs, on_two, many, on_many), workload = GOALS[name], WORKLOADS[name]
    yield Row(
        f"an iteration of `pf` on {pairs} pairs, 2 ranks",
        duration(two),
        f"1 rank {duration(one)}",
        f"{one / two:.2f}x",
        goal=f"{on_two}x",
        met=one / two >= on_two,
    )
    estimates = estimate(name, (1, 2, many))
    modelled = estimates[2].seconds
    yield Row(
        "the same, modelled",
        duration(modelled),
        f"measured {duration(two)}",
        f"{speedup(estimates, 2):.2f}x, modelled",
        f"{modelled / two - 1:+.1%}",
    )
    yield Row(
        f"the same on {many} ranks, modelled",
        duration(estimates[many].seconds),
        f"the paper {workload.paper_speedups[many]}x",
        f"{speedup(estimates, many):.1f}x, modelled",
        goal=f"{on_many}x",
        met=speedup(estimates, many) >= on_many,
    )


def rows() -> Iterator[Row]:
    resampling, filters = worker(__name__, ranks=2)
    for name, (ours, theirs, error) in resampling.items():
        work, beside = f"resampling on 2 ranks, {name}", f"pull {duration(theirs)}"
        yield Row(work, duration(ours), beside, f"{theirs / ours:.1f}x", f"{error:g}")
    yield from (counted(size, name) for name in LOG_WEIGHTS for size in (2, 8, 24, 96))
    for name, times in filters.items():
        yield from scaling(name, *times)


def time_filter(ranks: Ranks, name: str) -> list[float]:
    """An iteration on the root alone and on all the ranks, in turn."""
    from scripts.scaling.model import ROUNDS, STEPS, iterations

    alone, together = iterations(name, Ranks()), iterations(name, ranks)
    least = np.full(2, np.inf)
    for _ in range(max(ROUNDS[name], 12)):
        start = time.perf_counter()
        if ranks.is_root:
            alone()
        seconds = time.perf_counter() - start
        ranks.rest()
        least = np.minimum(least, [seconds, timed(ranks, together)])
    return (least / STEPS[name]).tolist()


def time_resampling(ranks: Ranks) -> dict[str, list[float]]:
    from scripts.scaling.pull import Puller

    results = {}
    mine, counts = ranks.slice(PARTICLES), ranks.counts(PARTICLES)
    particles = np.random.default_rng(1).normal(size=(PARTICLES, DIM))[mine]
    puller = Puller(ranks, particles, PARTICLES)
    ways = partial(resample, ranks, particles), puller.resample

    def once(way: Callable[[Array, float], Array], log_weights: Array) -> Array:
        return way(normalise(ranks.allgather(log_weights[mine], counts))[0], UNIFORM)

    for name, log_weights in LOG_WEIGHTS.items():
        push, pull = (partial(once, way, log_weights) for way in ways)
        least = np.min([[timed(ranks, push), timed(ranks, pull)] for _ in range(500)], axis=0)
        results[name] = [*least, float(ranks.max(abs(push() - pull()).max()))]
    puller.close()
    return results


if __name__ == "__main__":
    from mpi4py.MPI import COMM_WORLD

    world = Ranks(COMM_WORLD)
    if hasattr(os, "sched_setaffinity"):  # a rank that has slept may wake on the other's core
        cpus = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cpus[world.rank % len(cpus)]])
    measured = time_resampling(world), {name: time_filter(world, name) for name in GOALS}
    if world.is_root:
        print(json.dumps(measured))

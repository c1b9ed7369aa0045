"""Resampling, and the particle filter on many ranks.

There are 1,000 particles of 58 numbers. Ours are pushed by one Alltoallv; the baseline pulls each from its
owner. Both first share the weights by one Allgather, which the times include and the counts leave out.
Counts are those of the busiest rank. "Nearly even" weights keep half the effective sample size.
[Scaling](scaling.md) gives the model's method and the network that it assumes.
"""

import json
import time
from collections.abc import Iterator

import numpy as np

from mpicpab.parallel.particles import normalise, resample
from mpicpab.parallel.ranks import Ranks
from scripts.benchmarks.harness import Row, duration, worker
from scripts.scaling.workloads import PARTICLES, WORKLOADS

DIM, UNIFORM = 58, 0.5
LOG_WEIGHTS = {
    "even weights": np.zeros(PARTICLES),
    "nearly even weights": np.log(np.random.default_rng(0).exponential(size=PARTICLES)),
    "all the weight on one": np.where(np.arange(PARTICLES) == 0, 0.0, -1e3),
}
GOALS = {"pf": (1.8, 8, 7), "pf-dense": (1.9, 96, 90)}  # measured on 2 ranks; and modelled on so many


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
    shown = "{:,} messages, {:,} B".format
    figure = f"1/{theirs[1] / ours[1]:.1f} of the bytes" if ours[1] else ""
    return Row(f"counted on {size} ranks, {name}", shown(*ours), f"pull {shown(*theirs)}", figure)


def scaling(name: str) -> Iterator[Row]:
    from scripts.scaling.model import estimate, speedup

    (on_two, many, on_many), workload = GOALS[name], WORKLOADS[name]
    one, two = (worker("scripts.scaling.workloads", name, ranks=ranks)["seconds"] for ranks in (1, 2))
    yield Row(
        f"{workload.title}, 2 ranks",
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
    for name, (ours, theirs, error) in worker(__name__, ranks=2).items():
        work, beside = f"resampling on 2 ranks, {name}", f"pull {duration(theirs)}"
        yield Row(work, duration(ours), beside, f"{theirs / ours:.1f}x", f"{error:g}")
    yield from (counted(size, name) for name in LOG_WEIGHTS for size in (2, 8, 24, 96))
    for name in GOALS:
        yield from scaling(name)


def on_these_ranks() -> None:
    from mpi4py.MPI import COMM_WORLD

    from scripts.scaling.pull import Puller

    ranks, results = Ranks(COMM_WORLD), {}
    mine, counts = ranks.slice(PARTICLES), ranks.counts(PARTICLES)
    particles = np.random.default_rng(1).normal(size=(PARTICLES, DIM))[mine]
    puller = Puller(ranks, particles, PARTICLES)
    ways = (lambda weights, uniform: resample(ranks, particles, weights, uniform), puller.resample)
    for name, log_weights in LOG_WEIGHTS.items():
        least, new = [np.inf, np.inf], [particles, particles]
        for i in [0, 1] * 200:
            ranks.sum(0)
            start = time.perf_counter()
            new[i] = ways[i](normalise(ranks.allgather(log_weights[mine], counts))[0], UNIFORM)
            least[i] = min(least[i], float(ranks.max(time.perf_counter() - start)))
        results[name] = [*least, float(ranks.max(abs(new[0] - new[1]).max()))]
    puller.close()
    if ranks.is_root:
        print(json.dumps(results))


if __name__ == "__main__":
    on_these_ranks()

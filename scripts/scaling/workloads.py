"""Time one workload on the ranks that this is launched on, and print the figures as one line of JSON."""

import argparse
import json
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from mpicpab.cpab.prior import Prior
from mpicpab.cpab.space import Space
from mpicpab.inference.driver import Driver
from mpicpab.inference.options import FitOptions
from mpicpab.inference.paper import SIDE, paper_problem
from mpicpab.inference.pf import Filter
from mpicpab.inference.pipeline import infer
from mpicpab.inference.selection import Selection
from mpicpab.linalg.options import SolveOptions
from mpicpab.linalg.solver import solve_on
from mpicpab.parallel.job import Job, run_job
from mpicpab.parallel.ranks import Ranks

PARTICLES = 1000
Work = Callable[[], object]


def transform(ranks: Ranks, scale: int) -> Work:
    """As in the paper, the moved points end on one process."""
    space = Space((4, 4), ((0, SIDE), (0, SIDE)), "paper")
    theta, rows = Prior(space).sample(1)[0], np.r_[ranks.slice(scale * SIDE)] / scale
    points = np.column_stack([np.tile(np.arange(SIDE), len(rows)), np.repeat(rows, SIDE)])
    return lambda: ranks.gather(space.transform(theta, points))


def paper_filter(ranks: Ranks, dense: bool, particles: int = PARTICLES) -> Filter:
    problem = paper_problem(FitOptions(method="pf", particles=particles), ranks, dense)
    selection = Selection(problem.pairs, problem.options)
    return Filter(selection.model(selection.given()), problem.options, ranks)


def pf(ranks: Ranks, scale: int) -> Work:
    stage = paper_filter(ranks, False, scale * PARTICLES)
    return lambda: stage.outcome(Driver(ranks).run(stage))


def pf_dense(ranks: Ranks, scale: int) -> Work:
    stage = paper_filter(ranks, True, scale * PARTICLES)
    return lambda: stage.step(stage.start())


def smc(ranks: Ranks, scale: int) -> Work:
    problem = paper_problem(FitOptions(particles=scale * PARTICLES), ranks, dense=True)
    return lambda: infer(problem, Driver(ranks), everywhere=False)


def solver(ranks: Ranks, scale: int, side: int = 100) -> Work:
    """Each rank builds its own rows of the seven-point Laplacian on a box that grows along z."""
    size = scale * side**3
    rows = np.r_[ranks.slice(size)][:, None]
    strides, lengths = side ** np.arange(3), np.array([side, side, scale * side])
    place = rows // strides % lengths
    inside = np.hstack([place[:, ::-1] > 0, rows >= 0, place < lengths - 1])
    columns = rows + np.r_[-strides[::-1], 0, strides]
    values = np.where(columns == rows, 6.0, -1.0)
    starts = np.r_[0, np.cumsum(inside.sum(axis=1))]
    matrix = sparse.csr_array((values[inside], columns[inside], starts), shape=(len(rows), size))
    options = SolveOptions(rtol=0, maxiter=100, draws=0)
    return lambda: solve_on(ranks, matrix, np.ones(len(rows)), None, options, local=True)


@dataclass(frozen=True)
class Workload:
    title: str
    prepare: Callable[[Ranks, int], Work]  # its second argument multiplies the work, for weak scaling
    paper_seconds: float | None = None  # on one process: Julia, on the hardware of 2015
    paper_speedups: dict[int, float] = field(default_factory=dict)


WORKLOADS = {
    "transform": Workload("one 512x512 transformation", transform, 0.78, {1: 1, 2: 1.59, 4: 2.05, 8: 2.11}),
    "pf": Workload("pf, 256 pairs, 200 iterations", pf, 199, {1: 1, 2: 1.90, 4: 3.06, 8: 3.67}),
    "pf-dense": Workload(
        "pf, 512x512 pairs, one iteration",
        pf_dense,
        2240,
        {1: 1, 8: 7.26, 24: 22.7, 48: 40.9, 72: 55.3, 96: 74.4},
    ),
    "smc": Workload("smc, 512x512 pairs", smc),
    "solver": Workload("100 CG iterations, 100^3 Laplacian", solver),
}


def measure(ranks: Ranks, work: Work, seconds: float) -> dict[str, Any]:
    """The least time of the runs that fit in `seconds`, then the shares from one more run."""
    least, spent = np.inf, 0.0
    for _ in range(2):  # the first run may compile
        least = min(least, timed(ranks, work))
    while spent + least < seconds:
        lap = timed(ranks, work)
        least, spent = min(least, lap), spent + lap

    # A barrier before each collective tells waiting for the others from moving the data.
    ranks.sum(0)
    traffic, start = ranks.traffic, time.perf_counter()
    traffic.seconds = traffic.waiting = 0.0
    work()
    busy = time.perf_counter() - start
    communication, waiting, traffic.waiting = traffic.seconds, traffic.waiting, None
    compute, communication = ranks.sum([busy - communication - waiting, communication]) / ranks.size
    whole = float(ranks.max(busy))
    shares = {"compute": compute / whole, "communication": communication / whole}
    return {"seconds": least} | shares | {"waiting": max(1 - sum(shares.values()), 0.0)}


def timed(ranks: Ranks, work: Work) -> float:
    ranks.sum(0)
    start = time.perf_counter()
    work()
    return float(ranks.max(time.perf_counter() - start))


def cores(ranks: Ranks) -> int:
    """How many cores the ranks may use between them. On Linux, two threads of a core count once."""
    mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    siblings = (Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in mine)
    names = {(socket.gethostname(), path.read_text() if path.exists() else str(path)) for path in siblings}
    return len(set().union(*ranks.objects(names)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--weak", action="store_true", help="multiply the work by the number of ranks")
    parser.add_argument("--seconds", type=float, default=2.0, help="time for runs beyond the first two")
    arguments = parser.parse_args()

    def report(job: Job) -> None:
        ranks = job.ranks
        work = WORKLOADS[arguments.workload].prepare(ranks, ranks.size if arguments.weak else 1)
        record = {"workload": arguments.workload, "ranks": ranks.size, "cores": cores(ranks)}
        job.say(json.dumps(record | measure(ranks, work, arguments.seconds)))

    with threadpool_limits(1):
        raise SystemExit(run_job(report, "workloads", True, []))


if __name__ == "__main__":
    main()

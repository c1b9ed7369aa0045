"""Model the time of the particle filter on more cores than this machine has.

Each rank's CPU time between collectives is measured, and its traffic counted, by replaying it alone.
A stretch then lasts as long as its slowest rank, and a collective as long as `Network` says.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from mpicpab.arrays import Array
from mpicpab.parallel.ranks import Ranks
from scripts.scaling.rehearsal import Tape, play
from scripts.scaling.workloads import WORKLOADS, paper_filter

STEPS = {"pf": 200, "pf-dense": 1}
_ROUNDS = {"pf": 8, "pf-dense": 2}
_SECOND_CHANCES = 12  # for ranks that lag, which may only have met a busy spell on this machine


@dataclass(frozen=True)
class Network:
    """Assumed: nodes of 24 ranks that share one 100 Gbit/s link, and no faster a path within a node."""

    call: float = 3e-6  # seconds in mpi4py and MPI for each collective
    hop: float = 2e-6  # for each of its log2(ranks) rounds
    message: float = 0.3e-6  # for each message of the busiest rank
    link: float = 12.5e9  # bytes a second
    ranks_a_node: int = 24

    def seconds(self, size: int, messages: Array, sent: Array) -> float:
        """Of a run of collectives, from what each rank sent in each, (ranks, collectives)."""
        busiest = (messages * self.message + sent * min(size, self.ranks_a_node) / self.link).max(axis=0)
        return float(np.sum((busiest > 0) * (self.call + math.ceil(math.log2(size)) * self.hop) + busiest))


@dataclass(frozen=True)
class Estimate:
    work: float  # CPU seconds, summed over the ranks
    compute: float  # seconds, going by the slowest rank of each stretch
    network: float

    @property
    def seconds(self) -> float:
        return self.compute + self.network


def estimate(workload: str, sizes: Sequence[int]) -> dict[int, Estimate]:
    """The modelled time on each number of ranks. A stretch's CPU time is the least of its replays."""

    def prepare(ranks: Ranks, tape: Tape) -> Callable[[], Array]:
        stage = paper_filter(ranks, dense=workload == "pf-dense")

        def work() -> None:
            swarm = stage.start()
            for _ in range(STEPS[workload]):
                swarm = stage.step(swarm)
                tape.mark()

        tape.answers.clear()
        if ranks.size > 1:
            work()
        return lambda: tape.replay(work)

    with threadpool_limits(1):
        replays = {size: play(size, prepare) for size in sizes}
        tables = {size: np.array([replay() for replay in replays[size]]) for size in sizes}
        for turn in range(1, _ROUNDS[workload] + _SECOND_CHANCES):
            for size, table in tables.items():
                totals = table[..., 0].sum(axis=1)
                for rank in np.flatnonzero((totals > 1.02 * totals.min()) | (turn < _ROUNDS[workload])):
                    table[rank] = np.minimum(table[rank], replays[size][rank]())
    estimates = {}
    for size, table in tables.items():
        cpu, messages, sent = table.transpose(2, 0, 1)
        estimates[size] = Estimate(cpu.sum(), cpu.max(axis=0).sum(), Network().seconds(size, messages, sent))
    return estimates


def speedup(estimates: dict[int, Estimate], size: int) -> float:
    """Over one rank, which is never taken to need more CPU time than the many do between them."""
    return min(estimates[1].work, estimates[size].work) / estimates[size].seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=STEPS)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 8, 24, 96], metavar="N")
    arguments = parser.parse_args()
    estimates = estimate(arguments.workload, sorted({1, *arguments.ranks}))
    print(f"{WORKLOADS[arguments.workload].title}: modelled, with {Network()}")
    for size, time in estimates.items():
        print(
            f"{size:3} ranks: {time.seconds:.4f} s, {speedup(estimates, size):.1f}x; "
            f"{time.network / time.seconds:.1%} network, "
            f"{(time.compute - time.work / size) / time.seconds:.1%} waiting"
        )


if __name__ == "__main__":
    main()

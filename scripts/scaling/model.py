"""Model the time of the particle filter on more cores than this machine has.

Each rank's CPU time between collectives is measured, and its traffic counted, by replaying it alone.
A stretch then lasts as long as its slowest rank, and a collective as long as `Network` says.
"""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from mpicpab.arrays import Array
from mpicpab.parallel.ranks import Ranks
from scripts.benchmarks.harness import duration
from scripts.scaling.rehearsal import Tape, play
from scripts.scaling.workloads import Work, paper_filter

Replay = Callable[[], Array]
STEPS = {"pf": 25, "pf-dense": 1}  # iterations in a run: few, so that some runs meet no busy spell
ROUNDS = {"pf": 50, "pf-dense": 3}
_PATIENCE = 15.0  # CPU seconds of further replays for the ranks that lag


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
        by_node = np.add.reduceat(sent, np.arange(0, size, self.ranks_a_node))
        busiest = messages.max(axis=0) * self.message + by_node.max(axis=0) / self.link
        return float(np.sum((busiest > 0) * (self.call + math.ceil(math.log2(size)) * self.hop) + busiest))


@dataclass(frozen=True)
class Estimate:
    work: float  # CPU seconds, summed over the ranks
    compute: float  # seconds, going by the slowest rank of each stretch
    network: float

    @property
    def seconds(self) -> float:
        return self.compute + self.network


def iterations(workload: str, ranks: Ranks, after_each: Callable[[], None] = lambda: None) -> Work:
    """The iterations that follow the first, which alone scores draws of the prior."""
    stage = paper_filter(ranks, dense=workload == "pf-dense")
    first = stage.step(stage.start())

    def work() -> None:
        swarm = first
        for _ in range(STEPS[workload]):
            swarm = stage.step(swarm)
            after_each()

    return work


def estimate(workload: str, sizes: Sequence[int]) -> dict[int, Estimate]:
    """The modelled time of an iteration on each number of ranks."""

    def prepare(ranks: Ranks, tape: Tape) -> Replay:
        work = iterations(workload, ranks, tape.mark)
        tape.answers.clear()
        if ranks.size > 1:
            work()
        return partial(tape.replay, work)

    with threadpool_limits(1):
        replays = {size: play(size, prepare) for size in sizes}
        rounds = [[[replay() for replay in replays[size]] for size in sizes] for _ in range(ROUNDS[workload])]
        tables = {size: np.min(each, axis=0) for size, *each in zip(sizes, *rounds, strict=True)}
        _retry_laggards(tables[max(sizes)], replays[max(sizes)])
    estimates = {}
    for size, table in tables.items():
        cpu, messages, sent = table.transpose(2, 0, 1)
        times = np.array([cpu.sum(), cpu.max(axis=0).sum(), Network().seconds(size, messages, sent)])
        estimates[size] = Estimate(*(times / STEPS[workload]).tolist())
    return estimates


def _retry_laggards(table: Array, replays: list[Replay]) -> None:
    """Of many ranks some meet a busy spell in every round. One that truly has more work stays behind."""
    deadline = time.thread_time() + _PATIENCE
    while time.thread_time() < deadline:
        totals = table[..., 0].sum(axis=1)
        if not len(laggards := np.flatnonzero(totals > 1.01 * np.median(totals))):
            return
        for rank in laggards:
            table[rank] = np.minimum(table[rank], replays[rank]())


def speedup(estimates: dict[int, Estimate], size: int) -> float:
    """Over one rank, which is never taken to need more CPU time than the many do between them."""
    return min(estimates[1].work, estimates[size].work) / estimates[size].seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=STEPS)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 8, 24, 96], metavar="N")
    arguments = parser.parse_args()
    estimates = estimate(arguments.workload, sorted({1, *arguments.ranks}))
    print(f"an iteration of {arguments.workload}, modelled, with {Network()}")
    for size, cost in estimates.items():
        print(
            f"{size:3} ranks: {duration(cost.seconds)}, {speedup(estimates, size):.1f}x; "
            f"{cost.network / cost.seconds:.1%} network, "
            f"{(cost.compute - cost.work / size) / cost.seconds:.1%} waiting"
        )


if __name__ == "__main__":
    main()

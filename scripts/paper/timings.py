"""The paper's three timing tables, with ours beside them."""

import os

from scripts.benchmark import hardware
from scripts.benchmarks.harness import duration, worker
from scripts.scaling.workloads import WORKLOADS

NAMES = ("transform", "pf", "pf-dense")


def tables(cores: int, quick: bool) -> str:
    setting = f"{hardware()}\nThe load average was {os.getloadavg()[0]:.1f} when the timings began."
    parts = [
        table(name, measure(name, cores, 0 if quick else 5) if name == NAMES[0] or not quick else {}, cores)
        for name in NAMES
    ]
    return "\n\n".join([*parts, setting])


def rank_counts(name: str) -> list[int]:
    """The paper's, and two ranks, which any laptop can measure."""
    return sorted({2, *WORKLOADS[name].paper_speedups})


def measure(name: str, cores: int, seconds: float) -> dict[int, float]:
    """The time on each number of ranks that has a core for every rank."""
    records = (
        worker("scripts.scaling.workloads", name, "--seconds", seconds, ranks=ranks)
        for ranks in rank_counts(name)
        if ranks <= cores
    )
    return {record["ranks"]: record["seconds"] for record in records if record["ranks"] <= record["cores"]}


def table(name: str, seconds: dict[int, float], cores: int) -> str:
    workload = WORKLOADS[name]
    lines = [
        f"### Time of {workload.title}\n",
        "| Ranks | The paper | Its speed-up | mpicpab | Its speed-up | The paper's time over ours |",
        "|---|---|---|---|---|---|",
    ]
    for ranks in rank_counts(name):
        speedup = workload.paper_speedups.get(ranks)
        published = speedup and workload.paper_seconds / speedup
        theirs = f"{published:,.{0 if published > 10 else 2}f} s | {speedup:.3g}x" if speedup else " | "
        if ranks in seconds:
            ratio = f"{published / seconds[ranks]:,.0f}x" if speedup else ""
            ours = f"{duration(seconds[ranks])} | {seconds[1] / seconds[ranks]:.3g}x | {ratio}"
        else:
            ours = ("more ranks than cores" if seconds or ranks > cores else "not run") + " | | "
        lines.append(f"| {ranks} | {theirs} | {ours} |")
    return "\n".join(lines)

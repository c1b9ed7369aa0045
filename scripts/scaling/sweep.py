"""Time the workloads on more and more ranks, and write a table and a plot beside the paper's curves."""

import argparse
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from mpicpab.io.spreadsheet import write_table
from mpicpab.options import whole
from scripts.benchmarks.harness import ROOT, duration
from scripts.scaling.workloads import WORKLOADS

Point = dict[str, Any]
SHARES = ("compute", "communication", "waiting")
COLUMNS = ("workload", "ranks", "cores", "seconds", "speedup", "efficiency", "paper", *SHARES, "note")
_CROWDED = "more ranks than cores"
_PAPERS_RANKS = (1, 2, 4, 8, 24, 48, 72, 96)
_RANKS_A_NODE = 24


def time_point(launcher: str, workload: str, ranks: int, weak: bool, seconds: float) -> Point:
    flags = [workload, "--seconds", str(seconds)] + ["--weak"] * weak
    command = [*shlex.split(launcher), "-n", str(ranks), sys.executable, "-m", "scripts.scaling.workloads"]
    done = subprocess.run([*command, *flags], cwd=ROOT, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"{workload} on {ranks} ranks failed with status {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


def judged(point: Point, alone: float, weak: bool) -> Point:
    """The point with its speed-up over one rank's time, unless its ranks had to share cores."""
    ranks, paper = point["ranks"], WORKLOADS[point["workload"]].paper_speedups
    if ranks > point["cores"]:
        return {name: value for name, value in point.items() if name not in SHARES} | {"note": _CROWDED}
    speedup = alone / point["seconds"] * (ranks if weak else 1)
    beside = {"paper": paper[ranks]} if ranks in paper and not weak else {}
    return point | {"speedup": speedup, "efficiency": speedup / ranks} | beside


def line(point: Point) -> str:
    shown = point | {"seconds": duration(point["seconds"])}
    shown |= {name: f"{point[name]:.2f}x" for name in ("speedup", "paper") if name in point}
    shown |= {name: f"{point[name]:.0%}" for name in ("efficiency", *SHARES) if name in point}
    return "  ".join(f"{shown.get(name, ''):>{max(len(name), 9)}}" for name in COLUMNS).rstrip()


def plot(points: list[Point], weak: bool) -> Figure:
    names = list(dict.fromkeys(point["workload"] for point in points))
    figure = Figure(figsize=(max(3.4 * len(names), 5), 4), layout="constrained")
    figure.suptitle(f"{'Weak' if weak else 'Strong'} scaling")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        mine = [point for point in points if point["workload"] == name]
        ours = {point["ranks"]: point["speedup"] for point in mine if "speedup" in point}
        paper = {} if weak else WORKLOADS[name].paper_speedups
        ticks = sorted({*ours, *paper})
        axes.loglog(ticks, ticks, ":", color="grey", label="ideal")
        if paper:
            axes.plot(list(paper), list(paper.values()), "s--", color="C1", label="the paper (2015 hardware)")
        axes.plot(list(ours), list(ours.values()), "o-", color="C0", label="mpicpab, measured")
        crowded = ", ".join(str(point["ranks"]) for point in mine if "note" in point)
        axes.set_xlabel("ranks" + f"\nleft out, with {_CROWDED}: {crowded}" * bool(crowded))
        axes.set_ylabel("work a second, over one rank's" if weak else "speed-up")
        axes.set_title(WORKLOADS[name].title, fontsize="medium")
        axes.minorticks_off()
        axes.set_xticks(ticks, list(map(str, ticks)), fontsize="x-small")
        axes.set_yticks(ticks, list(map(str, ticks)), fontsize="small")
        axes.legend(fontsize="small", frameon=False, loc="upper left")
    return figure


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--ranks", nargs="+", type=whole(1, 10**5), help="default: the paper's, that fit")
    parser.add_argument("--weak", action="store_true", help="multiply the work by the number of ranks")
    parser.add_argument("--seconds", type=float, default=2.0, help="time for repeats at each point")
    parser.add_argument("--launcher", default=os.environ.get("MPICPAB_LAUNCHER", "mpirun"))
    parser.add_argument("--slurm", action="store_true", help="submit the sweep as a job, and return")
    parser.add_argument("--out", type=Path, help="a folder (default: results/scaling, or scaling-JOB)")
    return parser.parse_args()


def submit(most: int) -> None:
    nodes = -(-most // _RANKS_A_NODE)
    command = [
        ROOT / "jobs" / "submit",
        f"--nodes={nodes}",
        f"--ntasks-per-node={-(-most // nodes)}",
        "sweep",
    ]
    sys.exit(subprocess.call(command + [word for word in sys.argv[1:] if word != "--slurm"]))


def main() -> None:
    arguments = parse()
    weak = arguments.weak
    if arguments.slurm:
        submit(max(arguments.ranks or _PAPERS_RANKS))
    job, most = os.environ.get("SLURM_JOB_ID"), int(os.environ.get("SLURM_NTASKS") or os.cpu_count() or 1)
    sizes = sorted({1, *(arguments.ranks or [*(size for size in _PAPERS_RANKS if size < most), most])})
    folder = arguments.out or Path("results", f"scaling-{job}" if job else "scaling")
    folder.mkdir(parents=True, exist_ok=True)
    table, picture = (folder / f"{'weak' if weak else 'strong'}.{ending}" for ending in ("csv", "png"))

    print("  ".join(f"{name:>9}" for name in COLUMNS), flush=True)
    points: list[Point] = []
    for workload in arguments.workloads:
        for size in sizes:
            point = time_point(arguments.launcher, workload, size, weak, arguments.seconds)
            if size == 1:
                alone = point["seconds"]
            points.append(judged(point, alone, weak))
            print(line(points[-1]), flush=True)
            # After every point, so that a time limit loses only the last.
            write_table(table, COLUMNS, ([each.get(name, "") for name in COLUMNS] for each in points))
        plot(points, weak).savefig(picture, dpi=130)
    print(f"wrote {table} and {picture}")


if __name__ == "__main__":
    main()

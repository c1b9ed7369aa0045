"""Kill `infer` at random moments, resume it on other ranks, and compare with a run that was left alone.

Every other SIGKILL is aimed at a write. Exits with 1 if a file is ever corrupt or an answer differs.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

from mpicpab.arrays import Array
from mpicpab.io.checkpoint import checkpoint_of
from scripts.benchmarks.harness import ROOT, launch

TOLERANCE = 1e-6  # other numbers of ranks add in another order
FITS = (
    "--method pf --particles 300 --iterations 150",
    "--method smc --start prior --cells 2x2 --sigma 8 --particles 300",
    "--method metropolis --iterations 6000",
    "--method gd --iterations 100",
    "--method smc --cross-validate --particles 300",
)


def contents(path: Path) -> dict[str, Array]:
    """Every array in an HDF5 file."""
    with h5py.File(path, locking=False) as file:
        file.visit((names := []).append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def difference(one: Path, other: Path) -> float:
    """The largest difference between two results' arrays, each over its own largest value."""
    ours, theirs = contents(one), contents(other)
    if {name: a.shape for name, a in ours.items()} != {name: a.shape for name, a in theirs.items()}:
        return np.inf
    pairs = (np.nan_to_num(np.array([ours[name], theirs[name]], float), nan=-1) for name in ours)
    return float(np.max([np.max(abs(a - b), initial=0) / np.max(abs(a), initial=1e-300) for a, b in pairs]))


def family(pid: int) -> list[int]:
    """A process's descendants, and then itself. Launchers give each rank a process group of its own."""
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True)
    parents, found = dict(map(int, line.split()) for line in table.stdout.splitlines()), [pid]
    for parent in found:
        found += [child for child in parents if parents[child] == parent]
    return found[::-1]


def attempt(arguments: list[str], out: Path, ranks: int, delay: float | None) -> bool:
    """Once the run has saved, kill it `delay` seconds later, or in a write. False if it ended first."""
    checkpoint, launcher = checkpoint_of(out), ["mpirun", "-n", str(ranks)] * (ranks > 1)

    def stamp() -> int:
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0

    def wait_until(condition: Callable[[], object]) -> None:
        while process.poll() is None:
            with suppress(FileNotFoundError):
                if condition():
                    return
            time.sleep(1e-4)

    before, old = stamp(), set(out.parent.glob(".partial-*"))
    process = subprocess.Popen([*launcher, sys.executable, *arguments], cwd=ROOT, stdout=subprocess.DEVNULL)
    wait_until(lambda: stamp() != before)
    victims = family(process.pid)
    if delay is None:
        wait_until(lambda: set(out.parent.glob(".partial-*")) - old)
    time.sleep(delay or 0)
    if process.poll():
        sys.exit(f"infer failed with status {process.returncode}")
    for pid in victims if process.returncode is None else ():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return process.wait() != 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, fits, kills, in_writes, worst = random.Random(arguments.seed), itertools.cycle(FITS), 0, 0, 0.0
    while kills < arguments.kills:
        with tempfile.TemporaryDirectory() as folder:
            fit, whole, out = next(fits), Path(folder, "whole.h5"), Path(folder, "killed.h5")
            common = ["-m", "mpicpab.infer", "--quiet", *fit.split()]
            launch(*common, "--out", whole)
            resumed = [*common, "--out", str(out), "--resume", "--checkpoint-every", "0.001"]
            for _ in range(min(6, arguments.kills - kills)):
                old = set(out.parent.glob(".partial-*"))
                if not attempt(resumed, out, rng.randint(1, 3), rng.uniform(0, 0.1) if kills % 2 else None):
                    break
                kills, in_writes = kills + 1, in_writes + bool(set(out.parent.glob(".partial-*")) - old)
                for path in filter(Path.exists, (out, checkpoint_of(out))):
                    contents(path)
            launch(*resumed[:-2], ranks=2)
            worst = max(worst, gap := difference(whole, out))
            print(f"{fit}: {kills} kills so far; the results differ by {gap:.1e}", flush=True)
    print(f"{kills} kills, {in_writes} in mid-write; no file was corrupt; largest difference {worst:.1e}")
    sys.exit(worst > TOLERANCE)


if __name__ == "__main__":
    main()

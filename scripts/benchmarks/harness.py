"""What every section of the benchmark shares: its rows, its clock and its way to start processes."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("MPICPAB_DATA", ROOT.parent / "shared" / "data"))


@dataclass(frozen=True)
class Row:
    """One line of the performance page. `met` is None where there is no goal."""

    work: str
    ours: str
    beside: str = ""
    figure: str = ""
    error: str = ""
    goal: str = ""
    met: bool | None = None


def best_times(*calls: Callable[[], object], rounds: int = 5, seconds: float = 0.1) -> list[float]:
    """The least time of each call. They take turns, so that a noisy spell hits them all."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for i, call in enumerate(calls):
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                call()
                best[i] = min(best[i], time.perf_counter() - start)
    return best


def launch(*arguments: object, ranks: int = 0, env: dict[str, str] | None = None) -> tuple[float, str]:
    """Run `python ARGUMENTS`, under mpirun if `ranks` is given. Returns its wall time and its output."""
    launcher = ["mpirun", "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start, done.stdout


def worker(module: str, *arguments: object, ranks: int = 0, env: dict[str, str] | None = None) -> Any:
    """Run a module that prints JSON as its last line, and return that."""
    return json.loads(launch("-m", module, *arguments, ranks=ranks, env=env)[1].splitlines()[-1])


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"

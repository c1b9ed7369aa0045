"""The paper's three methods at its settings, and the default method, on its problem."""

from typing import Any

import numpy as np

from mpicpab.inference.driver import Driver
from mpicpab.inference.options import FitOptions
from mpicpab.inference.paper import paper_problem
from mpicpab.inference.pipeline import infer
from mpicpab.inference.posterior import Posterior
from mpicpab.inference.summary import misses
from mpicpab.parallel.ranks import Ranks

SETTINGS: dict[str, dict[str, Any]] = {
    "gd": {"restarts": 8, "iterations": 500},
    "metropolis": {"chains": 1, "iterations": 50_000, "proposal_scale": 1e-5},
    "pf": {"particles": 1000, "iterations": 200, "jitter": 1e-3},
    "smc": {},
}
_QUICK = 10  # a quick run takes this many times fewer iterations


def run_all(quick: bool) -> dict[str, Posterior]:
    runs = {}
    for method, settings in SETTINGS.items():
        fewer = {"iterations": settings["iterations"] // _QUICK} if quick and settings else {}
        problem = paper_problem(FitOptions(method=method, **settings | fewer), Ranks())
        runs[method] = infer(problem, Driver(Ranks()))
    return runs


def error(run: Posterior) -> float:
    """The root mean square distance of the fitted points from the true ones."""
    offsets = run.transform(run.source) - run.space.transform(run.truth, run.source)
    return float(np.sqrt(np.mean(np.sum(offsets**2, axis=1))))


def table(runs: dict[str, Posterior]) -> str:
    lines = [
        "### The fits\n",
        "| Method | Flags | Mean residual (px) | RMS error from the truth (px) | Error bars |",
        "|---|---|---|---|---|",
    ]
    for method, run in runs.items():
        flags = " ".join(f"`--{name.replace('_', '-')} {run.options[name]:g}`" for name in SETTINGS[method])
        bars = "yes" if run.has_error_bars else "no"
        lines.append(f"| `{method}` | {flags} | {misses(run).mean():.2f} | {error(run):.2f} | {bars} |")
    return "\n".join(lines)

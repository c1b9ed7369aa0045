"""Inference.

Rows time whole calls from Python, warm, with the choice of the model included, unless they say otherwise.
The error is the RMS distance from the true warp, in pixels. emcee runs its default move with 256 walkers
that start at posterior draws, on our batched likelihood; both effective sizes are those of the slowest
parameter. Ours comes from the spread of the means of 400 independent fits, and emcee's from its own
autocorrelation time. The fine grid is a dense field of 512x512 with 0.5 px of noise, from a truth drawn on
64x64 cells, and is fitted with no options.
"""

import json
import resource
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpicpab import Posterior, Space, fit, fit_dense
from mpicpab.arrays import Array
from mpicpab.inference.driver import Driver
from mpicpab.inference.options import FitOptions
from mpicpab.inference.paper import SIDE, paper_problem
from mpicpab.inference.pipeline import infer
from mpicpab.inference.posterior import levels
from mpicpab.inference.problem import Problem
from mpicpab.inference.selection import Selection
from mpicpab.io.landmarks import read_pairs
from mpicpab.parallel.job import Job, run_job
from mpicpab.parallel.ranks import Ranks
from scripts.benchmarks.harness import DATA, Row, best_times, duration, worker
from scripts.scaling.workloads import WORKLOADS


def papers(dense: bool = False, **options: Any) -> Problem:
    return paper_problem(FitOptions(**options), Ranks(), dense)


def truth(problem: Problem) -> Array:
    options = problem.options
    return Space(options.cells, options.bounds, options.boundary).transform(
        problem.truth, problem.shown.source
    )


def error(posterior: Posterior, problem: Problem) -> float:
    misses = posterior.transform(problem.shown.source) - truth(problem)
    return float(np.sqrt(np.mean(np.sum(misses**2, axis=1))))


def timed(work: str, problem: Problem, goal: float | None = None, paper: float | None = None) -> Row:
    missed = error(infer(problem, Driver(Ranks())), problem)
    (seconds,) = best_times(lambda: infer(problem, Driver(Ranks())), rounds=3)
    beside = (f"the paper: {paper:g} s", f"{paper / seconds:.0f}x") if paper else ("", "")
    return Row(
        work,
        duration(seconds),
        *beside,
        f"{missed:.2g} px",
        f"{goal:g} s" if goal else "",
        goal and seconds <= goal,
    )


def beside_emcee() -> Row:
    import emcee

    problem = papers()
    pairs, start = (problem.shown.source, problem.shown.target), time.perf_counter()
    draws = np.array([fit(*pairs, **problem.settings | {"seed": seed}).draws.theta for seed in range(400)])
    seconds = (time.perf_counter() - start) / len(draws)
    ours = np.min(draws.var(axis=(0, 1)) / draws.mean(axis=1).var(axis=0, ddof=1)) / seconds

    selection = Selection(problem.pairs, problem.options)
    model = selection.model(selection.given())

    def log_posterior(thetas: Any) -> Any:
        return model.likelihood(thetas, model.sigma) - model.prior.penalty(thetas, model.amplitude)

    sampler, start = emcee.EnsembleSampler(256, model.dim, log_posterior, vectorize=True), time.perf_counter()
    sampler.run_mcmc(draws[0, :256], 1000, thin_by=20)
    seconds = time.perf_counter() - start
    theirs = 256 * 1000 / sampler.get_autocorr_time(tol=0).max() / seconds
    work = "effective draws a second, the paper's problem"
    return Row(
        work,
        f"{ours:,.0f}",
        f"emcee: {theirs:.3g}",
        f"{ours / theirs:.0f}x",
        "",
        "100x",
        ours / theirs >= 100,
    )


def rows() -> Iterator[Row]:
    yield timed("`smc`, the paper's problem", papers())
    yield timed(
        "`pf`, 1,000 particles, 256 pairs, 200 iterations",
        papers(method="pf"),
        1,
        WORKLOADS["pf"].paper_seconds,
    )
    dense = papers(True, method="pf", iterations=1)
    yield timed("`pf`, one iteration on 512x512 pairs", dense, 2.5, WORKLOADS["pf-dense"].paper_seconds)
    yield timed(
        "`metropolis`, 50,000 steps, one chain", papers(method="metropolis", chains=1, iterations=50_000), 1
    )
    yield beside_emcee()
    if DATA.is_dir():
        clicks = read_pairs(sorted((DATA / "histology" / "lung-lesion_3").glob("*.csv"))[:2])
        (seconds,) = best_times(lambda: fit(clicks.source, clicks.target), rounds=3)
        yield Row(
            f"the default fit of {len(clicks.source)} real landmarks",
            duration(seconds),
            goal="2 s",
            met=seconds < 2,
        )

    found = worker(__name__, "dense", ranks=2)
    ours, met = (
        f"{duration(found['total'])}, {found['megabytes']:.0f} MB a rank",
        found["total"] <= 10 and found["megabytes"] < 500,
    )
    yield Row(
        "`smc`, the paper's 512x512 pairs, 2 ranks",
        ours,
        error=f"{found['error']:.2g} px",
        goal="10 s, 500 MB",
        met=met,
    )
    found = worker(__name__, "fine", ranks=2)
    mode = found["model"] + found["mode"]
    ours, met = (
        f"{duration(mode)}, {found['megabytes']:.0f} MB a rank",
        mode < 60 and found["megabytes"] < 2000 and found["error"] < 0.25,
    )
    yield Row(
        f"the mode on a fine grid ({found['cells']} chosen), 2 ranks",
        ours,
        error=f"{found['error']:.2g} px",
        goal="60 s, 2 GB, 0.25 px",
        met=met,
    )
    covered = f"90% regions cover {found['covered']:.0%}"
    yield Row(
        "its 256 Laplace draws",
        duration(found["laplace"]),
        error=covered,
        goal="85% to 95%",
        met=0.85 <= found["covered"] <= 0.95,
    )


def on_ranks(job: Job) -> None:
    """One large fit, after a small one that loads the kernels."""
    ranks = job.ranks
    fit_dense(np.random.default_rng(0).normal(size=(64, 64, 2)), cells=(2, 2), particles=10)
    if sys.argv[1] == "dense":
        problem = paper_problem(FitOptions(), ranks, dense=True)
        posterior = infer(problem, Driver(ranks))
    else:
        problem = papers(True, cells=(64, 64), boundary="free", sigma=0.5)
        field = np.concatenate([block.target - block.source for block in problem.pairs.blocks])
        posterior = fit_dense(field.reshape(SIDE, SIDE, 2), comm=ranks.comm)
    figures = {
        "error": error(posterior, problem),
        "megabytes": float(ranks.max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)) / 1024,
        "covered": np.mean(levels(posterior.predict(problem.shown.source), truth(problem)) < 0.9),
        "cells": "x".join(map(str, posterior.space.cells)),
    }
    job.say(json.dumps(posterior.timings | figures))


if __name__ == "__main__":
    sys.exit(run_job(on_ranks, "benchmark", True, []))

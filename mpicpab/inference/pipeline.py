"""From a problem to its posterior."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.crossval import CrossValidation
from mpicpab.inference.driver import Driver
from mpicpab.inference.methods import centre, estimate
from mpicpab.inference.posterior import Posterior
from mpicpab.inference.problem import Problem
from mpicpab.inference.residuals import leave_one_out


def infer(problem: Problem, driver: Driver, everywhere: bool = True) -> Posterior:
    """Every rank gets the whole posterior, or without `everywhere` the root alone gets its draws."""
    began, ranks, validation = time.perf_counter(), driver.ranks, {}
    if problem.options.cross_validate:
        stage = CrossValidation(problem, lambda fold: _posterior(fold, driver, ranks.allgather))
        validation = stage.outcome(driver.run(stage))
    posterior = _posterior(problem, driver, ranks.allgather if everywhere else ranks.gather)
    return replace(
        posterior, validation=validation, timings=driver.timings | {"total": time.perf_counter() - began}
    )


def _posterior(problem: Problem, driver: Driver, collect: Callable[[Array], Array]) -> Posterior:
    model, outcome = estimate(problem.pairs, problem.options, driver)
    central = centre(model, outcome, driver)
    draws = np.r_[central, model.scales][None] if outcome.draws is None else collect(outcome.draws)
    residuals, surprise = leave_one_out(model, outcome.best, problem.shown)
    return Posterior(
        central=model.likelihood.map(central),
        draws=model.likelihood.map(draws[:, :-2]),
        sigma=draws[:, -2].copy(),
        amplitude=draws[:, -1].copy(),
        length=model.prior.length,
        has_error_bars=outcome.draws is not None,
        chains=outcome.chains,
        source=problem.shown.source,
        target=problem.shown.target,
        names=problem.names,
        uncertainty=problem.uncertainty,
        residuals=residuals,
        surprise=surprise,
        options=problem.settings,
        digest=problem.digest,
        diagnostics={
            "pairs": problem.pairs.count,
            "ranks": driver.ranks.size,
            "redundancy": model.likelihood.redundancy,
        }
        | outcome.diagnostics,
        traces=outcome.traces,
        truth=problem.truth,
    )

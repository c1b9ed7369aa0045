"""The stages that each method runs: choose the model, find its modes, then search or sample."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.driver import Driver
from mpicpab.inference.gd import Descent
from mpicpab.inference.laplace import Perturbation, reference_draws
from mpicpab.inference.limits import check_size
from mpicpab.inference.metropolis import Metropolis
from mpicpab.inference.model import Model
from mpicpab.inference.options import FitOptions
from mpicpab.inference.outcome import Outcome
from mpicpab.inference.pairs import Pairs
from mpicpab.inference.pf import Filter
from mpicpab.inference.reference import Reference
from mpicpab.inference.search import Search
from mpicpab.inference.selection import PARAMETERS, Selection, choose_model
from mpicpab.inference.smc import Tempering


def estimate(pairs: Pairs, options: FitOptions, driver: Driver) -> tuple[Model, Outcome]:
    def run(stage: Any) -> Outcome:
        return stage.outcome(driver.run(stage))

    selection, method, ranks = Selection(pairs, options), options.method, driver.ranks
    blind = method in ("gd", "pf") or options.proposal_scale is not None  # these start from the prior
    given = selection.given() if blind else None
    model, start = (
        (selection.model(given), given.setting[PARAMETERS]) if given else choose_model(selection, driver)
    )
    check_size(options, model.dim)
    if method == "gd":
        return model, run(Descent(model, options, ranks))
    if method == "pf":
        return model, run(Filter(model, options, ranks))
    if blind:
        return model, run(Metropolis(model, None, options, ranks))

    modes = driver.run(Search(model, start, options, ranks))
    best = modes.parameters[0]
    if method == "map":
        diagnostics = {"log_posterior": model.log_posterior(best)}
        return model, Outcome(best, diagnostics=diagnostics, traces={"log_posterior": modes.heights})
    if not model.likelihood.dense:
        outcome = run(Perturbation(model, best, options, ranks))
    elif options.start == "prior":
        return model, run(Tempering(model, Reference.at_prior(model), best, options, ranks))
    else:
        reference = Reference.at_modes(model, modes.parameters, modes.log_evidence, tails=method != "laplace")
        if method == "metropolis":
            return model, run(Metropolis(model, reference, options, ranks))
        if method == "smc":
            tempering = Tempering(model, reference, best, options, ranks)
            if not (cloud := driver.run(tempering)).out_of_reach:
                return model, tempering.outcome(cloud)
        outcome = reference_draws(reference, best, options, ranks)
    return model, replace(
        outcome, diagnostics={"approximation": "Laplace"}, traces={"log_posterior": modes.heights}
    )


def centre(model: Model, outcome: Outcome, driver: Driver) -> Array:
    """The parameters of the one map that stands for the posterior.

    That is the mean of the draws, unless it falls in the valley between two modes.
    """
    if outcome.draws is None or "approximation" in outcome.diagnostics:
        return outcome.best
    sums = driver.ranks.sum(np.r_[outcome.draws.sum(axis=0), len(outcome.draws)])
    mean, model = sums[:-3] / sums[-1], model.at(sums[-3:-1] / sums[-1])
    typical = model.log_posterior(mean) > model.log_posterior(outcome.best) - model.dim / 2
    return mean if typical else outcome.best

"""Three samplers that share no path to the posterior must agree."""

from typing import Any

import numpy as np

from mpicpab import Posterior, Prior, Space, fit
from mpicpab.arrays import Array
from mpicpab.inference.options import FitOptions
from mpicpab.inference.paper import paper_problem
from mpicpab.parallel.ranks import Ranks

Task = tuple[Array, Array, dict[str, Any]]


def the_papers() -> Task:
    problem = paper_problem(FitOptions(), Ranks())
    return problem.shown.source, problem.shown.target, problem.settings


def a_dozen_landmarks() -> Task:
    """They move by up to a third of the side and leave much of the field open, so it is far from Gaussian."""
    rng, space = np.random.default_rng(3), Space((2, 2), boundary="slide")
    source = rng.uniform(0.05, 0.95, (12, 2))
    target = space.transform(Prior(space, 0.3, 0.4).sample(1, seed=3)[0], source) + rng.normal(
        0, 0.03, (12, 2)
    )
    model = {
        "cells": (2, 2),
        "bounds": space.bounds,
        "boundary": "slide",
        "affine": False,
        "noise": "gaussian",
    }
    return source, target, model | {"sigma": 0.03, "amplitude": 0.3, "length": 0.4}


def run(task: Task, **options: Any) -> Posterior:
    return fit(task[0], task[1], **task[2] | options)


def disagreement(first: Posterior, second: Posterior) -> Array:
    """For the mean and the variance of each parameter, given each run's effective sample size."""
    estimates, variances = [], []
    for posterior in (first, second):
        theta = posterior.draws.theta
        figures = np.hstack([theta, (theta - theta.mean(axis=0)) ** 2])
        estimates.append(figures.mean(axis=0))
        variances.append(figures.var(axis=0) / posterior.diagnostics.get("effective_sample_size", len(theta)))
    return (estimates[0] - estimates[1]) / np.sqrt(variances[0] + variances[1])

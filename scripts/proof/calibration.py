"""Simulation-based calibration: a truth drawn from the prior is one more draw of its own posterior."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from mpicpab import Prior, Space, fit
from mpicpab.arrays import Array
from mpicpab.inference.driver import Driver
from mpicpab.inference.options import FitOptions
from mpicpab.inference.pf import Filter
from mpicpab.inference.posterior import levels
from mpicpab.inference.problem import of_points
from mpicpab.inference.selection import Selection
from mpicpab.parallel.ranks import Ranks

SPACE = Space((2, 2), boundary="slide")
MODEL = {"cells": (2, 2), "bounds": SPACE.bounds, "boundary": "slide", "affine": False, "noise": "gaussian"}
MODEL |= {"sigma": 0.01, "amplitude": 0.1, "length": 0.4, "particles": 300}
_PROBES = np.array([[0.3, 0.6], [0.9, 0.1]])
_BINS = 10

Sampler = Callable[[Array, Array, int], Array]


def smc_draws(source: Array, target: Array, seed: int) -> Array:
    return fit(source, target, seed, **MODEL).draws.theta


def pf_cloud(source: Array, target: Array, seed: int) -> Array:
    """The particles that the product never shows."""
    options = FitOptions.from_keywords(MODEL | {"method": "pf", "iterations": 40, "seed": seed})
    problem = of_points(source, target, options, Ranks())
    selection = Selection(problem.pairs, problem.options)
    return Driver(Ranks()).run(Filter(selection.model(selection.given()), options, Ranks())).particles


def calibrate(sampler: Sampler, truths: int) -> dict[str, Array]:
    """For the uniformity of the ranks of each parameter and of the misfit, and for 90% regions' coverage."""
    rng, ranks, inside = np.random.default_rng(0), [], []
    for seed, truth in enumerate(Prior(SPACE, MODEL["amplitude"], MODEL["length"]).sample(truths, seed=1)):
        source = rng.uniform(0, 1, (16, 2))
        target = SPACE.transform(truth, source) + rng.normal(0, MODEL["sigma"], source.shape)
        thetas = np.vstack([truth, sampler(source, target, seed)])
        figures = np.column_stack(
            [thetas, np.sum((SPACE.transform(thetas, source) - target) ** 2, axis=(1, 2))]
        )
        ranks.append(np.sum(figures[1:] < figures[0], axis=0) * _BINS // len(figures))
        probes = SPACE.transform(thetas, _PROBES)
        inside.append(levels(probes[1:], probes[0]) < 0.9)
    counts = np.array([np.bincount(column, minlength=_BINS) for column in np.transpose(ranks)])
    return {
        "ranks": stats.norm.isf(stats.chisquare(counts, axis=1).pvalue).clip(0),
        "coverage": (np.mean(inside, axis=0) - 0.9) / np.sqrt(0.09 / truths),
    }

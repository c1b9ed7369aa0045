"""Learning the noise, the prior's amplitude and its length from the linearised model's evidence."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.likelihood import Quadratic
from mpicpab.inference.mode import slope, system
from mpicpab.inference.model import Model
from mpicpab.inference.systems import DenseSystem
from mpicpab.parallel.streams import Streams

_PROBES = 7
STEADY = 0.03  # a change in the log of a scale that is too small to pursue


@dataclass(frozen=True)
class Scaled:
    model: Model
    freedom: float  # how many parameters the pairs determine
    evidence: float  # of the linearised model, with the hyperprior; NaN for a sparse one


def learn_scales(model: Model, quadratic: Quadratic, parameters: Array) -> Scaled:
    """MacKay's fixed point for sigma and the amplitude, with the linearisation and the trust held still."""
    likelihood, quadratic = model.likelihood, replace(quadratic, curvature=1.0)
    for _ in range(6 if likelihood.dense else 1):
        step, freedom, log_determinant = _solve(model, quadratic, parameters)
        curve = step @ (quadratic.gram @ step)
        curve = curve if likelihood.dense else likelihood.pairs.team.sum(curve)
        squares = max(float(quadratic.squares - 2 * quadratic.pull @ step + curve), 0.0)
        evidence = math.nan
        if likelihood.dense:
            height = -0.5 * squares / model.sigma**2 - likelihood.observations * math.log(model.sigma)
            height -= float(model.prior.penalty(parameters + step, model.amplitude))
            evidence = (
                model.log_evidence(height, log_determinant)
                + model.hyperprior.log_density(model.scales).item()
            )
        before = model.scales
        model = rescaled(model, parameters + step, freedom, squares, likelihood.observations - freedom)
        if np.abs(np.log(model.scales / before)).max() < STEADY:
            break
    return Scaled(model, freedom, evidence)


def rescaled(model: Model, parameters: Array, freedom: float, squares: float, count: float) -> Model:
    """The likeliest scales, given the parameters' `freedom`, and `count` errors with their `squares`."""
    prior, hyperprior, scales = model.prior, model.hyperprior, model.scales
    offset = parameters - prior.mean
    sums = ((squares, count), (offset @ (prior.field @ offset), freedom - (model.dim - prior.theta_dim)))
    for i in np.flatnonzero(hyperprior.spread):
        centre, variance = float(hyperprior.centre[i]), float(hyperprior.spread[i]) ** 2
        total, terms = float(sums[i][0]), max(float(sums[i][1]), 0.0)
        low, high = math.log(hyperprior.floor[i]), centre + 12
        for _ in range(50):
            middle = (low + high) / 2
            rises = total * math.exp(-2 * middle) > terms + (middle - centre) / variance
            low, high = (middle, high) if rises else (low, middle)
        scales[i] = math.exp(low)
    return model.at(scales)


def learn_length(
    current: Scaled, attempt: Callable[[Model, float], Scaled | None], cost: Callable[[float], float]
) -> Scaled:
    """Halve or double the length for as long as the evidence, less its `cost`, rises."""

    def score(scaled: Scaled) -> float:
        return scaled.evidence - cost(scaled.model.prior.length)

    best = current
    for factor in (0.5, 2.0):
        while (trial := attempt(best.model, factor)) and score(trial) > score(best):
            best = trial
        if best is not current:
            break
    return best


def _solve(model: Model, quadratic: Quadratic, parameters: Array) -> tuple[Array, float, float]:
    """The Newton step, the parameters that the pairs determine, and the Hessian's log determinant."""
    solver, gradient = system(model, quadratic), slope(model, quadratic, parameters)
    if isinstance(solver, DenseSystem):
        return solver.solve(gradient), model.dim - solver.trace(model.precision), solver.log_determinant
    signs = np.sign(Streams(0).normal("trace", 0, slice(0, model.prior.root.shape[0]), _PROBES))
    probes = model.prior.root.T @ signs / model.amplitude
    solved = solver.solve(np.column_stack([gradient, probes]))
    return solved[:, 0], model.dim - np.vdot(probes, solved[:, 1:]) / _PROBES, math.nan

"""Leave-one-out residuals, from the linearised model and with no refit."""

from dataclasses import replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.mode import find_mode, slope, system
from mpicpab.inference.model import Model
from mpicpab.inference.pairs import Block

SUSPECT = 0.002  # the chance of its residual, under which a pair is named


def leave_one_out(model: Model, parameters: Array, block: Block) -> tuple[Array, Array]:
    """Each pair's residual (n, ndim) from a fit to the others, and the chance (n,) of one so large.

    Among thousands of pairs none moves the fit, so they get their plain residuals.
    """
    likelihood, ndim = model.likelihood, block.source.shape[1]
    if not likelihood.pairs.whole:
        residuals = block.target - likelihood.map(parameters).transform(block.source)
        squares = block.weight * np.sum(residuals**2, axis=1)
        return residuals, likelihood.noise.tail(squares / max(model.sigma**2, np.median(squares) / ndim))

    parameters = find_mode(model, parameters, steps=50, tolerance=0.1).parameters  # gd and pf may stop short
    quadratic = replace(likelihood.quadratic(parameters, model.sigma), curvature=1.0)
    solver = system(model, quadratic)
    errors, derivative = likelihood.linearise(parameters, block)
    trust = likelihood.noise.trust(np.sum(errors**2, axis=1) / model.sigma**2)[:, None, None]
    errors -= (derivative @ solver.solve(slope(model, quadratic, parameters))).reshape(-1, ndim)
    covariance = solver.blocks(derivative, ndim) / model.sigma**2
    release = np.linalg.inv(np.eye(ndim) * (1 + 1e-12) - trust * covariance)
    errors = release @ errors[..., None]
    squares = np.sum(errors * np.linalg.solve(np.eye(ndim) + release @ covariance, errors), axis=(1, 2))
    return errors[..., 0] / np.sqrt(block.weight)[:, None], likelihood.noise.tail(squares / model.sigma**2)

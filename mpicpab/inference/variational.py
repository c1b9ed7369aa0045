"""A Gaussian fitted to one mode of the posterior.

Under Student's t the curvature at the mode misleads, because each landmark's own uncertainty is as wide
as the noise. Averaging its gradient and curvature over that uncertainty gives the variational Gaussian.
"""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import sparse

from mpicpab.arrays import Array
from mpicpab.inference.model import Model
from mpicpab.inference.scales import learn_scales, rescaled
from mpicpab.inference.systems import DenseSystem

_ROUNDS = 25
_DAMPING = 0.6
_NODES = {1: 21, 2: 7, 3: 5}


def fit_gaussian(model: Model, mode: Array) -> tuple[Model, Array, Array]:
    """The model at the scales that suit this mode, the mean, and the pairs' share of the precision."""
    likelihood, mean = model.likelihood, mode
    noise, ndim = likelihood.noise, likelihood.noise.ndim
    if not (noise.freedom and likelihood.pairs.whole):
        model = _polished(model, mode) if model.hyperprior.spread[0] and not likelihood.pairs.whole else model
        quadratic = likelihood.quadratic(mode, model.sigma)
        return model, mode, quadratic.gram * (quadratic.curvature / model.sigma**2)

    nodes, weights = _quadrature(ndim)
    bend = None
    for _ in range(_ROUNDS):
        errors, slope = likelihood.linearise(mean, likelihood.pairs.blocks[0])
        errors, slope = errors / model.sigma, slope / model.sigma
        if bend is None:
            bend = noise.trust(np.sum(errors**2, axis=1))[:, None, None] * np.eye(ndim)
        curvature = slope.T @ (_block_diagonal(bend) @ slope)
        curvature = curvature.toarray() if sparse.issparse(curvature) else curvature
        solver = DenseSystem(curvature + model.precision)
        covariance = solver.blocks(slope, ndim)
        freedom = float(np.vdot(bend, covariance))

        spread = errors + np.einsum("nab,qb->qna", _matrix_function(covariance, np.sqrt), nodes)
        squares = np.sum(spread**2, axis=-1)
        trust = weights[:, None] * noise.trust(squares)
        pull = np.einsum("qn,qna->na", trust, spread)
        expected = _matrix_function(np.tensordot(weights, noise.curvature(spread), 1), np.positive)

        gradient = slope.T @ pull.ravel() + model.prior.pull(mean, model.amplitude)
        step, change = solver.solve(gradient), (expected - bend) @ covariance
        mean, bend = mean + _DAMPING * step, bend + _DAMPING * (expected - bend)
        if gradient @ step + np.sum(change**2) < 0.02:
            break
        misfit = float(np.vdot(trust, squares)) - freedom
        model = rescaled(
            model, mean, freedom, max(misfit, 0.0) * model.sigma**2, likelihood.observations - freedom
        )
    return model, mean, curvature


def _polished(model: Model, mode: Array) -> Model:
    """Many pairs fix sigma to a part in a thousand, so it needs a Newton step on its marginal."""
    logs, scales = np.array([-0.02, 0.0, 0.02]), model.scales
    heights = model.likelihood(np.tile(mode, (3, 1)), model.sigma * np.exp(logs))
    freedom = learn_scales(model, model.likelihood.quadratic(mode, model.sigma), mode).freedom
    bend, rise, _ = np.polyfit(logs, heights - heights[1] + freedom * logs, 2)
    scales[0] *= np.exp(np.clip(-rise / (2 * bend), -0.2, 0.2))
    return model.at(scales)


def _quadrature(ndim: int) -> tuple[Array, Array]:
    nodes, weights = hermegauss(_NODES[ndim])
    index = np.indices([len(nodes)] * ndim).reshape(ndim, -1).T
    return nodes[index], (weights / weights.sum())[index].prod(axis=1)


def _matrix_function(matrices: Array, function: np.ufunc) -> Array:
    """`function` of the positive part of each symmetric matrix."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values.clip(0))[:, None, :]) @ vectors.swapaxes(1, 2)


def _block_diagonal(blocks: Array) -> sparse.csr_array:
    return sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1))).tocsr()

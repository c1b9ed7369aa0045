"""The model: a likelihood, a Gaussian prior on its parameters, and the scales of both."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from mpicpab.arrays import Array
from mpicpab.cpab.prior import Prior
from mpicpab.errors import InputError
from mpicpab.inference.frame import Frame
from mpicpab.inference.likelihood import Likelihood

_AFFINE_SPREAD = 0.25  # of the side: wide, yet a direction that the points leave open rarely flips
_AFFINE_LEAK = 0.003  # of the amplitude: how much affine motion the flow keeps at the landmarks


class ParameterPrior:
    """The prior's mean, and its precision in two parts: `field` at unit amplitude, and `affine`."""

    def __init__(self, likelihood: Likelihood, frame: Frame, length: float, theta: Any = None) -> None:
        space, extra = likelihood.space, likelihood.dim - likelihood.space.dim
        self.length, self.theta_dim = length, space.dim
        if theta is not None and len(theta) != space.dim:
            raise InputError(f"prior-mean has {len(theta)} values, but this grid has {space.dim} parameters")
        self.mean = np.append(np.zeros(space.dim) if theta is None else theta, frame.affine.ravel()[:extra])
        spread = _AFFINE_SPREAD * frame.zoom * np.append(np.ones(space.ndim), frame.side)
        self.affine = np.append(np.zeros(space.dim), np.tile(spread**-2, space.ndim)[:extra])  # a diagonal

        prior = Prior(space, 1.0, length, frame.stretch, frame.zooms if frame.squared else 1.0)
        self.root = sparse.hstack([prior.root, sparse.csr_array((prior.root.shape[0], extra))], format="csr")
        self.field: Any = sparse.csr_array(self.root.T @ self.root)
        if likelihood.dense:
            self.field = self.field.toarray()
            if extra and likelihood.pairs.whole:
                _remove_affine_part(self.field[: space.dim, : space.dim], likelihood, frame.inliers)

    def precision(self, amplitude: float) -> Any:
        diagonal = sparse.diags_array(self.affine) if sparse.issparse(self.field) else np.diag(self.affine)
        return self.field / amplitude**2 + diagonal

    def pull(self, parameters: Array, amplitude: float) -> Array:
        """The gradient of the log density."""
        offset = self.mean - parameters
        return self.field @ offset / amplitude**2 + self.affine * offset

    def penalty(self, parameters: Array, amplitude: float | Array) -> Array:
        """How far the log density of (dim,) or (m, dim) is below that of the mean."""
        offset = parameters - self.mean
        rough = np.einsum("...i,...i", offset @ self.field, offset)
        return 0.5 * (
            rough / amplitude**2 + offset[..., self.theta_dim :] ** 2 @ self.affine[self.theta_dim :]
        )

    def log_constant(self, amplitude: float | Array) -> Array:
        """The log density at the mean. Only a dense prior has it."""
        return self._unit_constant - self.theta_dim * np.log(amplitude)

    @cached_property
    def _unit_constant(self) -> float:
        factor = linalg.cholesky(self.precision(1.0), check_finite=False)
        return float(np.log(factor.diagonal() / math.sqrt(2 * math.pi)).sum())


@dataclass(frozen=True)
class Hyperprior:
    """Independent normal laws for the logs of sigma and of the amplitude. A spread of 0 fixes one."""

    centre: Array
    spread: Array
    floor: Array  # the least that a search may choose

    def log_density(self, scales: Array) -> Array:
        free = self.spread > 0
        scores = (np.log(scales) - self.centre)[..., free] / self.spread[free]
        return -np.sum(0.5 * scores**2 + np.log(self.spread[free] * math.sqrt(2 * math.pi)), axis=-1)


@dataclass(frozen=True)
class Model:
    likelihood: Likelihood
    prior: ParameterPrior
    sigma: float
    amplitude: float
    hyperprior: Hyperprior

    @property
    def dim(self) -> int:
        return self.likelihood.dim

    @property
    def scales(self) -> Array:
        return np.array([self.sigma, self.amplitude])

    @cached_property
    def precision(self) -> Any:
        return self.prior.precision(self.amplitude)

    @cached_property
    def prior_factor(self) -> Array:
        """Standard normals (m, dim) times this have the prior's covariance, but for the affine part.

        That is narrowed to move the points about as far as the flow does, which suits a random search.
        """
        factor = linalg.solve_triangular(linalg.cholesky(self.precision), np.eye(self.dim)).T
        side = np.ptp(self.likelihood.space.bounds, axis=1).max()
        factor[:, self.prior.theta_dim :] *= min(self.amplitude / (_AFFINE_SPREAD * side), 1.0)
        return factor

    def at(self, scales: Array) -> "Model":
        return replace(self, sigma=float(scales[0]), amplitude=float(scales[1]))

    def log_posterior(self, parameters: Array) -> float:
        """The log of likelihood times prior, less the prior's constant."""
        penalty = self.prior.penalty(parameters, self.amplitude)
        return float(self.likelihood(parameters[None], self.sigma)[0] - penalty)

    def log_joint(self, parameters: Array, scales: Array) -> Array:
        """The log density of the pairs with each of this rank's particles and the logs of its scales."""
        sigma, amplitude = scales.T
        log_prior = self.prior.log_constant(amplitude) - self.prior.penalty(parameters, amplitude)
        return (
            self.likelihood.of_particles(parameters, sigma) + log_prior + self.hyperprior.log_density(scales)
        )

    def log_evidence(self, log_posterior: float, log_determinant: float) -> float:
        """Laplace's approximation at these scales, from the height of a mode and its Hessian."""
        volume = 0.5 * (self.dim * math.log(2 * math.pi) - log_determinant)
        return float(log_posterior + self.prior.log_constant(self.amplitude) + volume)


def _remove_affine_part(precision: Array, likelihood: Likelihood, points: Array) -> None:
    """Make `precision` that of the field less its least-squares affine part at `points`.

    The affine map can do all that this part does. Left in, the two trade off along a curved ridge that
    no Gaussian reference follows.
    """
    space = likelihood.space
    design = np.column_stack(
        [(space.vertices - likelihood.centre) / np.ptp(space.bounds, axis=1), np.ones(len(space.vertices))]
    )
    velocities = np.kron(design, np.eye(space.ndim))
    fields = space.from_vertex_velocities(velocities.T.reshape(-1, *space.vertices.shape)).T
    misses, combinations = np.linalg.svd(space.basis @ fields - velocities, full_matrices=False)[1:]
    fields = fields @ combinations[misses < 1e-6].T  # the affine fields that the space holds
    if fields.size:
        pushed = precision @ fields
        precision -= pushed @ np.linalg.solve(fields.T @ pushed, pushed.T)
        at_points = sparse.kron(space.interpolation(points), sparse.eye_array(space.ndim)) @ space.basis
        part = at_points.T @ np.linalg.qr(at_points @ fields)[0]
        precision += part @ part.T / (len(points) * _AFFINE_LEAK**2)

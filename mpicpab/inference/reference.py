"""The reference: a law near the posterior, given as a map from standard normals.

A point of it is the parameters with their scales, sigma and the amplitude. In the basis that makes both
the prior's and the pairs' precision diagonal, the Gaussian for any other scales costs nothing more. So
the scales can move while the parameters stay typical, which they cannot in plain coordinates.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from mpicpab.arrays import Array
from mpicpab.inference.model import Model
from mpicpab.inference.systems import DenseSystem
from mpicpab.inference.variational import fit_gaussian

_SHARED = 0.3  # of the weight is spread evenly over the modes, in case Laplace misjudged one
_TAILS = 0.3  # of a mode's weight goes to its wider component
_SMALL, _FEW_DIMENSIONS = 150, 30  # parameters, and those that the pairs determine


class Component:
    """The reference at one mode. With no `curvature` from the pairs, it is the prior."""

    def __init__(self, model: Model, mean: Array, curvature: Array | None) -> None:
        self.mean, self.scales, self.informed = mean, model.scales, curvature is not None
        self.free = model.hyperprior.spread > 0
        self.hessian = DenseSystem(model.precision + (0.0 if curvature is None else curvature))
        self._unwhiten = self.hessian.whiten(np.eye(model.dim))
        self._log_constant = 0.5 * self.hessian.log_determinant
        if self.free.any():
            field = self._unwhiten @ model.prior.field @ self._unwhiten.T / model.amplitude**2
            shares, self._rotation = linalg.eigh(field, check_finite=False, driver="evd")
            self._shares = shares.clip(0, 1)  # of each direction's precision, the part that is the prior's
            self._unwhiten = self._rotation.T @ self._unwhiten
            self._pull = self._unwhiten @ model.prior.pull(mean, model.amplitude)
            self._scale_factor = linalg.cholesky(linalg.inv(self._information(model)))
            self._log_constant -= np.log(self._scale_factor.diagonal()).sum()

    def place(self, normals: Array) -> tuple[Array, Array, Array]:
        """The parameters, the scales and the log density that belong to normals (m, width)."""
        scales = np.tile(self.scales, (len(normals), 1))
        if not self.free.any():
            return self.mean + normals @ self._unwhiten, scales, self._log_density(normals, 0.0)
        # Normals go through the rotation, so that no draw depends on how the eigenvectors fell.
        rotated, rest = normals[:, : len(self.mean)] @ self._rotation, normals[:, len(self.mean) :]
        scales[:, self.free] *= np.exp((rest @ self._scale_factor).clip(-20, 20))
        shift, spread, log_volume = self._given(scales)
        return (
            self.mean + (shift + spread * rotated) @ self._unwhiten,
            scales,
            self._log_density(normals, log_volume),
        )

    def locate(self, parameters: Array, scales: Array) -> tuple[Array, Array]:
        """The inverse of `place`: the normals, and the log density."""
        normals, log_volume = (parameters - self.mean) @ self.hessian.factor, np.zeros(len(parameters))
        if self.free.any():
            shift, spread, log_volume = self._given(scales)
            rest = np.log(scales / self.scales)[:, self.free] @ linalg.inv(self._scale_factor)
            normals = np.hstack([((normals @ self._rotation - shift) / spread) @ self._rotation.T, rest])
        return normals, self._log_density(normals, log_volume)

    def conditional(self, scales: Array, normals: Array) -> tuple[Array, Array]:
        """For each of the scales (m, 2), the parameters' mean and what normals (m, k, dim) add to it."""
        if not self.free.any():
            return np.tile(self.mean, (len(scales), 1)), normals @ self._unwhiten
        shift, spread, _ = self._given(scales)
        return self.mean + shift @ self._unwhiten, (
            normals @ self._rotation * spread[:, None]
        ) @ self._unwhiten

    def _given(self, scales: Array) -> tuple[Array, Array, Array]:
        """The mean and standard deviation along each direction at these scales, and their log volume."""
        pairs, prior = np.hsplit((self.scales / scales) ** np.array([2 * self.informed, 2]), 2)
        variance = 1 / (pairs + (prior - pairs) * self._shares)
        return (prior - pairs) * self._pull * variance, np.sqrt(variance), 0.5 * np.log(variance).sum(axis=1)

    def _log_density(self, normals: Array, log_volume: float | Array) -> Array:
        squares = np.einsum("ij,ij->i", normals, normals)
        return self._log_constant - log_volume - 0.5 * (squares + normals.shape[1] * math.log(2 * math.pi))

    def _information(self, model: Model) -> Array:
        """Fisher's information on the logs of the free scales, with the hyperprior's."""
        learned, efficiency = 1 - self._shares, model.likelihood.noise.information
        noise = model.likelihood.observations - 2 * learned.sum() + learned @ learned
        both = math.sqrt(efficiency) * learned @ self._shares
        amplitude = max(
            learned @ learned - (model.dim - model.prior.theta_dim), both**2 / max(efficiency * noise, 1e-9)
        )
        fisher = 2 * np.array([[efficiency * max(noise, 1e-9), both], [both, amplitude]]) * self.informed
        return fisher[self.free][:, self.free] + np.diag(model.hyperprior.spread[self.free] ** -2.0)


@dataclass(frozen=True)
class Reference:
    """A mixture, with a component or two for each mode."""

    components: list[Component]
    weights: Array
    modes: int = 1

    @classmethod
    def at_modes(cls, model: Model, modes: Array, log_evidence: Array, tails: bool) -> "Reference":
        """With `tails`, a mode of few dimensions gets a wider component too."""
        cores: list[Component] = []
        wide: list[Component | None] = []
        shares = []
        for mode, share in zip(modes, np.exp(log_evidence - log_evidence.max()), strict=True):
            scaled, mean, curvature = fit_gaussian(model, mode)
            if all(other.hessian.norm(mean - other.mean) > 2 for other in cores):
                cores.append(Component(scaled, mean, curvature))
                wide.append(_widened(scaled, cores[-1], curvature) if tails else None)
                shares.append(share)
        weights = (1 - _SHARED) * np.array(shares) / sum(shares) + _SHARED / len(shares)
        in_tails = _TAILS * weights * [component is not None for component in wide]
        components = cores + [component for component in wide if component]
        return cls(components, np.r_[weights - in_tails, in_tails[in_tails > 0]], len(cores))

    @classmethod
    def at_prior(cls, model: Model) -> "Reference":
        scales = np.where(model.hyperprior.spread > 0, np.exp(model.hyperprior.centre), model.scales)
        return cls([Component(model.at(scales), model.prior.mean, None)], np.ones(1))

    @property
    def width(self) -> int:
        """How many normals make a point."""
        return len(self.components[0].mean) + int(self.components[0].free.sum())

    def choose(self, uniforms: Array) -> Array:
        """Labels of components, drawn by their weights."""
        return np.searchsorted(np.cumsum(self.weights)[:-1], uniforms)

    def place(self, labels: Array, normals: Array) -> tuple[Array, Array, Array]:
        """The parameters, the scales and the mixture's log density."""
        if len(self.components) == 1:
            return self.components[0].place(normals)
        parameters, scales = np.empty((len(labels), len(self.components[0].mean))), np.empty((len(labels), 2))
        log_densities = np.empty((len(labels), len(self.components)))
        for label, component in enumerate(self.components):
            own = labels == label
            parameters[own], scales[own], log_densities[own, label] = component.place(normals[own])
        for label, component in enumerate(self.components):
            other = labels != label
            log_densities[other, label] = component.locate(parameters[other], scales[other])[1]
        return parameters, scales, np.logaddexp.reduce(log_densities + np.log(self.weights), axis=1)


def _widened(model: Model, core: Component, curvature: Array) -> Component | None:
    """The same with weaker pairs, to reach where a flow saturates or Student's t lets go.

    A Gaussian alone leaves such tails nearly empty. The more directions the pairs determine, the less it
    can be widened and still overlap the core.
    """
    if model.dim > _SMALL or (freedom := model.dim - core.hessian.trace(model.precision)) > _FEW_DIMENSIONS:
        return None
    return Component(model, core.mean, curvature * math.exp(-5 / math.sqrt(max(freedom, 1.0))))

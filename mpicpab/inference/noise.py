"""The law of a pair's error: Gaussian, or Student's t in its distance, which forgives a bad click.

A fit uses 8 degrees of freedom, since with fewer it gives up on real local deformation. A new pair also
misses whatever deformation no other pair showed, so predictions use heavier tails about the same core.
`squares` are squared distances in units of the noise's scale.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from mpicpab.arrays import Array
from mpicpab.parallel.streams import Streams

FREEDOM = 8
_NEW_FREEDOM, _NEW_SCALE = 4, 0.93


@dataclass(frozen=True)
class Noise:
    kind: str
    ndim: int

    @property
    def freedom(self) -> int:
        """Degrees of freedom, with 0 standing for the Gaussian."""
        return FREEDOM if self.kind == "student" else 0

    @property
    def log_constant(self) -> float:
        """The log density at zero error and unit scale."""
        nu, k = self.freedom, self.ndim
        if not nu:
            return -0.5 * k * math.log(2 * math.pi)
        return math.lgamma((nu + k) / 2) - math.lgamma(nu / 2) - 0.5 * k * math.log(nu * math.pi)

    @property
    def variance(self) -> float:
        """A new pair's, along an axis, at unit scale."""
        return _NEW_SCALE**2 * _NEW_FREEDOM / (_NEW_FREEDOM - 2) if self.freedom else 1.0

    @property
    def information(self) -> float:
        """Fisher's information on the log scale, relative to the Gaussian's."""
        return self.freedom / (self.freedom + self.ndim + 2) if self.freedom else 1.0

    def trust(self, squares: Array) -> Array:
        """The weight of each pair in the equivalent least-squares problem."""
        nu = self.freedom
        return (nu + self.ndim) / (nu + squares) if nu else np.ones_like(squares)

    def curvature(self, errors: Array) -> Array:
        """The Hessian of minus the log density at scaled errors (..., ndim)."""
        trust = self.trust(np.sum(errors**2, axis=-1))[..., None, None]
        return trust * (np.eye(self.ndim) - self._bend * trust * errors[..., :, None] * errors[..., None, :])

    def mean_curvature(self, trusted_squares: float) -> float:
        """Curvature over trust, averaged over pairs and axes. Far from a fit it would not stay positive."""
        return max(1 - self._bend * trusted_squares / self.ndim, 0.6)

    @property
    def _bend(self) -> float:
        return 2 / (self.freedom + self.ndim) if self.freedom else 0.0

    def tail(self, squares: Array) -> Array:
        """The chance that a new pair's error is at least as large."""
        if self.freedom:
            return special.fdtrc(self.ndim, _NEW_FREEDOM, squares / (self.ndim * _NEW_SCALE**2))
        return special.chdtrc(self.ndim, squares)

    def draw(self, streams: Streams, purpose: str, points: slice, draws: int) -> Array:
        """New pairs' errors at unit scale, (draws, points, ndim)."""
        width = self.ndim + _NEW_FREEDOM * bool(self.freedom)
        normals = streams.normal(purpose, 0, points, draws * width).reshape(-1, draws, width).swapaxes(0, 1)
        errors, rest = normals[..., : self.ndim], normals[..., self.ndim :]
        if not self.freedom:
            return errors
        return _NEW_SCALE * errors / np.sqrt(np.mean(rest**2, axis=-1, keepdims=True))

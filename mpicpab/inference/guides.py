"""The Gaussians about which particles move, fitted to the cloud as it changes.

A particle that helped to fit its own Gaussian would leave it too readily, and that biases the cloud. So
there are two, each fitted to one half of the particles and used by the offspring of the other half.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from mpicpab.arrays import Array
from mpicpab.parallel.ranks import Ranks


class Guides(NamedTuple):
    """normals = centres[side] + position @ factors[side]."""

    centres: Array  # (2, width)
    factors: Array  # (2, width, width), upper triangular

    @classmethod
    def standard(cls, width: int) -> "Guides":
        return cls(np.zeros((2, width)), np.tile(np.eye(width), (2, 1, 1)))

    def normals(self, sides: Array, positions: Array) -> Array:
        normals = np.empty(positions.shape)
        for side, (centre, factor) in enumerate(zip(*self, strict=True)):
            normals[sides == side] = centre + positions[sides == side] @ factor
        return normals

    def positions(self, sides: Array, normals: Array) -> Array:
        positions = np.empty(normals.shape)
        for side, (centre, factor) in enumerate(zip(*self, strict=True)):
            offsets = (normals[sides == side] - centre).T
            positions[sides == side] = linalg.solve_triangular(
                factor, offsets, trans="T", check_finite=False
            ).T
        return positions

    def refitted(self, ranks: Ranks, sides: Array, normals: Array, weights: Array, size: float) -> "Guides":
        """To a weighted cloud that is worth `size` draws. What chance explains of the change is left out."""
        others, width = 1 - sides, normals.shape[1]
        rooted = (
            np.column_stack([self.positions(others, normals), np.ones(len(normals))])
            * np.sqrt(weights)[:, None]
        )
        sums = ranks.sum([half.T @ half for half in (rooted[others == 0], rooted[others == 1])])
        centres, factors = [], []
        for centre, factor, moments in zip(*self, sums, strict=True):
            share = max(moments[-1, -1], 1e-300)
            mean, chance = moments[-1, :-1] / share, width / (size * share)
            covariance = moments[:-1, :-1] / share - np.outer(mean, mean)
            scale = 1 + _believed(np.trace(covariance) / width - 1, 2 * chance / width**2)
            sphere = max(float(scale), 0.1) * np.eye(width)
            covariance = sphere + _believed(covariance - sphere, chance * (width + 1) * sphere[0, 0] ** 2)
            centres.append(centre + _believed(mean, chance) @ factor)
            factors.append(linalg.cholesky(covariance, check_finite=False) @ factor)
        return Guides(np.array(centres), np.array(factors))


def _believed(estimate: Array, chance: float) -> Array:
    """James and Stein's shrinkage, where `chance` is the squared size that noise alone would give."""
    squares = float(np.vdot(estimate, estimate))
    return estimate * (1 - chance / squares if squares > chance else 0.0)

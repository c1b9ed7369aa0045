"""A whole map, or a batch of them: a CPAB flow followed by an affine map."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import apply_affine
from mpicpab.cpab.space import Space


@dataclass(frozen=True)
class Diffeomorphism:
    """x -> matrix @ flow(x) + offset. Points are (n, ndim). In a batch every array has a leading axis m."""

    space: Space
    theta: Array
    matrix: Array
    offset: Array

    def __getitem__(self, chosen: int | slice) -> "Diffeomorphism":
        return Diffeomorphism(self.space, self.theta[chosen], self.matrix[chosen], self.offset[chosen])

    def transform(self, points: ArrayLike, inverse: bool = False) -> Array:
        """(n, ndim), or (m, n, ndim) for a batch."""
        if not inverse:
            return _apply(self.matrix, self.offset, self.space.transform(self.theta, points))
        return self.pull(self.space.as_points(points))

    def pull(self, targets: Array) -> Array:
        """The inverse. A batch may have points of its own for each map, (m, n, ndim)."""
        flowed = self._undo_affine(targets)
        if self.theta.ndim == 1:
            return self.space.transform(self.theta, flowed, t=-1.0)
        for theta, own in zip(self.theta, flowed, strict=True):
            own[:] = self.space.transform(theta, own, t=-1.0)
        return flowed

    def jacobian(self, points: ArrayLike, inverse: bool = False) -> Array:
        """One map's derivative with respect to the points, (n, ndim, ndim)."""
        if inverse:
            flowed = self._undo_affine(self.space.as_points(points))
            return np.tensordot(
                self.space.jacobian(self.theta, flowed, t=-1.0), np.linalg.inv(self.matrix), 1
            )
        return np.tensordot(self.space.jacobian(self.theta, points), self.matrix, (1, 1)).swapaxes(1, 2)

    def _undo_affine(self, points: Array) -> Array:
        undo = np.linalg.inv(self.matrix)
        return _apply(undo, -(undo @ self.offset[..., None])[..., 0], points)


def _apply(matrix: Array, offset: Array, points: Array) -> Array:
    if matrix.ndim == 2:
        return apply_affine(matrix, offset, points)
    moved = points @ np.ascontiguousarray(matrix.swapaxes(-1, -2))
    for axis in range(moved.shape[-1]):  # NumPy broadcasts slowly along so short an axis
        moved[..., axis] += offset[..., axis, None]
    return moved

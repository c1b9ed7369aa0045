"""Biconjugate gradients, for nonsymmetric and indefinite matrices, on a block of vectors at once."""

import math

import numpy as np

from mpicpab.arrays import Array
from mpicpab.linalg.iteration import Iteration, Stalled
from mpicpab.linalg.operators import Operator

_CEILING = 1e14  # a residual that has grown by this much has lost every digit


class BiCG(Iteration):
    """`inverse` approximates the inverse of the matrix. Each vector has a shadow under the transpose."""

    def __init__(self, operator: Operator, rhs: Array | float, start: Array, inverse: Operator) -> None:
        self.inverse = inverse
        self.x = np.empty(start.shape)
        self._transposed = operator.times if operator.is_symmetric else operator.transposed_times
        self._patience = 200 + 30 * math.isqrt(operator.layout.size)
        super().__init__(operator, rhs, start)

    def _resume(self, residual: Array) -> None:
        self._r = residual.copy()
        self._begin(residual.copy())
        self._ceilings = _CEILING * self.norms
        self._best, self._best_step = self.norms, self.steps

    def _begin(self, shadow: Array) -> None:
        self._r_shadow, self._rho = shadow, np.zeros(shadow.shape[1])
        self._p, self._p_shadow = np.zeros(shadow.shape), np.zeros(shadow.shape)
        self._turn()

    def step(self) -> None:
        active = (self.floors < self.norms) & (self.norms < self._ceilings)
        if not active.any() or self.steps > 2 * self._best_step + self._patience:
            raise Stalled("the residual has stopped falling")
        q = self.operator.times(self._p)
        pq, pp, qq = self.layout.inner((self._p_shadow, q), (self._p_shadow, self._p_shadow), (q, q))
        if (active & ((abs(pq) <= 1e-15 * np.sqrt(pp) * np.sqrt(qq)) | (self._rho == 0))).any():
            # Structure can make these vanish, as at a saddle point. A random shadow has no structure.
            self._begin(self.layout.noise("shadow", len(pq), self.steps))
            return
        alpha = _ratio(self._rho * active, pq)
        self.x += alpha * self._p
        self._r -= alpha * q
        self._r_shadow -= alpha * self._transposed(self._p_shadow)
        self._turn(active)
        if (self.norms < 0.5 * self._best).any():
            self._best, self._best_step = np.minimum(self._best, self.norms), self.steps

    def _turn(self, active: Array | bool = True) -> None:
        """The next pair of directions."""
        z = self.inverse.times(self._r)
        rho, squares = self.layout.inner((self._r_shadow, z), (self._r, self._r))
        beta = _ratio(rho * active, self._rho)
        self._p *= beta
        self._p += z
        self._p_shadow *= beta
        self._p_shadow += self.inverse.transposed_times(self._r_shadow)
        self._rho, self.norms = rho, np.sqrt(squares)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom != 0)

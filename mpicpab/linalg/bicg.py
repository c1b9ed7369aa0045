"""Biconjugate gradients, for nonsymmetric and indefinite matrices, on a block of vectors at once.

The residual r, the direction p and q = A p each have a shadow, which does the same under the transpose.
"""

import math
from typing import Any

import numpy as np
from numpy import uintp

from mpicpab.arrays import Array
from mpicpab.jit import kernel
from mpicpab.linalg.iteration import Iteration, Stalled
from mpicpab.linalg.lanes import aligned_zeros, lanes_for, load, padded, store
from mpicpab.linalg.operators import Operator, Sparse

X, R, P, Q, R_SHADOW, P_SHADOW, Q_SHADOW = range(7)
_CEILING = 1e14  # a residual that has grown by this much has lost every digit


class BiCG(Iteration):
    """`weights` multiply the residual: they are the inverse of the preconditioner."""

    def __init__(self, operator: Operator, rhs: Array | float, start: Array, weights: Array) -> None:
        count, self._columns = start.shape
        width = padded(self._columns)
        ghosts = operator.halo.size if isinstance(operator, Sparse) else 0
        self._weights, self._lanes = weights, lanes_for(width)
        self._vectors = aligned_zeros((7, count + ghosts, width))
        self._used = self._vectors[:, :count, : self._columns]
        self._scalars = np.zeros((1, width))
        self.x, self.r = self._used[X], self._used[R]
        self._patience = 200 + 30 * math.isqrt(operator.layout.size)
        super().__init__(operator, rhs, start)

    def _resume(self, residual: Array) -> None:
        self._used[R] = residual
        self._begin(residual)
        self._ceilings = _CEILING * self.norms
        self._best, self._best_step = self.norms, self.steps

    def _begin(self, shadow: Array) -> None:
        self._used[R_SHADOW] = shadow
        self._rho = np.zeros(self._columns)
        self._move(self._rho)

    def step(self) -> None:
        active = (self.floors < self.norms) & (self.norms < self._ceilings)
        if not active.any() or self.steps > 2 * self._best_step + self._patience:
            raise Stalled("the residual has stopped falling")
        pq, pp, qq = self._multiply()
        if (active & ((abs(pq) <= 1e-15 * np.sqrt(pp) * np.sqrt(qq)) | (self._rho == 0))).any():
            # Structure can make these vanish, as at a saddle point. A random shadow has no structure.
            self._begin(self.layout.noise("shadow", self._columns, self.steps))
            return
        self._move(_ratio(self._rho * active, pq))
        if (self.norms < 0.5 * self._best).any():
            self._best, self._best_step = np.minimum(self._best, self.norms), self.steps

    def _multiply(self) -> Array:
        """Set q and its shadow. Returns the shadow of p times q, and the squares of the two."""
        operator, used, vectors = self.operator, self._used, self._vectors
        if not isinstance(operator, Sparse):
            used[Q] = operator.times(used[P])
            used[Q_SHADOW] = operator.adjoint_times(used[P_SHADOW])
            return self.layout.inner((used[P_SHADOW], used[Q]), (used[P_SHADOW],) * 2, (used[Q],) * 2)
        matrix, halo, count = operator.matrix, operator.halo, self.layout.count
        sums = np.zeros((3, vectors.shape[2]))
        halo.exchange(vectors[P, halo.edge], vectors[P, count:])
        _both_products(vectors, sums, self._lanes, matrix.indptr, matrix.indices, matrix.data)
        halo.add_back(vectors[Q_SHADOW, count:], vectors[Q_SHADOW])
        return self.layout.ranks.sum(sums)[:, : self._columns]

    def _move(self, alpha: Array) -> None:
        """Step by `alpha`, then turn to the next pair of directions."""
        sums = np.zeros((2, self._vectors.shape[2]))
        self._scalars[0, : self._columns] = alpha
        _step(self._vectors, self._weights, self._scalars, sums, self._lanes)
        rho, squares = self.layout.ranks.sum(sums)[:, : self._columns]
        self._scalars[0, : self._columns] = _ratio(rho * (alpha != 0), self._rho)
        _turn(self._vectors, self._weights, self._scalars, self._lanes)
        self._rho, self.norms = rho, np.sqrt(squares)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom != 0)


@kernel
def _both_products(
    vectors: Array, sums: Array, lanes: Any, starts: Array, columns: Array, values: Array
) -> None:
    """Each entry is read once, for the product and for the transpose's."""
    p, q, p_shadow, q_shadow = vectors[P], vectors[Q], vectors[P_SHADOW], vectors[Q_SHADOW]
    q_shadow[:] = 0
    for c in range(0, p.shape[1], len(lanes)):
        zero = pq = pp = qq = load(sums, 0, c, lanes)
        entry = uintp(0)
        for i in range(uintp(len(starts) - 1)):
            total, shadow = zero, load(p_shadow, i, c, lanes)
            end = uintp(starts[i + uintp(1)])
            while entry != end:
                j, value = columns[entry], values[entry]
                total = total + value * load(p, j, c, lanes)
                store(q_shadow, j, c, load(q_shadow, j, c, lanes) + value * shadow)
                entry += uintp(1)
            store(q, i, c, total)
            pq, pp, qq = pq + shadow * total, pp + shadow * shadow, qq + total * total
        store(sums, 0, c, pq)
        store(sums, 1, c, pp)
        store(sums, 2, c, qq)


@kernel
def _step(vectors: Array, weights: Array, alphas: Array, sums: Array, lanes: Any) -> None:
    r, q, r_shadow, q_shadow = vectors[R], vectors[Q], vectors[R_SHADOW], vectors[Q_SHADOW]
    x, p = vectors[X], vectors[P]
    for c in range(0, x.shape[1], len(lanes)):
        alpha = load(alphas, 0, c, lanes)
        rho = rr = load(sums, 0, c, lanes)
        for i in range(uintp(len(weights))):
            residual = load(r, i, c, lanes) - alpha * load(q, i, c, lanes)
            shadow = load(r_shadow, i, c, lanes) - alpha * load(q_shadow, i, c, lanes)
            store(x, i, c, load(x, i, c, lanes) + alpha * load(p, i, c, lanes))
            store(r, i, c, residual)
            store(r_shadow, i, c, shadow)
            rho, rr = rho + weights[i] * residual * shadow, rr + residual * residual
        store(sums, 0, c, rho)
        store(sums, 1, c, rr)


@kernel
def _turn(vectors: Array, weights: Array, betas: Array, lanes: Any) -> None:
    for r, p in ((vectors[R], vectors[P]), (vectors[R_SHADOW], vectors[P_SHADOW])):
        for c in range(0, p.shape[1], len(lanes)):
            beta = load(betas, 0, c, lanes)
            for i in range(uintp(len(weights))):
                store(p, i, c, weights[i] * load(r, i, c, lanes) + beta * load(p, i, c, lanes))

"""Conjugate gradients with a diagonal preconditioner, on a block of vectors at once.

The columns are independent CG runs that share each pass over the matrix, and each step's one reduction.
"""

import numpy as np

from mpicpab.arrays import Array
from mpicpab.linalg import sweeps
from mpicpab.linalg.iteration import SINGULAR, Iteration, NotDefinite, Stalled, default_limit
from mpicpab.linalg.lanes import aligned_zeros, lanes_for, padded
from mpicpab.linalg.operators import Operator, Sparse
from mpicpab.linalg.scaling import jacobi_weights
from mpicpab.linalg.sweeps import ALPHA, BETA, RR, P, Q, R, X


class CG(Iteration):
    """`weights` multiply the residual: they are the inverse of the preconditioner."""

    def __init__(self, operator: Operator, rhs: Array | float, start: Array, weights: Array) -> None:
        count, self._columns = start.shape
        width = padded(self._columns)
        ghosts = operator.halo.size if isinstance(operator, Sparse) else 0
        self.weights = weights
        self._lanes = lanes_for(width)
        self._vectors = aligned_zeros((4, count + ghosts, width))
        self._scalars = np.zeros((4, width))
        self._used = self._vectors[:, :count, : self._columns]
        self.x, self.r = self._used[X], self._used[R]
        super().__init__(operator, rhs, start)

    def _resume(self, residual: Array) -> None:
        self._used[R] = residual
        self._scalars[[ALPHA, BETA]] = 0
        self._move()

    def step(self) -> None:
        verdict = sweeps.choose_step(self._sums, self.floors, self._scalars)
        if verdict == sweeps.INDEFINITE:
            raise NotDefinite
        if verdict == sweeps.SINGULAR:
            raise Stalled(SINGULAR)
        self._move()

    def _move(self) -> None:
        """x += alpha p;  r -= alpha q;  p = weights r + beta p;  q = A p;  then all inner products."""
        operator, vectors, lanes = self.operator, self._vectors, self._lanes
        sums = np.zeros((5, vectors.shape[2]))
        if isinstance(operator, Sparse):
            if self.layout.ranks.size > 1:
                self._send_direction(operator)
            sweeps.sweep(vectors, self.weights, self._scalars, sums, lanes, *operator.triangle)
        else:
            sweeps.update(vectors, self.weights, self._scalars, lanes)
            self._used[Q] = operator.times(self._used[P])
            sweeps.add_sums(vectors, self.weights, sums, lanes)
        self._sums = self.layout.ranks.sum(sums)
        self.norms = np.sqrt(self._sums[RR, : self._columns])

    def _send_direction(self, operator: Sparse) -> None:
        """The neighbours need the new direction before the sweep has made it, so the edge goes first."""
        edge = self._vectors.take(operator.halo.edge, axis=1)
        sweeps.update(edge, self.weights.take(operator.halo.edge), self._scalars, self._lanes)
        operator.halo.exchange(edge[P], self._vectors[P, self.layout.count :])


def solve_block(
    operator: Operator, rhs: Array, rtol: float, maxiter: int | None = None
) -> tuple[Array, bool]:
    """Solve a positive definite system for this rank's rows of a block, (count, k).

    Returns the solution, and whether each column's true residual is within `rtol` of its right-hand side.
    """
    limit = default_limit(operator.layout.size) if maxiter is None else maxiter
    cg = CG(operator, rhs, np.zeros(rhs.shape), jacobi_weights(operator))
    try:
        converged = cg.converge(rtol * cg.norms, limit)
    except NotDefinite:
        converged = False
    return cg.x.copy(), converged

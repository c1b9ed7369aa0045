"""The Gauss-Newton system, (gram / sigma^2 + prior precision) x = rhs, solved in the way that suits its size.

Every rank of the team passes and receives whole right-hand sides (dim,) or (dim, k).
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from mpicpab.arrays import Array
from mpicpab.cpab.prior import sparse_factor
from mpicpab.errors import Failure
from mpicpab.parallel.ranks import Ranks

_TOLERANCE = 1e-4
_MAX_ITERATIONS = 1500
_FILLED = 6000  # parameters up to which the factor is so full that a dense one is faster


class DenseSystem:
    def __init__(self, matrix: Array) -> None:
        # The rounding of a huge data term can outweigh the prior; this is just enough to cover it.
        matrix[np.diag_indices_from(matrix)] *= 1 + 1e-14
        self.factor, failed = linalg.lapack.dpotrf(matrix, lower=True)
        if failed:
            raise Failure(
                "the noise is too small beside the prior for float64; raise sigma or lower amplitude"
            )
        self.log_determinant = 2 * float(np.log(self.factor.diagonal()).sum())

    def solve(self, rhs: Array) -> Array:
        return linalg.cho_solve((self.factor, True), rhs, check_finite=False)

    def whiten(self, rhs: Array) -> Array:
        """Columns whose inner products are those of `rhs` under the inverse of the matrix."""
        return linalg.solve_triangular(self.factor, rhs, lower=True, check_finite=False)

    def norm(self, vector: Array) -> float:
        """The length of a vector in standard deviations."""
        return float(np.linalg.norm(vector @ self.factor))

    def blocks(self, slope: Any, size: int) -> Array:
        """The diagonal blocks of slope @ inverse @ slope.T: the covariance of each fitted point."""
        if sparse.issparse(slope):
            white = slope @ linalg.lapack.dtrtri(self.factor, lower=True)[0].T
        else:
            white = self.whiten(slope.T).T
        white = white.reshape(-1, size, white.shape[1])
        return white @ white.swapaxes(1, 2)

    def trace(self, other: Array) -> float:
        """The trace of the inverse times a symmetric matrix."""
        lower = linalg.lapack.dpotri(self.factor, lower=True)[0]
        return float(2 * np.vdot(lower.T, other) - lower.diagonal() @ other.diagonal())


class SparseSystem:
    """Distributed conjugate gradients where the pairs pin down every vertex, and a factorisation elsewhere.

    Across a gap in the data the prior alone acts, and its condition number is out of CG's reach.
    """

    def __init__(self, gram: sparse.sparray, precision: sparse.sparray, team: Ranks, plentiful: bool) -> None:
        self.team, self.rows = team, team.slice(precision.shape[0])
        own = np.zeros(precision.shape[0])
        own[self.rows] = 1
        self.share = sparse.csr_array(gram + sparse.diags_array(own) @ precision)
        self.iterative = plentiful and np.mean(team.sum(gram.diagonal()) == 0) < 0.02

    def solve(self, rhs: Array) -> Array:
        from mpicpab.linalg.cg import solve_block

        if self.iterative:
            scale = self._scale[self.rows, None]
            mine = np.ascontiguousarray(rhs.reshape(len(rhs), -1)[self.rows] * scale)
            solution, converged = solve_block(self._operator, mine, _TOLERANCE, _MAX_ITERATIONS)
            self.iterative = bool(np.all(converged))
            if self.iterative:
                return self.team.allgather(solution * scale).reshape(rhs.shape)
        return self._factor.solve(rhs)

    def blocks(self, slope: Any, size: int) -> Array:
        """The diagonal blocks of slope @ inverse @ slope.T: the covariance of each fitted point."""
        parts = []
        for start in range(0, slope.shape[0], 32 * size):
            rows = slope[start : start + 32 * size].toarray()
            solved = self.solve(rows.T).T.reshape(-1, size, rows.shape[1])
            parts.append(rows.reshape(solved.shape) @ solved.swapaxes(1, 2))
        return np.concatenate(parts)

    @cached_property
    def _operator(self) -> Any:
        from mpicpab.linalg.operators import summed

        share = self.share
        values = share.data * self._scale[share.indices] * np.repeat(self._scale, np.diff(share.indptr))
        return summed(sparse.csr_array((values, share.indices, share.indptr), share.shape), self.team)

    @cached_property
    def _scale(self) -> Array:
        """It makes the diagonal 1, so that the residual weighs parameters of different units alike."""
        return self.team.sum(self.share.diagonal()) ** -0.5

    @cached_property
    def _factor(self) -> Any:
        share = self.share.tocoo()
        values, rows, columns = (
            self.team.allgather(part) for part in (share.data, *np.array(share.coords, np.int64))
        )
        whole = sparse.coo_array((values, (rows, columns)), shape=share.shape)
        return DenseSystem(whole.toarray()) if whole.shape[0] <= _FILLED else sparse_factor(whole)

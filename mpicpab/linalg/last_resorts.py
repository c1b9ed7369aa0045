"""What solves a system on which BiCG stalls: LU if it is small, and otherwise the normal equations."""

import warnings

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.linalg.cg import CG
from mpicpab.linalg.iteration import SINGULAR, Iteration, NotDefinite, Stalled
from mpicpab.linalg.operators import Operator, Rows


def dense_inverse(operator: Operator, rows: Array, columns: Array) -> Operator:
    """The inverse, by LU with the given factors for the rows and the columns."""
    from scipy import linalg

    layout = operator.layout
    left, right = layout.whole(rows), layout.whole(columns)
    scaled = left[:, None] * operator.dense("a direct solve") * right

    def invert() -> Array:
        with warnings.catch_warnings(action="ignore"):
            inverse = linalg.lu_solve(linalg.lu_factor(scaled), np.eye(layout.size), check_finite=False)
            if not np.linalg.norm(inverse, 1) * np.linalg.norm(scaled, 1) < 1e15:
                raise InputError(SINGULAR)
        return right[:, None] * inverse * left

    return Rows(layout, layout.ranks.on_root(invert)[layout.rows])


class Craig(Iteration):
    """CG on A C A^T y = r, with x moving by C A^T y: BayesCG's mean under a diagonal prior C.

    It cannot break down, but it squares the condition number.
    """

    def __init__(
        self, operator: Operator, rhs: Array | float, start: Array, rows: Array, columns: Array
    ) -> None:
        self._weights, self._prior = rows**2, columns[:, None] ** 2
        self.x = np.empty(start.shape)
        super().__init__(operator, rhs, start)

    def _lift(self, y: Array) -> Array:
        transposed = self.operator.times if self.operator.is_symmetric else self.operator.transposed_times
        return self._prior * transposed(y)

    def _resume(self, residual: Array) -> None:
        def times(y: Array) -> Array:
            return self.operator.times(self._lift(y))

        self._cg = CG(Operator(self.layout, times, times), residual, np.zeros(residual.shape), self._weights)
        self.norms = self._cg.norms

    def step(self) -> None:
        try:
            self._cg.step()
        except (NotDefinite, Stalled):
            raise Stalled("the matrix is singular, or too ill-conditioned for its preconditioner") from None
        self.norms = self._cg.norms

    def advance(self, targets: Array | float, limit: int) -> bool:
        arrived = super().advance(targets, limit)
        self.x += self._lift(self._cg.x)
        self._cg.x[:] = 0
        return arrived

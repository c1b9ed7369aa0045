"""Right preconditioning: solve A M y = r, and move x by M y.

It serves the caller's preconditioner, and what is left when BiCG stalls: LU, or the normal equations.
"""

import warnings

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.linalg.bicg import BiCG
from mpicpab.linalg.cg import CG
from mpicpab.linalg.iteration import SINGULAR, Iteration, Method, NotDefinite, Stalled
from mpicpab.linalg.operators import Operator, Product, Rows
from mpicpab.linalg.scaling import equilibrate


class Lifted(Iteration):
    """`inner` iterates on y, and `lift` applies M."""

    def __init__(
        self, operator: Operator, rhs: Array | float, start: Array, inner: Method, lift: Product
    ) -> None:
        self._method, self._lift = inner, lift
        self.x = np.empty(start.shape)
        super().__init__(operator, rhs, start)

    def _resume(self, residual: Array) -> None:
        self._inner = self._method(residual, np.zeros(residual.shape))
        self.r, self.norms = self._inner.r, self._inner.norms

    def step(self) -> None:
        try:
            self._inner.step()
        except (NotDefinite, Stalled):
            raise Stalled("the matrix is singular, or too ill-conditioned for its preconditioner") from None
        self._inner.steps += 1
        self.norms = self._inner.norms

    def advance(self, targets: Array | float, limit: int) -> bool:
        arrived = super().advance(targets, limit)
        self.x += self._lift(self._inner.x)
        self._inner.x[:] = 0
        return arrived


def preconditioned(operator: Operator, inverse: Operator, entries: Operator | None = None) -> Method:
    """BiCG, where `inverse` approximates the inverse of the matrix. `entries` is a stored copy of it."""
    stored = entries or operator
    product = Operator(
        operator.layout,
        lambda y: stored.times(inverse.times(y)),
        lambda y: inverse.adjoint_times(stored.adjoint_times(y)),
    )
    ones = np.ones(operator.layout.count)
    return lambda rhs, start: Lifted(
        operator, rhs, start, lambda r, y: BiCG(product, r, y, ones), inverse.times
    )


def direct(operator: Operator) -> Method:
    """Dense LU of the equilibrated matrix, refined by iteration."""
    from scipy import linalg

    layout = operator.layout
    dense = Rows(layout, operator.times(layout.identity("a direct solve")))
    left, right = map(layout.whole, equilibrate(dense))
    rows = layout.ranks.gather(dense.rows)

    def invert() -> Array:
        scaled = left[:, None] * rows * right
        with warnings.catch_warnings(action="ignore"):
            inverse = linalg.lu_solve(linalg.lu_factor(scaled), np.eye(layout.size), check_finite=False)
            if not np.linalg.norm(inverse, 1) * np.linalg.norm(scaled, 1) < 1e15:
                raise InputError(SINGULAR)
        return right[:, None] * inverse * left

    return preconditioned(operator, Rows(layout, layout.ranks.on_root(invert)[layout.rows]), dense)


def craig(operator: Operator) -> Method:
    """CG with M = C A^T: BayesCG's mean for a diagonal C. It cannot break down, but it is slow."""
    rows, columns = equilibrate(operator)
    prior = columns[:, None] ** 2

    def lift(y: Array) -> Array:
        return prior * operator.adjoint_times(y)

    def times(y: Array) -> Array:
        return operator.times(lift(y))

    normal = Operator(operator.layout, times, times)
    return lambda rhs, start: Lifted(operator, rhs, start, lambda r, y: CG(normal, r, y, rows**2), lift)

"""What every iterative method shares: it steps until its own residual is small, then checks the true one."""

from collections.abc import Callable

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.linalg.operators import Operator

Watcher = Callable[[int, Array], None]  # is told the number of steps and the residual norms
_FLOOR = 1e-20  # a recurrence that has shrunk its residual by this much holds only rounding error


class Breakdown(InputError):
    """The method cannot go on with this matrix, though another might."""


class Iteration:
    """Solves A x = rhs for each column of a block, (count, k), from `start`.

    A method supplies `step` and `_resume`, and keeps `x` and its running residual `norms` up to date.
    """

    x: Array
    norms: Array

    def __init__(self, operator: Operator, rhs: Array | float, start: Array) -> None:
        self.operator, self.layout, self.rhs = operator, operator.layout, rhs
        self.steps = 0
        self.exhausted = False  # set by a method that can take no further step
        self.watch: Watcher | None = None
        self.x[:] = start
        self.restart(self.residual())

    def step(self) -> None:
        raise NotImplementedError

    def _resume(self, residual: Array) -> None:
        raise NotImplementedError

    def residual(self) -> Array:
        """The true residual, computed afresh."""
        product = self.operator.times(self.x)
        return np.subtract(self.rhs, product, out=product)

    def restart(self, residual: Array) -> None:
        self._resume(residual)
        #: A column whose residual norm is down to its floor is left as it is.
        self.floors = _FLOOR * self.norms

    def advance(self, targets: Array | float, limit: int) -> bool:
        """Step until the running residuals meet `targets`, or `limit` steps have been taken in all."""
        targets = np.maximum(targets, self.floors)
        while not (self.norms <= targets).all():
            if self.steps >= limit or self.exhausted:
                return False
            self.step()
            self.steps += 1
            if self.watch:
                self.watch(self.steps, self.norms)
        return True

    def converge(self, targets: Array | float, limit: int) -> bool:
        """Whether the true residuals meet `targets`. Restart if rounding has led us astray."""
        aim, previous = targets, np.inf
        while True:
            arrived = self.advance(aim, limit)
            residual = self.residual()
            self.true_norms = self.layout.norms(residual)
            missed = ~(self.true_norms <= targets)
            if not (arrived and (missed & (self.true_norms < 0.8 * previous)).any()):
                return not missed.any()
            aim, previous = 0.5 * targets, self.true_norms
            self.restart(residual)


def default_limit(size: int) -> int:
    """Rounding can delay a Krylov method far beyond the `size` steps that theory promises."""
    return 10 * size + 20_000

"""What every iterative method shares: it steps until its own residual is small, then checks the true one."""

from collections.abc import Callable

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.linalg.operators import Operator

Watcher = Callable[[int, Array], None]  # is told the number of steps and the residual norms
SINGULAR = "the matrix is singular, or too close to singular for double precision"
ROUNDING = "rounding error keeps the residual above the tolerance"
_FLOOR = 1e-20  # a recurrence that has shrunk its residual by this much holds only rounding error


class NotDefinite(InputError):
    """A method for positive definite matrices has met another kind."""

    def __str__(self) -> str:
        return "this method needs a symmetric positive definite matrix, and this is not one; use the default"


class Stalled(Exception):
    """A method can take no further step, and the message says why."""


class Iteration:
    """Solves A x = rhs for each column of a block, (count, k), from `start`.

    A method supplies `step` and `_resume`, and keeps `x`, its running residual `r` and `norms` up to date.
    """

    x: Array
    r: Array
    norms: Array

    def __init__(self, operator: Operator, rhs: Array | float, start: Array) -> None:
        self.operator, self.layout, self.rhs = operator, operator.layout, rhs
        self.steps = 0
        self.trouble = ""  # why it stalled
        self.watch: Watcher | None = None
        self.x[:] = start
        self.restart(self.residual() if self.layout.anywhere(start) else rhs - start)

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
        while np.count_nonzero(self.norms <= targets) < len(targets):
            if self.steps >= limit or self.trouble:
                return False
            try:
                self.step()
            except Stalled as reason:
                self.trouble = str(reason)
                return False
            self.steps += 1
            if self.watch:
                self.watch(self.steps, self.norms)
        return True

    def refuse_singular(self) -> None:
        if self.trouble == SINGULAR:
            raise InputError(SINGULAR)

    def converge(self, targets: Array | float, limit: int) -> bool:
        """Whether the true residuals meet `targets`. It restarts while rounding misleads the running ones."""
        aim = targets
        previous: Array | float = np.inf
        while True:
            arrived = self.advance(aim, limit)
            residual = self.residual()
            self.true_norms = self.layout.norms(residual)
            missed = ~(self.true_norms <= targets)
            if not (arrived and (missed & (self.true_norms < 0.8 * previous)).any()):
                if arrived and missed.any():
                    self.trouble = ROUNDING
                return not missed.any()
            aim, previous = 0.5 * targets, self.true_norms
            self.restart(residual)


Method = Callable[[Array | float, Array], Iteration]  # starts an iteration on (rhs, start)


def default_limit(size: int) -> int:
    """Rounding can delay a Krylov method far beyond the `size` steps that theory promises."""
    return 10 * size + 20_000

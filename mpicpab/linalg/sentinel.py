"""A run on A y = 0 from a random start. Its error is y itself, so it shows how much a residual can hide."""

import numpy as np

from mpicpab.errors import InputError
from mpicpab.linalg.iteration import SINGULAR, Method
from mpicpab.linalg.scaling import unit_diagonal
from mpicpab.linalg.system import System

_GONE = 1e-3  # each eigenvector's share of the start is a standard normal, so below this none is left
_NULL = 1e-14  # a vector that the matrix shrinks by this much more than its scrambled copy is a null vector
_NEARLY_NULL = 1e-10  # and by this much, if the method then breaks down on it
_MANY = f"{SINGULAR}; with draws=0 you get one solution of many"


class Sentinel:
    def __init__(self, system: System, method: Method) -> None:
        self._layout, self._units = system.layout, unit_diagonal(system.operator)
        self._patience = system.limit(system.layout.size)
        self._run = method(0.0, self._units * system.layout.noise("sentinel"))
        system.follow(self._run, "error bars, seeking slow modes", self._run.norms)
        self._size, self._gain, self._worst = np.inf, 1.0, 0.0
        self._inspect()

    def error_per_residual(self, steps: int) -> float:
        """The largest ratio seen in `steps` in all. A singular matrix is refused."""
        run = self._run
        while self._size > _GONE:
            # If y stands still while its residual falls, it may be a null vector: follow it to the end.
            if not run.advance(self._aim, 4 * steps + self._patience if self._stands_still else steps):
                run.refuse_singular()
                if run.trouble and self._gain <= _NEARLY_NULL:
                    raise InputError(_MANY)
                return max(self._worst, self._layout.norms(run.x)[0] / run.norms[0])
            self._inspect()
        return self._worst

    def _inspect(self) -> None:
        run, norms = self._run, self._layout.norms
        residual = run.residual()
        residual_norm = norms(residual)[0]
        before, self._size = self._size, norms(run.x / self._units)[0]
        if self._size <= _GONE:
            return
        self._stands_still = abs(before - self._size) < 0.05 * self._size
        if self._stands_still:
            scrambled = run.operator.times(run.x * self._layout.noise("scramble"))
            self._gain = norms(self._units * residual)[0] / (norms(self._units * scrambled)[0] or 1)
        if self._gain <= _NULL or not residual_norm:
            raise InputError(_MANY)
        self._worst = max(self._worst, norms(run.x)[0] / residual_norm)
        if residual_norm > 2 * run.norms[0]:
            run.restart(residual)
        self._aim = 0.1 * run.norms

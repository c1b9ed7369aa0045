"""A run on A y = 0 from a random start. Its error is y itself, so it shows how much a residual can hide."""

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.linalg.iteration import SINGULAR, Method
from mpicpab.linalg.scaling import unit_diagonal
from mpicpab.linalg.system import System

_GONE = 1e-3  # each eigenvector's share of the start is a standard normal, so below this none is left
_NULL = 1e-14  # a vector that the matrix shrinks by this much more than its scrambled copy is a null vector
_NEARLY_NULL = 1e-10  # and by this much, if the method then breaks down on it
_SUSPECT = 1e-6  # a breakdown on a vector that it shrinks by this much is left to the next method
_MANY = f"{SINGULAR}; with draws=0 you get one solution of many"


class Sentinel:
    def __init__(self, system: System, method: Method) -> None:
        self._layout, self._units = system.layout, unit_diagonal(system.operator)
        self._patience = system.limit(system.layout.size)
        self._run = method(0.0, self._units * system.layout.noise("sentinel"))
        system.follow(self._run, "error bars, seeking slow modes", self._run.norms)
        self._size, self._gain, self._worst = np.inf, 1.0, np.zeros(2)
        self._latest = self._worst
        self._inspect()

    def hidden(self, residual: Array) -> float:
        """The error that `residual` can hide, by the largest ratios of the two that have been seen."""
        return float((np.maximum(self._worst, self._latest) * self._lengths(residual)).max())

    def advance(self, steps: int) -> None:
        """Go on to `steps` in all. A singular matrix is refused."""
        run = self._run
        while self._size > _GONE:
            # If y stands still while its residual falls, it may be a null vector: follow it to the end.
            if not run.advance(self._aim, 4 * steps + self._patience if self._stands_still else steps):
                run.refuse_singular()
                if run.trouble and self._gain <= _NEARLY_NULL:
                    raise InputError(_MANY)
                self._latest = self._layout.norms(run.x) / self._lengths(run.r)
                return
            self._inspect()

    @property
    def trouble(self) -> str:
        """Why the method broke down on what may be a null vector, if it did."""
        return self._run.trouble if self._gain <= _SUSPECT else ""

    def _lengths(self, residual: Array) -> Array:
        """In the caller's units, and at a unit diagonal, where large rows cannot drown small ones."""
        scaled = self._units * residual
        return np.sqrt(self._layout.inner((residual, residual), (scaled, scaled))[:, 0])

    def _inspect(self) -> None:
        run, norms = self._run, self._layout.norms
        residual = run.residual()
        residual_norm, scaled_norm = lengths = self._lengths(residual)
        before, self._size = self._size, norms(run.x / self._units)[0]
        if self._size <= _GONE:
            return
        self._stands_still = abs(before - self._size) < 0.05 * self._size
        if self._stands_still:
            scrambled = run.operator.times(run.x * self._layout.noise("scramble"))
            self._gain = scaled_norm / (norms(self._units * scrambled)[0] or 1)
        if self._gain <= _NULL or not residual_norm:
            raise InputError(_MANY)
        self._worst = np.maximum(self._worst, norms(run.x) / lengths)
        if residual_norm > 2 * run.norms[0] or run.norms[0] <= run.floors[0]:
            run.restart(residual)
        self._aim = 0.1 * run.norms

"""What a solve returns."""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.linalg.covariance import Covariance
from mpicpab.linalg.layout import TooLarge
from mpicpab.linalg.system import Answer, System
from mpicpab.options import whole
from mpicpab.parallel.streams import Streams


class Solution:
    """A posterior over the solution of A x = b. Vectors are whole or, with `local=True`, this rank's rows.

    The attributes and `interval` need no other rank. Every rank must call `sample` and `covariance_times`.
    """

    def __init__(self, system: System, answer: Answer) -> None:
        self.layout, self.options = system.layout, system.options
        self.method, self.iterations = answer.method, answer.iterations
        self.mean = self.layout.give(answer.mean)[:, 0]
        #: |b - A mean| / |b|, computed afresh.
        self.residual = float(answer.residual_norm / (system.rhs_norm or 1))
        self.converged = bool(answer.residual_norm <= self.options.rtol * system.rhs_norm)
        #: Why it did not converge.
        self.trouble = "" if self.converged else answer.trouble or "the iterations ran out"
        self.degrees_of_freedom = np.inf
        self.mean_rows, self._covariance = answer.mean, answer.covariance
        #: Why there are no error bars.
        self.lack = answer.lack
        self._variance: Array | None = None
        if answer.covariance and self.options.draws:
            try:
                variance, self.degrees_of_freedom = answer.covariance.variances(
                    system.streams, self.options.draws
                )
                self._variance = self.layout.give(variance)
                self.lack = ""
            except TooLarge as reason:
                self.lack = str(reason)

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else f"did not converge ({self.trouble})"
        return (
            f"{self.method} {verdict}: {self.iterations:,} iterations, relative residual {self.residual:.2e}"
        )

    @property
    def variance(self) -> Array:
        """The marginal variance of each unknown."""
        if self._variance is None:
            raise InputError(self.lack)
        return self._variance

    @property
    def sd(self) -> Array:
        return np.sqrt(self.variance)

    @property
    def covariance(self) -> Covariance:
        """The distributed covariance, which deals in this rank's rows."""
        if self._covariance is None:
            raise InputError(self.lack)
        return self._covariance

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """(low, high) for each unknown. Variances that come from a few draws get Student's wider quantile."""
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, not {level!r}")
        if self.degrees_of_freedom == np.inf:
            quantile = NormalDist().inv_cdf(0.5 + level / 2)
        else:
            from scipy.special import stdtrit

            quantile = stdtrit(self.degrees_of_freedom, 0.5 + level / 2)
        half = quantile * self.sd
        return self.mean - half, self.mean + half

    def sample(self, count: int | None = None, seed: int | None = None) -> Array:
        """Draws from the posterior, (count, unknowns)."""
        return self.layout.give(self.sample_rows(count, seed)).T

    def sample_rows(self, count: int | None = None, seed: int | None = None) -> Array:
        """This rank's rows of the draws, (rows, count)."""
        count = whole(0, 2**31)(self.options.draws if count is None else count)
        return self.mean_rows + self.covariance.draw(
            Streams(self.options.seed if seed is None else seed), count
        )

    def covariance_times(self, vectors: ArrayLike) -> Array:
        """The posterior covariance times a vector, or times each column of a block."""
        block = self.layout.take(vectors, "the vector", block=True)
        return np.array(self.layout.give(self.covariance.times(block))).reshape(np.shape(vectors))

"""The system that a method is given, and the answer that it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpicpab.arrays import Array
from mpicpab.linalg.covariance import Covariance
from mpicpab.linalg.iteration import Iteration, default_limit
from mpicpab.linalg.operators import Operator
from mpicpab.linalg.options import SolveOptions
from mpicpab.parallel.streams import Streams


@dataclass
class System:
    """A x = rhs, from `start`. Both are this rank's rows, (count, 1)."""

    operator: Operator
    rhs: Array
    start: Array
    options: SolveOptions
    progress: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        self.layout = self.operator.layout
        self.streams = Streams(self.options.seed)

    @cached_property
    def rhs_norm(self) -> float:
        return float(self.layout.norms(self.rhs)[0])

    def limit(self, default: int | None = None) -> int:
        if self.options.maxiter is not None:
            return self.options.maxiter
        return default_limit(self.layout.size) if default is None else default

    def follow(self, iteration: Iteration, stage: str, reference: Array | float) -> None:
        """Report the iteration's progress, with its residuals relative to `reference`."""
        reference = np.where(reference, reference, 1.0)

        def watch(steps: int, norms: Array) -> None:
            if self.progress and steps % 10 == 0:
                self.progress(f"{stage}: iteration {steps:,}, residual {(norms / reference).max():.2e}")

        iteration.watch = watch if self.progress else None

    def run(self, iteration: Iteration, limit: int | None = None) -> bool:
        """Iterate to the tolerance, and say whether the true residual meets it."""
        self.follow(iteration, "solving", self.rhs_norm)
        converged = iteration.converge(
            self.options.rtol * self.rhs_norm, self.limit() if limit is None else limit
        )
        iteration.refuse_singular()
        return converged


@dataclass
class Answer:
    """`mean` is this rank's rows, (count, 1). Without a `covariance`, `lack` says why there is none."""

    method: str
    mean: Array
    iterations: int
    residual_norm: float
    trouble: str
    covariance: Covariance | None = None
    lack: str = "there are no error bars with draws=0"

    @classmethod
    def of(cls, method: str, iteration: Iteration) -> "Answer":
        """Where an iteration on one vector has got to."""
        return cls(method, iteration.x.copy(), iteration.steps, iteration.true_norms[0], iteration.trouble)

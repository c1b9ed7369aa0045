"""Draws from the Gaussian approximation at the mode, which is all that a fine grid allows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.driver import State
from mpicpab.inference.mode import system
from mpicpab.inference.model import Model
from mpicpab.inference.options import FitOptions
from mpicpab.inference.outcome import Outcome
from mpicpab.inference.reference import Reference
from mpicpab.inference.systems import DenseSystem, SparseSystem
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

DRAWS = 256
DIRECT_LIMIT = 5000  # parameters up to which one factorisation is faster than iterating for every draw
_BATCH = 32


def reference_draws(reference: Reference, best: Array, options: FitOptions, ranks: Ranks) -> Outcome:
    """On a small grid the approximation is the reference itself."""
    rows, streams = ranks.slice(options.particles or 1000), Streams(options.seed)
    labels = reference.choose(streams.uniform("laplace", 0, rows, 1)[:, 0])
    return Outcome(
        best, np.hstack(reference.place(labels, streams.normal("laplace", 0, rows, reference.width))[:2])
    )


@dataclass(frozen=True, kw_only=True)
class Solved(State):
    OWNED = ("draws",)
    draws: Array
    count: int = 0


class Perturbation:
    """Each draw solves the Gauss-Newton system for a right-hand side whose covariance is the matrix."""

    name = "laplace"
    state = Solved

    def __init__(self, model: Model, mode: Array, options: FitOptions, ranks: Ranks) -> None:
        self.model, self.mode, self.streams = model, mode, Streams(options.seed)
        self.total = options.particles or DRAWS
        self.mine = np.r_[ranks.slice(self.total)]

    def start(self) -> Solved:
        return Solved(draws=np.tile(np.r_[self.mode, self.model.scales], (len(self.mine), 1)))

    def step(self, state: Solved) -> Solved:
        model, prior, first = self.model, self.model.prior, state.count
        (solver, curvature), width = self._system, min(_BATCH, self.total - first)
        rhs = np.zeros((model.dim, width))
        for block, errors, slope, _ in model.likelihood.weighted(self.mode, model.sigma):
            rows = slice(block.rows[0], block.rows[0] + len(errors))
            rhs += slope.T @ self.streams.normal("pairs", first, rows, errors.shape[1] * width).reshape(
                -1, width
            )
        rhs = model.likelihood.pairs.team.sum(rhs) * (
            math.sqrt(curvature / model.likelihood.redundancy) / model.sigma
        )
        rhs += (
            prior.root.T
            @ self.streams.normal("field", first, slice(0, prior.root.shape[0]), width)
            / model.amplitude
        )
        rhs += np.sqrt(prior.affine)[:, None] * self.streams.normal(
            "affine", first, slice(0, model.dim), width
        )
        kept = (first <= self.mine) & (self.mine < first + width)
        state.draws[kept, :-2] += solver.solve(rhs).T[self.mine[kept] - first]
        return replace(state, count=first + width, done=first + width == self.total)

    @cached_property
    def _system(self) -> tuple[DenseSystem | SparseSystem, float]:
        quadratic = self.model.likelihood.quadratic(self.mode, self.model.sigma)
        solver = system(self.model, quadratic)
        if isinstance(solver, SparseSystem) and self.model.dim <= DIRECT_LIMIT:
            solver.iterative = False
        return solver, quadratic.curvature

    def describe(self, state: Solved) -> str:
        return f"{state.count} of {self.total} draws"

    def outcome(self, state: Solved) -> Outcome:
        return Outcome(self.mode, state.draws)

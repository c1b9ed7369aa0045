"""Steepest descent on minus the log posterior, from restarts that are spread over the ranks."""

from dataclasses import dataclass, replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.driver import State
from mpicpab.inference.model import Model
from mpicpab.inference.options import FitOptions
from mpicpab.inference.outcome import Outcome
from mpicpab.inference.scoring import HOPELESS
from mpicpab.inference.systems import DenseSystem
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

_BURST = 10  # iterations between two looks at the progress
HEIGHT, RATE, PARAMETERS = 0, 1, slice(2, None)  # the columns of a restart


@dataclass(frozen=True, kw_only=True)
class Descents(State):
    restarts: Array
    history: Array  # (bursts, restarts): the log posterior
    iteration: int = 0


class Descent:
    name = "gd"
    state = Descents

    def __init__(self, model: Model, options: FitOptions, ranks: Ranks) -> None:
        self.model, self.options, self.ranks = model, options, ranks
        self.iterations = options.iterations or 500
        # "Steepest" needs a measure of length, since the parameters have different units. This one is fixed.
        gram = model.likelihood.quadratic(model.prior.mean, np.inf).gram
        self.metric = DenseSystem(np.diag(gram.diagonal() / model.sigma**2) + model.precision)

    def start(self) -> Descents:
        """The first restart is from the prior's mean, and the others from its draws."""
        model, count = self.model, self.options.restarts
        normals = Streams(self.options.seed).normal("gd", 0, slice(0, count), model.dim)
        normals[0] = 0
        starts = model.prior.mean + normals @ model.prior_factor
        heights = model.likelihood(starts, model.sigma) - model.prior.penalty(starts, model.amplitude)
        return Descents(restarts=np.column_stack([heights, np.ones(count), starts]), history=heights[None])

    def step(self, state: Descents) -> Descents:
        burst = min(_BURST, self.iterations - state.iteration)
        team = self.model.likelihood.pairs.team
        restarts = self.ranks.share_out(team, state.restarts, lambda restart: self._descend(restart, burst))
        done = state.iteration + burst == self.iterations or not restarts[:, RATE].any()
        history = np.vstack([state.history, restarts[:, HEIGHT]])
        return replace(
            state, restarts=restarts, history=history, iteration=state.iteration + burst, done=done
        )

    def _descend(self, restart: Array, iterations: int) -> Array:
        """Steps with Armijo's backtracking. A rate of 0 marks a restart that can gain no more."""
        model, height, rate, parameters = self.model, restart[HEIGHT], restart[RATE], restart[PARAMETERS]
        for _ in range(iterations if rate and height > -HOPELESS / 2 else 0):
            gradient = model.likelihood.gradient(parameters, model.sigma)
            gradient += model.prior.pull(parameters, model.amplitude)
            direction, rate = self.metric.solve(gradient), 2 * rate
            while (promise := rate * gradient @ direction) > 1e-6:
                if (trial := model.log_posterior(parameters + rate * direction)) > height + 0.1 * promise:
                    break
                rate /= 2
            else:
                return np.r_[height, 0.0, parameters]
            height, parameters = trial, parameters + rate * direction
        return np.r_[height, rate, parameters]

    def describe(self, state: Descents) -> str:
        best = state.history[-1].max()
        return f"iteration {state.iteration} of {self.iterations}, best log posterior {best:.1f}"

    def outcome(self, state: Descents) -> Outcome:
        iterations = np.minimum(_BURST * np.arange(len(state.history)), state.iteration)
        best = state.restarts[state.history[-1].argmax(), PARAMETERS]
        return Outcome(best, traces={"iteration": iterations, "log_posterior": state.history.T})

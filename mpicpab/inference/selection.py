"""Choosing the model: a climb from coarse grids to fine, which learns the scales on its way."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.space import Space
from mpicpab.inference import grids
from mpicpab.inference.driver import Driver, State
from mpicpab.inference.frame import find_frame
from mpicpab.inference.likelihood import DENSE_LIMIT, Likelihood, Quadratic
from mpicpab.inference.mode import Climb, ascend
from mpicpab.inference.model import Hyperprior, Model, ParameterPrior
from mpicpab.inference.noise import Noise
from mpicpab.inference.options import FitOptions
from mpicpab.inference.pairs import Pairs
from mpicpab.inference.scales import STEADY, Scaled, learn_length, learn_scales

# The hyperpriors' medians, as shares of the side, and the spreads of their logs.
_SIGMA, _AMPLITUDE, _LENGTH = 0.005, 0.03, 0.5
_SPREAD, _LENGTH_SPREAD = 1.5, 1.0
_LENGTHS = (1 / 40, 1.1)
_FLOOR = 1e-6  # of the side; under it a scale would be lost in the kernel's own error
_SCALES, PARAMETERS = slice(4), slice(4, None)  # of a setting
_ROUNDS = 30
_WORTHWHILE = 2.0  # the gain in predictive log score that earns a finer grid


@dataclass(frozen=True, kw_only=True)
class Choice(State):
    rung: int
    setting: Array  # sigma, amplitude, length and the pairs' redundancy, then the parameters
    coarser: Array  # the setting that the last rung ended with
    score: float = -math.inf  # of the last rung that was kept
    rounds: int = 0
    damping: float = 0.0
    final: bool = False  # the grid is chosen, and a sigma that the user fixed is in force


class Selection:
    state = Choice

    def __init__(self, pairs: Pairs, options: FitOptions, squared: bool = False) -> None:
        self.pairs, self.options, self.frame = pairs, options, find_frame(pairs, options, squared)
        self.name = "squared model" if squared else "model"
        if options.cells is None:
            self.grids = grids.candidates(np.ptp(self.frame.bounds, axis=1) * self.frame.stretch, pairs.count)
        else:
            self.grids = [options.cells] if options.prior_mean else grids.approach(options.cells)
        if options.needs_matrices:
            self.grids = [cells for cells in self.grids if grids.parameters(cells) <= DENSE_LIMIT]
        self._likelihood = lru_cache(2)(self._build_likelihood)
        self._prior = lru_cache(4)(self._build_prior)

    def start(self) -> Choice:
        length = self.options.length or _LENGTH * self.frame.side
        hyperprior = self._hyperprior(length, final=False)
        sigma = max(self.frame.misfit, hyperprior.floor[0])
        setting = np.r_[sigma, math.exp(hyperprior.centre[1]), length, 1.0, self._prior(0, length).mean]
        return Choice(rung=0, setting=setting, coarser=setting)

    def given(self) -> Choice | None:
        """The model at the prior's mean, if the user left nothing to choose."""
        options, rung = self.options, len(self.grids) - 1
        if not (options.cells and options.sigma and options.amplitude and options.length):
            return None
        setting = np.r_[
            options.sigma, options.amplitude, options.length, 1.0, self._prior(rung, options.length).mean
        ]
        return Choice(rung=rung, setting=setting, coarser=setting, final=True, done=True)

    def step(self, choice: Choice) -> Choice:
        """Linearise, learn the scales on that, and take one step."""
        model, parameters = self.model(choice), choice.setting[PARAMETERS]
        # Sigma falls gradually, or Student's t would give up on pairs that are not yet fitted.
        model = _with_floor(model, model.sigma / 3)
        likelihood = self._likelihood(choice.rung)
        quadratic = likelihood.quadratic(parameters, model.sigma)
        redundancy = quadratic.redundancy
        model, quadratic = (
            replace(model, likelihood=likelihood.discounted(redundancy)),
            quadratic.discounted(redundancy),
        )
        scaled = learn_scales(model, quadratic, parameters)
        choosing = self.options.length is None and model.likelihood.dense and not choice.final
        if choosing and choice.rounds in (1, 3):
            scaled = self._choose_length(scaled, choice.rung, quadratic, parameters)
        model = scaled.model
        climb = ascend(model, Climb(parameters, model.log_posterior(parameters), choice.damping), quadratic)

        setting = np.r_[model.scales, model.prior.length, redundancy, climb.parameters]
        steady = np.abs(np.log(setting[_SCALES] / choice.setting[_SCALES]) / [1, 1, 1, 2]).max() < 2 * STEADY
        tolerance = 1 + scaled.freedom * (0.01 if self.pairs.whole else 0.2)
        settled = steady and climb.settled(tolerance) and choice.rounds >= 3 * choosing
        choice = replace(choice, setting=setting, rounds=choice.rounds + 1, damping=climb.damping)
        if not settled and choice.rounds < _ROUNDS:
            return choice
        log_likelihood = climb.height + float(model.prior.penalty(climb.parameters, model.amplitude))
        return self._next_rung(choice, redundancy * log_likelihood - scaled.freedom)

    def describe(self, choice: Choice) -> str:
        return f"{'x'.join(map(str, self.grids[choice.rung]))} cells, noise {choice.setting[0]:.3g}"

    def model(self, choice: Choice) -> Model:
        sigma, amplitude, length, redundancy = choice.setting[_SCALES].tolist()
        hyperprior = self._hyperprior(length, choice.final)
        if choice.done:  # a scale that reached its floor stays there
            free = choice.setting[:2] > 1.5 * hyperprior.floor
            hyperprior = replace(hyperprior, spread=hyperprior.spread * free)
        return Model(
            self._likelihood(choice.rung).discounted(redundancy),
            self._prior(choice.rung, length),
            sigma,
            amplitude,
            hyperprior,
        )

    def _next_rung(self, choice: Choice, score: float) -> Choice:
        """Go finer while Akaike's `score` rises. Many pairs keep a finer grid that is about as good."""
        choice = replace(choice, rounds=0, damping=0.0)
        if choice.final:
            return replace(choice, done=True)
        gain = math.inf if self.options.cells else score - choice.score
        if gain > _WORTHWHILE and choice.rung + 1 < len(self.grids):
            setting = np.r_[choice.setting[_SCALES], self._refined(choice.rung, choice.setting[PARAMETERS])]
            return replace(choice, rung=choice.rung + 1, setting=setting, coarser=choice.setting, score=score)
        if gain < (_WORTHWHILE if self.pairs.whole else -_WORTHWHILE):
            choice = replace(choice, rung=choice.rung - 1, setting=choice.coarser)
        else:
            choice = replace(choice, score=score)
        sigma = self.options.sigma or choice.setting[0]
        same = abs(math.log(sigma / choice.setting[0])) < 2 * STEADY
        return replace(choice, setting=np.r_[sigma, choice.setting[1:]], final=True, done=same)

    def _refined(self, rung: int, parameters: Array) -> Array:
        coarse, fine = self._likelihood(rung).space, self._likelihood(rung + 1).space
        theta = fine.from_vertex_velocities(coarse.velocity(parameters[: coarse.dim], fine.vertices))
        return np.r_[theta, parameters[coarse.dim :]]

    def _choose_length(self, scaled: Scaled, rung: int, quadratic: Quadratic, parameters: Array) -> Scaled:
        side = self.frame.side

        def attempt(model: Model, factor: float) -> Scaled | None:
            length = model.prior.length * factor
            if not _LENGTHS[0] < length / side < _LENGTHS[1]:
                return None
            hyperprior = replace(self._hyperprior(length, final=False), floor=model.hyperprior.floor)
            amplitude = self.options.amplitude or model.amplitude * factor
            trial = Model(model.likelihood, self._prior(rung, length), model.sigma, amplitude, hyperprior)
            return learn_scales(trial, quadratic, parameters)

        return learn_length(
            scaled, attempt, lambda length: 0.5 * (math.log(length / side / _LENGTH) / _LENGTH_SPREAD) ** 2
        )

    def _hyperprior(self, length: float, final: bool) -> Hyperprior:
        """Until the grid is final, sigma also covers what the grid cannot follow, so it stays free."""
        side, zoom, sigma, amplitude = (
            self.frame.side,
            self.frame.zoom,
            self.options.sigma,
            self.options.amplitude,
        )
        centre = [sigma or _SIGMA * side * zoom, amplitude or _AMPLITUDE * min(length, side) / _LENGTH]
        fixed = np.array([bool(sigma) and final, bool(amplitude)])
        floor = [sigma or _FLOOR * side * zoom, _FLOOR * side]
        return Hyperprior(np.log(centre), np.where(fixed, 0.0, _SPREAD), np.array(floor))

    def _build_likelihood(self, rung: int) -> Likelihood:
        options = self.options
        space = Space(self.grids[rung], self.frame.bounds, str(options.boundary), options.volume_preserving)
        return Likelihood(self.pairs, space, Noise(str(options.noise), space.ndim), bool(options.affine))

    def _build_prior(self, rung: int, length: float) -> ParameterPrior:
        return ParameterPrior(self._likelihood(rung), self.frame, length, self.options.prior_mean)


def choose_model(selection: Selection, driver: Driver) -> tuple[Model, Array]:
    """The model and the parameters that the climb reached. Lopsided bounds are also tried as if square."""
    choice, options = driver.run(selection), selection.options
    if selection.frame.lopsided and not (options.cells or options.length or options.amplitude):
        squared = Selection(selection.pairs, options, squared=True)
        if (rival := driver.run(squared)).score > choice.score + 2 * _WORTHWHILE:
            selection, choice = squared, rival
    return selection.model(choice), choice.setting[PARAMETERS]


def _with_floor(model: Model, sigma: float) -> Model:
    floor = np.maximum(model.hyperprior.floor, [sigma, 0.0])
    return replace(model, hyperprior=replace(model.hyperprior, floor=floor))

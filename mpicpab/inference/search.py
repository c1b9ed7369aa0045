"""The search for every mode of the posterior that carries weight."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.driver import State
from mpicpab.inference.likelihood import Likelihood
from mpicpab.inference.mode import Climb, ascend, find_mode, system
from mpicpab.inference.model import Model
from mpicpab.inference.options import FitOptions
from mpicpab.inference.scoring import HOPELESS
from mpicpab.inference.systems import DenseSystem
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

_STEPS = 200
_SCOUT_STEPS = 60
_APART = 3.0  # standard deviations between modes that count as two
_NEGLIGIBLE = 7.0  # in log evidence, below the best mode's
_MOST = 4
_CLOSE = 0.003  # of the log posterior for each parameter, where a typical draw lies 0.5 below the mode


@dataclass(frozen=True, kw_only=True)
class Modes(State):
    parameters: Array  # (modes, dim), the weightiest first
    log_evidence: Array  # (modes,) by Laplace's approximation, at the model's scales
    heights: Array  # the log posterior after each step of the first climb
    damping: float = 0.0
    settled: bool = False


class Search:
    """Finish the climb that chose the model, then climb from other starts, spread over the ranks."""

    name = "mode"
    state = Modes

    def __init__(self, model: Model, parameters: Array, options: FitOptions, ranks: Ranks) -> None:
        self.model, self.first, self.options, self.ranks = model, parameters, options, ranks
        self.steps = (options.method in ("map", "laplace") and options.iterations) or _STEPS
        self.tolerance = (
            1e-3 if model.likelihood.pairs.whole and model.likelihood.dense else _CLOSE * model.dim
        )

    def start(self) -> Modes:
        height = self.model.log_posterior(self.first)
        return Modes(
            parameters=self.first[None], log_evidence=np.array([math.nan]), heights=np.array([height])
        )

    def step(self, modes: Modes) -> Modes:
        model, best = self.model, modes.parameters[0]
        if not modes.settled:
            quadratic = model.likelihood.quadratic(best, model.sigma)
            climb = ascend(model, Climb(best, modes.heights[-1], modes.damping), quadratic)
            settled = climb.settled(self.tolerance) or len(modes.heights) >= self.steps
            heights = np.append(modes.heights, climb.height)
            return replace(
                modes,
                parameters=climb.parameters[None],
                heights=heights,
                damping=climb.damping,
                settled=settled,
            )
        if not model.likelihood.dense:
            return replace(modes, done=True)
        found = [
            best,
            *(
                find_mode(model, rival, _STEPS, tolerance=self.tolerance).parameters
                for rival in self._rivals(best)
            ),
        ]
        parameters, log_evidence = _distinct(model, found)
        return replace(modes, parameters=parameters, log_evidence=log_evidence, done=True)

    def describe(self, modes: Modes) -> str:
        return f"step {len(modes.heights) - 1}, log posterior {modes.heights[-1]:.1f}"

    def _rivals(self, best: Array) -> list[Array]:
        """Other modes of about the weight of `best`. Of many pairs, a sample is enough to find them."""
        scout, likelihood = self.model, self.model.likelihood
        if self.options.restarts == 1:
            return []
        if not likelihood.pairs.whole:
            sample = Likelihood(
                likelihood.pairs.sampled(), likelihood.space, likelihood.noise, likelihood.affine
            )
            scout = replace(scout, likelihood=sample)
            best = find_mode(scout, best, _SCOUT_STEPS).parameters
        hessian = _hessian(scout, best)

        def known(parameters: Array) -> bool:
            return hessian.norm(parameters - best) < _APART

        def climb(start: Array) -> Array:
            end = find_mode(scout, start, _SCOUT_STEPS, known, tolerance=0.02)
            return best if end.height < -HOPELESS / 2 else end.parameters

        kept, starts = best[None], self._starts(scout, best)
        for _ in range(2):  # the second round starts from the mirror image of each mode that the first found
            ends = self.ranks.share_out(Ranks(), starts, climb)
            kept = _distinct(scout, [*kept, *(end for end in ends if not known(end))])[0]
            starts = _mirrored(scout, kept[[not known(parameters) for parameters in kept]])
        return [parameters for parameters in kept if not known(parameters)]

    def _starts(self, model: Model, best: Array) -> Array:
        """The mirror image of the best flow, a fit to the pairs that it distrusts, and draws of the prior."""
        count, mean = self.options.restarts - 1, model.prior.mean
        draws = (
            Streams(self.options.seed).normal("starts", 0, slice(0, count), model.dim) @ model.prior_factor
        )
        draws[1::2] = -draws[: count - 1 : 2]
        return np.vstack([*_dissenting(model, best), _mirrored(model, best), mean + draws])[:count]


def _mirrored(model: Model, parameters: Array) -> Array:
    """The opposite field, with the same affine map."""
    return np.where(
        np.arange(model.dim) < model.prior.theta_dim, 2 * model.prior.mean - parameters, parameters
    )


def _dissenting(model: Model, best: Array) -> list[Array]:
    """Where the fit goes if it believes the pairs that Student's t set aside at `best`, or only those."""
    block, noise = model.likelihood.pairs.blocks[0], model.likelihood.noise
    errors, slope = model.likelihood.linearise(best, block)
    doubted = np.repeat(noise.trust(np.sum(errors**2, axis=1) / model.sigma**2) < 0.3, noise.ndim)
    starts = []
    for others in (1e-4, 0.1) if doubted.any() else ():
        weighted = slope.T * (np.where(doubted, 1.0, others) / model.sigma**2)
        starts.append(best + DenseSystem(weighted @ slope + model.precision).solve(weighted @ errors.ravel()))
    return starts


def _hessian(model: Model, parameters: Array) -> DenseSystem:
    solver = system(model, model.likelihood.quadratic(parameters, model.sigma))
    assert isinstance(solver, DenseSystem)
    return solver


def _distinct(model: Model, found: list[Array]) -> tuple[Array, Array]:
    """The modes that lie apart and carry weight, the weightiest first, and their log evidences."""
    hessians = [_hessian(model, parameters) for parameters in found]
    evidence = np.array(
        [
            model.log_evidence(model.log_posterior(p), h.log_determinant)
            for p, h in zip(found, hessians, strict=True)
        ]
    )
    kept: list[int] = []
    for i in np.argsort(-evidence.round(6), kind="stable"):
        apart = all(hessians[j].norm(found[i] - found[j]) >= _APART for j in kept)
        if apart and evidence[i] > evidence.max() - _NEGLIGIBLE and len(kept) < _MOST:
            kept.append(i)
    return np.array(found)[kept], evidence[kept]

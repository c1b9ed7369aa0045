"""Sequential Monte Carlo: temper from the reference to the posterior.

At temperature t the target is reference x (posterior / reference)^t. A particle is its reference's
normals, held as its position in a guide: a Gaussian fitted to the cloud, about which pCN moves it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.driver import State
from mpicpab.inference.guides import Guides
from mpicpab.inference.model import Model
from mpicpab.inference.options import FitOptions
from mpicpab.inference.outcome import Outcome
from mpicpab.inference.reference import Reference
from mpicpab.inference.tuning import (
    MIXED,
    affordable_sweeps,
    correlations,
    expected_sweeps,
    next_temperature,
    tuned_step,
)
from mpicpab.parallel.particles import effective_size, normalise, resample
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

LABEL, SIDE, EXCESS, RATIO, POSITION = 0, 1, 2, 3, slice(4, None)  # the columns of a particle
TRACES = ("temperature", "effective_sample_size", "sweeps", "acceptance", "step")
_LEAPS = 0.1  # the share of proposals that are fresh draws, which can change the mode
_VARIETY = 8  # of the steps' sizes: a particle far out in a tail needs short ones
_EXPLORE = 3000  # sweeps x parameters spent on exploring, however soon the particles seem mixed
_HANDFUL = 30  # fewer particles can neither shape their moves nor judge them; they make this many sweeps
_PATIENCE = 100  # sweeps spent on the slowest coordinate, once the rest have mixed


@dataclass(frozen=True, kw_only=True)
class Cloud(State):
    OWNED = ("particles", "anchors")
    particles: Array
    anchors: Array  # the particles as they were last resampled
    centres: Array  # of the guides
    factors: Array
    history: Array  # a row of TRACES for each temperature
    log_evidence: float = 0.0
    inflation: float = 1.0  # how many particles are worth one independent draw
    memory: float = 0.0  # the particles' typical correlation with their anchors
    clock: int = 0
    mixed: bool = True
    stuck: bool = False
    out_of_reach: bool = False

    @property
    def guides(self) -> Guides:
        return Guides(self.centres, self.factors)

    @property
    def normals(self) -> Array:
        return self.guides.normals(self.particles[:, SIDE], self.particles[:, POSITION])


class Tempering:
    name = "smc"
    state = Cloud

    def __init__(
        self, model: Model, reference: Reference, best: Array, options: FitOptions, ranks: Ranks
    ) -> None:
        self.model, self.reference, self.best, self.ranks = model, reference, best, ranks
        self.count, self.most_sweeps = options.particles or 1000, options.iterations or 2000
        self.rows, self.streams = ranks.slice(self.count), Streams(options.seed)
        self.sides = np.r_[self.rows] * 2 // self.count  # siblings are neighbours, so they stay together
        self.from_prior = options.start == "prior"
        self.budget = math.inf if options.iterations or options.start else affordable_sweeps(model)

    def start(self) -> Cloud:
        width, guides = self.reference.width, Guides.standard(self.reference.width)
        labels = self.reference.choose(self.streams.uniform("smc", 0, self.rows, 1)[:, 0])
        particles = self._particles(
            labels, self.sides, self.streams.normal("smc", 0, self.rows, width), guides
        )
        history = np.array([[0.0, self.count, 0, 1.0, 1.0]])
        return Cloud(particles=particles, anchors=particles, history=history, **guides._asdict())

    def step(self, cloud: Cloud) -> Cloud:
        cloud = replace(cloud, clock=cloud.clock + 1)
        cloud = self._warm(cloud) if cloud.mixed else self._sweep(cloud)
        if (
            not cloud.done
            and expected_sweeps(cloud.history[:, 0], cloud.history[:, 2], cloud.memory) > self.budget
        ):
            return replace(cloud, out_of_reach=True, done=True)
        return cloud

    def _warm(self, cloud: Cloud) -> Cloud:
        """Raise the temperature as far as the weights allow, and resample."""
        before, *_, step = cloud.history[-1]
        log_ratios = self.ranks.allgather(cloud.particles[:, RATIO], self.ranks.counts(self.count))
        temperature = next_temperature(log_ratios, before)
        weights, log_mean = normalise((temperature - before) * log_ratios)
        size = effective_size(weights)

        normals = cloud.normals
        guides = cloud.guides
        # Too few draws for the dimension would fit a worse guide than a reference from the mode is.
        if size > max(4 * self.reference.width, _HANDFUL) or (self.from_prior and self.count >= _HANDFUL):
            guides = guides.refitted(
                self.ranks, self.sides, normals, weights[self.rows], size / cloud.inflation
            )
        labels = cloud.particles[:, LABEL]
        particles = _table(
            labels, self.sides, guides.positions(self.sides, normals), normals, log_ratios[self.rows]
        )
        uniform = self.streams.uniform("resample", cloud.clock, slice(0, 1), 1).item()
        particles = resample(self.ranks, particles, weights, uniform)
        return replace(
            cloud,
            particles=particles,
            anchors=particles,
            centres=guides.centres,
            factors=guides.factors,
            history=np.vstack([cloud.history, [temperature, size, 0, 0.0, step]]),
            log_evidence=cloud.log_evidence + log_mean,
            inflation=cloud.inflation + self.count / size - 1,
            mixed=False,
        )

    def _sweep(self, cloud: Cloud) -> Cloud:
        """One pCN move of every particle."""
        temperature, size, sweeps, _, step = cloud.history[-1]
        old = cloud.particles
        vary, leap, mode, toss = self.streams.uniform("smc", cloud.clock, self.rows, 4).T
        steps = np.where(leap < _LEAPS, 1.0, np.minimum(step * _VARIETY ** (0.25 - vary), 1.0))[:, None]
        position = steps * self.streams.normal("smc", cloud.clock, self.rows, self.reference.width)
        position += np.sqrt(1 - steps**2) * old[:, POSITION]
        labels = np.where(leap < _LEAPS, self.reference.choose(mode), old[:, LABEL])
        particles = self._particles(labels, old[:, SIDE], position, cloud.guides)
        gain = temperature * (particles[:, RATIO] - old[:, RATIO]) + particles[:, EXCESS] - old[:, EXCESS]
        accepted = np.log(toss) < gain
        particles[~accepted] = old[~accepted]

        memory, acceptance = correlations(
            self.ranks, cloud.anchors[:, RATIO:], particles[:, RATIO:], accepted
        )
        typical, slowest = memory[1:].mean(), memory.max()
        row = np.r_[temperature, size, sweeps + 1, acceptance, tuned_step(step, acceptance)]
        cloud = replace(
            cloud, particles=particles, memory=typical, history=np.vstack([cloud.history[:-1], row])
        )
        mixed = typical < MIXED and (slowest < 0.3 + 3 / math.sqrt(self.count) or sweeps >= _PATIENCE)
        if self.count < _HANDFUL:
            typical, mixed = 0.0, sweeps + 1 >= _HANDFUL
        elif temperature == 1 and self.model.likelihood.pairs.whole:
            # Where the reference fits a few pairs badly, it may miss tails that no weight shows.
            misfit = 1 - np.prod(cloud.history[:, 1] / self.count)
            mixed &= sweeps + 1 >= misfit * _EXPLORE / max(self.model.dim, 15)
        if not mixed and sweeps + 1 < self.most_sweeps:
            return cloud
        stuck = bool(typical > 0.6)
        inflation = 1 + (cloud.inflation - 1) * max(slowest, 0.0) ** 2
        return replace(cloud, mixed=True, inflation=inflation, stuck=stuck, done=stuck or temperature == 1)

    def _particles(self, labels: Array, sides: Array, position: Array, guides: Guides) -> Array:
        normals = guides.normals(sides, position)
        parameters, scales, log_reference = self.reference.place(labels, normals)
        return _table(
            labels, sides, position, normals, self.model.log_joint(parameters, scales) - log_reference
        )

    def describe(self, cloud: Cloud) -> str:
        temperature, size, sweeps, *_ = cloud.history[-1]
        return f"temperature {temperature:.3g}, effective sample size {size:.0f}, sweep {sweeps:.0f}"

    def outcome(self, cloud: Cloud) -> Outcome:
        traces = dict(zip(TRACES, cloud.history[1:].T, strict=True))
        if cloud.stuck:
            doubt = f"the particles did not mix in {self.most_sweeps} sweeps; allow more iterations"
            return Outcome(self.best, diagnostics={"doubt": doubt}, traces=traces)
        draws = np.hstack(self.reference.place(cloud.particles[:, LABEL], cloud.normals)[:2])
        diagnostics = {
            "log_evidence": cloud.log_evidence,
            "effective_sample_size": self.count / cloud.inflation,
            "modes": self.reference.modes,
        }
        return Outcome(self.best, draws, diagnostics=diagnostics, traces=traces)


def _table(labels: Array, sides: Array, position: Array, normals: Array, log_ratios: Array) -> Array:
    """EXCESS is log(reference / guide), and RATIO is log(posterior / reference)."""
    excess = 0.5 * (np.einsum("ij,ij->i", position, position) - np.einsum("ij,ij->i", normals, normals))
    return np.column_stack([labels, sides, excess, log_ratios, position])

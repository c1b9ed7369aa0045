"""Sequential Monte Carlo: temper from the reference to the posterior.

At temperature t the target is reference x (posterior / reference)^t. A particle is its reference's
normals, held in the coordinates of a Gaussian fitted to the cloud, about which pCN moves it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from mpicpab.arrays import Array
from mpicpab.inference.driver import State
from mpicpab.inference.model import Model
from mpicpab.inference.options import FitOptions
from mpicpab.inference.outcome import Outcome
from mpicpab.inference.reference import Reference
from mpicpab.inference.tuning import correlations, fit_cloud, next_temperature, tuned_step
from mpicpab.parallel.particles import effective_size, normalise, resample
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

LABEL, EXCESS, RATIO, POSITION = 0, 1, 2, slice(3, None)  # the columns of a particle
TRACES = ("temperature", "effective_sample_size", "sweeps", "acceptance", "step")
_LEAPS = 0.1  # the share of proposals that are fresh draws, which can change the mode
_PATIENCE = 100  # sweeps spent on the slowest coordinate, once the rest have mixed


@dataclass(frozen=True, kw_only=True)
class Cloud(State):
    OWNED = ("particles", "anchors")
    particles: Array
    anchors: Array  # the particles as they were last resampled
    centre: Array  # normals = centre + position @ factor
    factor: Array
    history: Array  # a row of TRACES for each temperature
    log_evidence: float = 0.0
    inflation: float = 1.0  # how many particles are worth one independent draw
    clock: int = 0
    mixed: bool = True
    stuck: bool = False


class Tempering:
    name = "smc"
    state = Cloud

    def __init__(
        self, model: Model, reference: Reference, best: Array, options: FitOptions, ranks: Ranks
    ) -> None:
        self.model, self.reference, self.best, self.ranks = model, reference, best, ranks
        self.count, self.most_sweeps = options.particles or 1000, options.iterations or 2000
        self.rows, self.streams = ranks.slice(self.count), Streams(options.seed)

    def start(self) -> Cloud:
        width = self.reference.width
        centre, factor = np.zeros(width), np.eye(width)
        labels = self.reference.choose(self.streams.uniform("smc", 0, self.rows, 1)[:, 0])
        particles = self._particles(labels, self.streams.normal("smc", 0, self.rows, width), centre, factor)
        history = np.array([[0.0, self.count, 0, 1.0, 1.0]])
        return Cloud(particles=particles, anchors=particles, centre=centre, factor=factor, history=history)

    def step(self, cloud: Cloud) -> Cloud:
        cloud = replace(cloud, clock=cloud.clock + 1)
        return self._warm(cloud) if cloud.mixed else self._sweep(cloud)

    def _warm(self, cloud: Cloud) -> Cloud:
        """Raise the temperature as far as the weights allow, and resample."""
        before, *_, step = cloud.history[-1]
        log_ratios = self.ranks.allgather(cloud.particles[:, RATIO], self.ranks.counts(self.count))
        temperature = next_temperature(log_ratios, before)
        weights, log_mean = normalise((temperature - before) * log_ratios)
        size = effective_size(weights)

        shift, stretch = fit_cloud(
            self.ranks, cloud.particles[:, POSITION], weights[self.rows], size / cloud.inflation
        )
        uniform = self.streams.uniform("resample", cloud.clock, slice(0, 1), 1).item()
        particles = resample(self.ranks, cloud.particles, weights, uniform)
        old = particles[:, POSITION]
        new = linalg.solve_triangular(stretch, (old - shift).T, trans="T", check_finite=False).T
        particles[:, EXCESS] += _half_squares(new) - _half_squares(old)
        particles[:, POSITION] = new
        return replace(
            cloud,
            particles=particles,
            anchors=particles,
            centre=cloud.centre + shift @ cloud.factor,
            factor=stretch @ cloud.factor,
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
        steps = np.where(leap < _LEAPS, 1.0, np.minimum(step * (0.6 + 0.8 * vary), 1.0))[:, None]
        position = steps * self.streams.normal("smc", cloud.clock, self.rows, self.reference.width)
        position += np.sqrt(1 - steps**2) * old[:, POSITION]
        labels = np.where(leap < _LEAPS, self.reference.choose(mode), old[:, LABEL])
        particles = self._particles(labels, position, cloud.centre, cloud.factor)
        gain = temperature * (particles[:, RATIO] - old[:, RATIO]) + particles[:, EXCESS] - old[:, EXCESS]
        accepted = np.log(toss) < gain
        particles[~accepted] = old[~accepted]

        memory, acceptance = correlations(
            self.ranks, cloud.anchors[:, RATIO:], particles[:, RATIO:], accepted
        )
        typical, slowest = memory[1:].mean(), memory.max()
        row = np.r_[temperature, size, sweeps + 1, acceptance, tuned_step(step, acceptance)]
        cloud = replace(cloud, particles=particles, history=np.vstack([cloud.history[:-1], row]))
        mixed = typical < 0.2 and (slowest < 0.3 + 3 / math.sqrt(self.count) or sweeps >= _PATIENCE)
        if not mixed and sweeps + 1 < self.most_sweeps:
            return cloud
        stuck = bool(typical > 0.6)
        inflation = 1 + (cloud.inflation - 1) * max(slowest, 0.0) ** 2
        return replace(cloud, mixed=True, inflation=inflation, stuck=stuck, done=stuck or temperature == 1)

    def _particles(self, labels: Array, position: Array, centre: Array, factor: Array) -> Array:
        """EXCESS is log(reference / the cloud's Gaussian), and RATIO is log(posterior / reference)."""
        normals = centre + position @ factor
        parameters, scales, log_reference = self.reference.place(labels, normals)
        log_ratios = self.model.log_joint(parameters, scales) - log_reference
        return np.column_stack(
            [labels, _half_squares(position) - _half_squares(normals), log_ratios, position]
        )

    def describe(self, cloud: Cloud) -> str:
        temperature, size, sweeps, *_ = cloud.history[-1]
        return f"temperature {temperature:.3g}, effective sample size {size:.0f}, sweep {sweeps:.0f}"

    def outcome(self, cloud: Cloud) -> Outcome:
        traces = dict(zip(TRACES, cloud.history[1:].T, strict=True))
        if cloud.stuck:
            doubt = f"the particles did not mix in {self.most_sweeps} sweeps; allow more iterations"
            return Outcome(self.best, diagnostics={"doubt": doubt}, traces=traces)
        normals = cloud.centre + cloud.particles[:, POSITION] @ cloud.factor
        draws = np.hstack(self.reference.place(cloud.particles[:, LABEL], normals)[:2])
        diagnostics = {
            "log_evidence": cloud.log_evidence,
            "effective_sample_size": self.count / cloud.inflation,
            "modes": len(self.reference.components),
        }
        return Outcome(self.best, draws, diagnostics=diagnostics, traces=traces)


def _half_squares(rows: Array) -> Array:
    return 0.5 * np.einsum("ij,ij->i", rows, rows)

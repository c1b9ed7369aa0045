"""The paper's particle filter: weight by the posterior density, resample, jitter.

It multiplies in the whole posterior at every iteration, so it is a search for the mode. Its cloud is far
narrower than the posterior, and is never shown as error bars.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.driver import State
from mpicpab.inference.model import Model
from mpicpab.inference.options import FitOptions
from mpicpab.inference.outcome import Outcome
from mpicpab.inference.scoring import add_penalties
from mpicpab.jit import kernel
from mpicpab.parallel.particles import effective_size, normalise, resample
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

TRACES = ("log_posterior", "effective_sample_size")
_POOLED = 2**19  # the most pairs that a rank holds by pooling: 20 MB
_FEW = 8  # ranks, over which uneven slices of the particles even out


@dataclass(frozen=True, kw_only=True)
class Swarm(State):
    OWNED = ("particles", "records")
    particles: Array  # just resampled, as normals: parameters = the prior's mean + particles @ its factor
    records: Array  # row `holder` has the best parameters seen; it stays on the rank that found it
    history: Array  # a row of TRACES for each iteration
    holder: int = 0
    record: float = -math.inf
    iteration: int = 0


class Filter:
    name = "pf"
    state = Swarm

    def __init__(self, model: Model, options: FitOptions, ranks: Ranks) -> None:
        self.model, self.ranks, self.streams = model, ranks, Streams(options.seed)
        self.count, self.iterations = options.particles or 1000, options.iterations or 200
        self.rows, self.counts = ranks.slice(self.count), ranks.counts(self.count)
        self.log_likelihood = _Turns(model, self.counts[ranks.rank])
        self.jitter, factor = math.sqrt(options.jitter or 1e-3), model.prior_factor
        self.half_precision = 0.5 * np.sum(factor @ model.precision * factor, axis=1)  # it is diagonal here
        self.uniforms = self.streams.uniform("resample", 0, slice(0, self.iterations), 1)[:, 0]

    def start(self) -> Swarm:
        particles = np.zeros((self.counts[self.ranks.rank], self.model.dim))
        return Swarm(particles=particles, records=particles.copy(), history=np.zeros((self.iterations, 2)))

    def step(self, swarm: Swarm) -> Swarm:
        model, iteration = self.model, swarm.iteration
        particles = self.streams.normal("pf", iteration, self.rows, model.dim)
        penalties = _jitter(
            particles, self.jitter if iteration else 1.0, swarm.particles, self.half_precision
        )
        parameters = particles @ model.prior_factor
        parameters += model.prior.mean
        heights = self.ranks.allgather(self.log_likelihood(parameters) - penalties, self.counts)
        weights = normalise(heights)[0]

        holder, record, top = swarm.holder, swarm.record, int(heights.argmax())
        if heights[top] > record:
            holder, record = top, float(heights[top])
            if self.rows.start <= top < self.rows.stop:
                swarm.records[top - self.rows.start] = parameters[top - self.rows.start]
        swarm.history[iteration] = heights[top], effective_size(weights)
        particles = resample(self.ranks, particles, weights, self.uniforms[iteration])
        done = iteration + 1 == self.iterations
        return Swarm(
            particles=particles,
            records=swarm.records,
            history=swarm.history,
            holder=holder,
            record=record,
            iteration=iteration + 1,
            done=done,
        )

    def describe(self, swarm: Swarm) -> str:
        return f"iteration {swarm.iteration} of {self.iterations}, best log posterior {swarm.record:.1f}"

    def outcome(self, swarm: Swarm) -> Outcome:
        best = self.ranks.sum(swarm.records[np.r_[self.rows] == swarm.holder].sum(axis=0))
        return Outcome(best, traces=dict(zip(TRACES, swarm.history.T, strict=True)))


@kernel
def _jitter(normals: Array, scale: float, particles: Array, half_precision: Array) -> Array:
    """Turn `normals` into the jittered particles; returns how far each log prior is below its top."""
    penalties = np.empty(len(normals))
    for i in range(len(normals)):
        total = 0.0
        for j in range(len(half_precision)):
            normals[i, j] = particles[i, j] + scale * normals[i, j]
            total += half_precision[j] * normals[i, j] ** 2
        penalties[i] = total
    return penalties


class _Turns:
    """The log-likelihood of this rank's particles, with the team's bands of pairs taken in turns.

    Some bands take half as long again to flow as the mean, and with a band each the ranks would wait for
    those. So a circle of ranks pools its blocks, and each scores every block for a share of the particles.
    """

    def __init__(self, model: Model, count: int) -> None:
        likelihood, team = model.likelihood, model.likelihood.pairs.team
        held = team.max(sum(len(block.rows) for block in likelihood.pairs.blocks))
        sizes = [size for size in range(2, team.size + 1) if team.size % size == 0 and size * held <= _POOLED]
        circle = team.teams(max(sizes, default=1))
        self.blocks = [block for blocks in circle.objects(likelihood.compiled) for block in blocks]
        if circle.size == team.size:  # each has every pair, so the particles need only go round a few
            circle = team = team.teams(min((size for size in sizes if size >= _FEW), default=team.size))
        self.team, self.circle, self.counts = team, circle, team.allgather(np.array([count]))
        self.sigma, self.redundancy = np.full(self.counts.sum(), model.sigma), likelihood.redundancy
        self.top = float(likelihood.normalised(np.array(0.0), np.array(model.sigma)))

    def __call__(self, parameters: Array) -> Array:
        if self.team.size == 1:
            return self.top - self._penalties(parameters, self.blocks) / self.redundancy
        table, size = self.team.allgather(parameters, self.counts), self.circle.size
        penalties = np.empty(len(table))
        for first in range(min(size, len(table))):
            blocks = self.blocks[(first + self.circle.rank) % size :: size]
            penalties[first::size] = self._penalties(np.ascontiguousarray(table[first::size]), blocks)
        return self.top - self.team.reduce_scatter(penalties, self.counts) / self.redundancy

    def _penalties(self, parameters: Array, blocks: list[Any]) -> Array:
        sums = np.zeros(len(parameters))
        for block in blocks:
            add_penalties(block, parameters, self.sigma, sums)
        return sums

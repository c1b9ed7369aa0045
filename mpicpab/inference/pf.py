"""The paper's particle filter: weight by the posterior density, resample, jitter.

It multiplies in the whole posterior at every iteration, so it is a search for the mode. Its cloud is far
narrower than the posterior, and is never shown as error bars.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.driver import State
from mpicpab.inference.model import Model
from mpicpab.inference.options import FitOptions
from mpicpab.inference.outcome import Outcome
from mpicpab.inference.scoring import add_penalties
from mpicpab.parallel.particles import effective_size, normalise, resample
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

TRACES = ("log_posterior", "effective_sample_size")
_POOLED = 2**19  # the most pairs that a rank holds by pooling: 20 MB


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
        shared = model.likelihood.pairs.team.size > 1
        alone = partial(model.likelihood.of_particles, sigma=model.sigma)
        self.log_likelihood = _Turns(model, self.counts[ranks.rank]) if shared else alone
        self.jitter, factor = math.sqrt(options.jitter or 1e-3), model.prior_factor
        self.half_precision = 0.5 * np.sum(factor @ model.precision * factor, axis=1)  # it is diagonal here
        self.uniforms = self.streams.uniform("resample", 0, slice(0, self.iterations), 1)[:, 0]

    def start(self) -> Swarm:
        particles = np.zeros((self.counts[self.ranks.rank], self.model.dim))
        return Swarm(particles=particles, records=particles.copy(), history=np.zeros((self.iterations, 2)))

    def step(self, swarm: Swarm) -> Swarm:
        model, iteration = self.model, swarm.iteration
        particles = self.streams.normal("pf", iteration, self.rows, model.dim)
        particles *= self.jitter if iteration else 1.0
        particles += swarm.particles
        parameters = particles @ model.prior_factor
        parameters += model.prior.mean
        heights = self.log_likelihood(parameters) - particles**2 @ self.half_precision
        heights = self.ranks.allgather(heights, self.counts)
        weights = normalise(heights)[0]

        holder, record, top = swarm.holder, swarm.record, int(heights.argmax())
        if heights[top] > record:
            holder, record = top, float(heights[top])
            if self.rows.start <= top < self.rows.stop:
                swarm.records[top - self.rows.start] = parameters[top - self.rows.start]
        swarm.history[iteration] = heights[top], effective_size(weights)
        particles = resample(self.ranks, particles, weights, self.uniforms[iteration])
        done = iteration + 1 == self.iterations
        return replace(
            swarm, particles=particles, holder=holder, record=record, iteration=iteration + 1, done=done
        )

    def describe(self, swarm: Swarm) -> str:
        return f"iteration {swarm.iteration} of {self.iterations}, best log posterior {swarm.record:.1f}"

    def outcome(self, swarm: Swarm) -> Outcome:
        best = self.ranks.sum(swarm.records[np.r_[self.rows] == swarm.holder].sum(axis=0))
        return Outcome(best, traces=dict(zip(TRACES, swarm.history.T, strict=True)))


class _Turns:
    """The log-likelihood of this rank's particles, with the team's bands of pairs taken in turns.

    Some bands take half as long again to flow as the mean, and with a band each the ranks would wait for
    those. So a circle of ranks pools its blocks, and each scores every block for a share of the particles.
    """

    def __init__(self, model: Model, count: int) -> None:
        self.likelihood, self.sigma, self.team = model.likelihood, model.sigma, model.likelihood.pairs.team
        held = self.team.max(sum(len(block.rows) for block in self.likelihood.pairs.blocks))
        sizes = [size for size in range(2, self.team.size + 1) if self.team.size % size == 0]
        self.circle = self.team.teams(max((size for size in sizes if size * held <= _POOLED), default=1))
        self.blocks = [block for blocks in self.circle.objects(self.likelihood.compiled) for block in blocks]
        self.counts = self.team.allgather(np.array([count]))

    def __call__(self, parameters: Array) -> Array:
        table, size = self.team.allgather(parameters, self.counts), self.circle.size
        penalties = np.zeros(len(table))
        for first in range(min(size, len(table))):
            share = np.ascontiguousarray(table[first::size])
            sigma, sums = np.full(len(share), self.sigma), np.zeros(len(share))
            for block in self.blocks[(first + self.circle.rank) % size :: size]:
                add_penalties(block, share, sigma, sums)
            penalties[first::size] = sums
        penalties = self.team.reduce_scatter(penalties, self.counts) / self.likelihood.redundancy
        return self.likelihood.normalised(penalties, np.array(self.sigma))

"""The paper's particle filter: weight by the posterior density, resample, jitter.

It multiplies in the whole posterior at every iteration, so it is a search for the mode. Its cloud is far
narrower than the posterior, and is never shown as error bars.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.driver import State
from mpicpab.inference.likelihood import Likelihood
from mpicpab.inference.model import Model
from mpicpab.inference.options import FitOptions
from mpicpab.inference.outcome import Outcome
from mpicpab.inference.pairs import Block, Pairs
from mpicpab.parallel.particles import effective_size, normalise, resample
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

TRACES = ("log_posterior", "effective_sample_size")
_RUN = 31  # consecutive pairs that are dealt together; a prime lines up with no image's rows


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
        self.likelihood = _dealt(model.likelihood)
        self.count, self.iterations = options.particles or 1000, options.iterations or 200
        self.rows, self.counts = ranks.slice(self.count), ranks.counts(self.count)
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
        heights = self.likelihood.of_particles(parameters, model.sigma) - particles**2 @ self.half_precision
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


def _dealt(likelihood: Likelihood) -> Likelihood:
    """The same, with the pairs dealt round the team like cards.

    Rows near a cell's edge take a quarter longer to flow, and with a band each the rest would wait for them.
    """
    pairs, team, ndim = likelihood.pairs, likelihood.pairs.team, likelihood.pairs.ndim
    if team.size == 1:
        return likelihood
    blocks = []
    for i in range(int(team.max(len(pairs.blocks)))):
        block = pairs.blocks[i] if i < len(pairs.blocks) else pairs.sample[:0]
        table = np.column_stack([block.source, block.target, block.weight, block.rows])
        table = team.deliver(table, block.rows // _RUN % team.size)
        source, target, (weight, rows) = table[:, :ndim], table[:, ndim:-2], table[:, -2:].T.copy()
        blocks += [Block(source.copy(), target.copy(), weight, rows.astype(int))] if len(table) else []
    dealt = Likelihood(Pairs(blocks, team, ndim), likelihood.space, likelihood.noise, likelihood.affine)
    return dealt.discounted(likelihood.redundancy)

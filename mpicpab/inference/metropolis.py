"""Metropolis chains, spread over the ranks.

By default a chain alternates a run of pCN steps about the reference with one leap, which changes the
scales and may change the mode. With a proposal scale it is the paper's random walk, at fixed scales.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.diagnostics import convergence
from mpicpab.inference.driver import State
from mpicpab.inference.model import Model
from mpicpab.inference.options import FitOptions
from mpicpab.inference.outcome import Outcome
from mpicpab.inference.reference import Reference
from mpicpab.inference.tuning import tuned_step
from mpicpab.inference.walk import Run, walk
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

FIRST_LENGTH, MOST_DOUBLINGS = 2000, 7
_DRAWS = 4000
_AIM = (1.02, 400)  # the largest R-hat and the least effective sample size at which the chains stop
_ENOUGH = (1.05, 100)  # and at which they count as a posterior


@dataclass(frozen=True, kw_only=True)
class Chains(State):
    OWNED = ("points", "steps", "kept", "traces", "best")
    points: Array  # (chains, dim + 2): the parameters and the scales
    steps: Array  # (chains,) the size of a pCN step
    kept: Array  # (chains, draws, dim + 2), evenly spaced over all `length` steps
    traces: Array  # (chains, length, 2): the log-likelihood and the log prior
    best: Array  # (chains, 1 + dim): the highest log posterior seen, and where
    taken: int = 0
    r_hat: float = math.inf
    effective_size: float = 0.0


class Metropolis:
    name = "metropolis"
    state = Chains

    def __init__(self, model: Model, reference: Reference | None, options: FitOptions, ranks: Ranks) -> None:
        self.model, self.reference, self.options, self.ranks = model, reference, options, ranks
        self.count, self.streams = options.chains or 4, Streams(options.seed)
        self.rows = ranks.slice(self.count)
        self.leaping = reference is not None and (reference.width > model.dim or len(reference.weights) > 1)
        self.run_length = 20 if self.leaping or not model.likelihood.pairs.whole else 250

    def start(self) -> Chains:
        """Starts that are wider than the posterior, so that R-hat can tell if the chains have met."""
        model, reference, chains = self.model, self.reference, self.rows.stop - self.rows.start
        normals = self.streams.normal("chains", 0, self.rows, reference.width if reference else model.dim)
        if reference:
            labels = np.r_[self.rows] % len(reference.weights)
            points = np.hstack(reference.place(labels, 1.5 * normals)[:2])
        else:
            points = np.hstack(
                [model.prior.mean + normals @ model.prior_factor, np.tile(model.scales, (chains, 1))]
            )
        length = self.options.iterations or (FIRST_LENGTH if reference else 50_000)
        draws = min(2 * min(max(_DRAWS // self.count, 50), 1000), length)
        return Chains(
            points=points,
            steps=np.ones(chains),
            kept=np.zeros((chains, draws, model.dim + 2)),
            traces=np.zeros((chains, length, 2)),
            best=np.full((chains, 1 + model.dim), -np.inf),
        )

    def step(self, chains: Chains) -> Chains:
        first, length = chains.taken, chains.traces.shape[1]
        points = self._leap(chains.points, first) if self.leaping else chains.points
        run = self._plan(points, chains.steps, first, min(self.run_length, length - first))
        walk(self.model, run)
        self._record(chains, run, points[:, -2:])
        steps = chains.steps
        if first < length // 2:  # the first half tunes the step, and is left out of the draws
            acceptance = np.mean(run.path[:, 1:, 0] != run.path[:, :-1, 0], axis=1)
            steps = np.sqrt(steps * tuned_step(steps, acceptance))
        points = np.hstack([run.path[:, -1], points[:, -2:]])
        chains = replace(chains, points=points, steps=steps, taken=first + run.keep.shape[1])
        return self._judge(chains) if chains.taken == length else chains

    def _plan(self, points: Array, steps: Array, first: int, length: int) -> Run:
        model, (count, dim) = self.model, points[:, :-2].shape
        parameters, (sigma, amplitude) = points[:, :-2].copy(), points[:, -2:].T.copy()
        fresh = self.streams.normal("walk", first, self.rows, length * dim).reshape(count, length, dim)
        uniforms = self.streams.uniform("walk", first, self.rows, 2 * length).reshape(count, 2, length)
        if self.reference:
            # The component takes turns: choosing it by where the chain is would break detailed balance.
            component = self.reference.components[first // self.run_length % len(self.reference.weights)]
            normals = component.locate(parameters, points[:, -2:])[0][:, :dim].copy()
            sizes = np.minimum(steps[:, None] * 3 ** (uniforms[:, 0] - 0.6), 1.0)
            keep, innovations = np.sqrt(1 - sizes**2), sizes[..., None] * fresh
            centre, increments = component.conditional(points[:, -2:], innovations)
        else:
            centre, keep = parameters, np.ones((count, length))
            normals, innovations = np.empty((count, 0)), np.empty((count, length, 0))
            increments = fresh @ (math.sqrt(self.options.proposal_scale or 0) * model.prior_factor)
        path, penalties = np.empty((count, length + 1, dim)), np.empty((count, length + 1, 2))
        path[:, 0] = parameters
        penalties[:, 0, 0] = model.likelihood.particle_penalties(parameters, sigma)
        penalties[:, 0, 1] = model.prior.penalty(parameters, amplitude)
        return Run(
            path,
            penalties,
            centre,
            keep,
            increments,
            normals,
            innovations,
            np.log(uniforms[:, 1]),
            sigma,
            amplitude,
        )

    def _leap(self, points: Array, clock: int) -> Array:
        """Keep the parameters' normals, but propose the scales afresh, and the mode of another component."""
        assert self.reference
        components, dim = self.reference.components, self.model.dim
        here, there = (self.streams.uniform("pair", clock, slice(0, 1), 2)[0] * len(components)).astype(int)
        normals, log_here = components[here].locate(points[:, :-2], points[:, -2:])
        size, toss = self.streams.uniform("leap", clock, self.rows, 2).T
        size = np.minimum(2 * size, 1)[:, None]
        fresh = self.streams.normal("leap", clock, self.rows, self.reference.width - dim)
        normals[:, dim:] = np.sqrt(1 - size**2) * normals[:, dim:] + size * fresh
        *proposal, log_there = components[there].place(normals)
        both = np.vstack([points, np.hstack(proposal)])
        before, after = self.model.log_joint(both[:, :-2], both[:, -2:]).reshape(2, -1)
        accepted = np.log(toss) < (after - log_there) - (before - log_here)
        return np.where(accepted[:, None], both[len(points) :], points)

    def _record(self, chains: Chains, run: Run, scales: Array) -> None:
        model, first, taken = self.model, chains.taken, run.keep.shape[1]
        traces = chains.traces[:, first : first + taken]
        traces[..., 0] = model.likelihood.normalised(run.penalties[:, 1:, 0], run.sigma[:, None])
        traces[..., 1] = model.prior.log_constant(run.amplitude[:, None]) - run.penalties[:, 1:, 1]
        heights, each = traces.sum(axis=2), np.arange(len(traces))
        top = heights.argmax(axis=1)
        better = heights[each, top] > chains.best[:, 0]
        chains.best[better] = np.column_stack([heights[each, top], run.path[each, top + 1]])[better]

        draws, length = chains.kept.shape[1], chains.traces.shape[1]
        slots = np.arange(first * draws // length, (first + taken) * draws // length)
        chains.kept[:, slots, :-2] = run.path[:, -(-(slots + 1) * length // draws) - first]
        chains.kept[:, slots, -2:] = scales[:, None]

    def _judge(self, chains: Chains) -> Chains:
        """Stop, or go on for as long again."""
        kept, length = chains.kept, chains.traces.shape[1]
        moving = np.r_[np.ones(self.model.dim, bool), self.model.hyperprior.spread * bool(self.reference) > 0]
        r_hat, size = convergence(kept[:, kept.shape[1] // 2 :, moving], self.ranks)
        chains = replace(chains, r_hat=float(r_hat.max()), effective_size=float(size.min()))
        met = chains.r_hat < _AIM[0] and chains.effective_size > _AIM[1]
        if met or self.options.iterations or not self.reference or length >= FIRST_LENGTH << MOST_DOUBLINGS:
            return replace(chains, done=True)
        kept = np.concatenate([kept[:, 1::2], kept[:, 1::2]], axis=1)
        return replace(chains, kept=kept, traces=np.concatenate([chains.traces, chains.traces], axis=1))

    def describe(self, chains: Chains) -> str:
        judged = f", last R-hat {chains.r_hat:.3f}" if math.isfinite(chains.r_hat) else ""
        return f"step {chains.taken:,} of {chains.traces.shape[1]:,}{judged}"

    def outcome(self, chains: Chains) -> Outcome:
        best, traces = self.ranks.allgather(chains.best), self.ranks.allgather(chains.traces)
        diagnostics = {"r_hat": chains.r_hat, "effective_sample_size": chains.effective_size}
        outcome = Outcome(
            best[best[:, 0].argmax(), 1:],
            diagnostics=diagnostics,
            traces={"log_likelihood": traces[..., 0], "log_prior": traces[..., 1]},
        )
        if chains.r_hat < _ENOUGH[0] and chains.effective_size > _ENOUGH[1]:
            draws = chains.kept[:, chains.kept.shape[1] // 2 :].reshape(-1, self.model.dim + 2)
            return replace(outcome, draws=draws, chains=self.count)
        doubt = "the chains have not converged; allow more iterations" + ", or let the proposal be tuned" * (
            not self.reference
        )
        return replace(outcome, diagnostics=diagnostics | {"doubt": doubt})

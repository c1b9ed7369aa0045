"""A run of Metropolis steps at fixed scales, compiled, since one step takes only microseconds.

A proposal is centre + keep x (parameters - centre) + increment. That is pCN about a Gaussian, whose
normals are carried along for the acceptance ratio, or with keep = 1 and no normals a random walk.
"""

from typing import Any, NamedTuple

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.model import Model
from mpicpab.inference.scoring import add_penalties
from mpicpab.jit import kernel


class Run(NamedTuple):
    """Arrays over (chains, steps, ...), which the walk fills in from step 0 of `path` and `penalties`."""

    path: Array  # (chains, steps + 1, dim)
    penalties: Array  # (chains, steps + 1, 2): of the pairs and of the prior
    centre: Array  # (chains, dim)
    keep: Array
    increments: Array
    normals: Array  # (chains, dim or 0)
    innovations: Array  # the increments of the normals
    thresholds: Array  # logs of uniforms
    sigma: Array  # (chains,)
    amplitude: Array


def walk(model: Model, run: Run) -> None:
    likelihood, prior = model.likelihood, (model.prior.mean, model.prior.field, model.prior.affine)
    proposals = np.empty(run.centre.shape)
    if likelihood.pairs.whole:
        _walk(tuple(run), prior, likelihood.compiled[0], proposals)
        return
    for step in range(run.keep.shape[1]):
        _propose(tuple(run), step, proposals)
        _decide(tuple(run), prior, step, proposals, likelihood.particle_penalties(proposals, run.sigma))


@kernel
def _walk(run: Any, prior: Any, block: Any, proposals: Array) -> None:
    misfits = np.empty(len(proposals))
    for step in range(run[3].shape[1]):
        _propose(run, step, proposals)
        for chain in range(len(misfits)):
            misfits[chain] = 0.0
        add_penalties(block, proposals, run[8], misfits)
        _decide(run, prior, step, proposals, misfits)


@kernel
def _propose(run: Any, step: int, proposals: Array) -> None:
    path, _, centre, keep, increments = run[:5]
    for chain in range(len(proposals)):
        for i in range(proposals.shape[1]):
            offset = path[chain, step, i] - centre[chain, i]
            proposals[chain, i] = centre[chain, i] + keep[chain, step] * offset + increments[chain, step, i]


@kernel
def _decide(run: Any, prior: Any, step: int, proposals: Array, misfits: Array) -> None:
    path, penalties, _, keep, _, normals, innovations, thresholds, _, amplitude = run
    mean, field, affine = prior
    for chain in range(len(proposals)):
        proposal, penalty = proposals[chain], 0.0
        for i in range(len(mean)):
            pushed = 0.0
            for j in range(len(mean)):
                pushed += field[i, j] * (proposal[j] - mean[j])
            offset = proposal[i] - mean[i]
            penalty += 0.5 * offset * (pushed / amplitude[chain] ** 2 + affine[i] * offset)
        gain = penalties[chain, step, 0] - misfits[chain] + penalties[chain, step, 1] - penalty
        for i in range(normals.shape[1]):
            moved = keep[chain, step] * normals[chain, i] + innovations[chain, step, i]
            gain += 0.5 * (moved**2 - normals[chain, i] ** 2)

        accepted = thresholds[chain, step] < gain
        for i in range(len(mean)):
            path[chain, step + 1, i] = proposal[i] if accepted else path[chain, step, i]
        for i in range(normals.shape[1] * accepted):
            normals[chain, i] = keep[chain, step] * normals[chain, i] + innovations[chain, step, i]
        penalties[chain, step + 1, 0] = misfits[chain] if accepted else penalties[chain, step, 0]
        penalties[chain, step + 1, 1] = penalty if accepted else penalties[chain, step, 1]

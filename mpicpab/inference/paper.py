"""The paper's problem: a seeded true warp of a square of 512 pixels, seen through noisy pairs."""

from dataclasses import replace

import numpy as np

from mpicpab.cpab.prior import Prior
from mpicpab.cpab.space import Space
from mpicpab.inference.limits import check_grid
from mpicpab.inference.noise import Noise
from mpicpab.inference.options import FitOptions
from mpicpab.inference.pairs import Block, Pairs
from mpicpab.inference.problem import Problem, of_pairs, with_defaults
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

SIDE = 512
_SPARSE, _DENSE = {1: 64, 2: 16, 3: 8}, {1: 512, 2: 512, 3: 64}  # points along an axis


def paper_problem(options: FitOptions, ranks: Ranks, dense: bool = False) -> Problem:
    """Options that are given shape the truth as well as the fit, so `cells` also sets the dimension."""
    ndim = len(options.cells or options.bounds or "xy")
    options = with_defaults(options, {"cells": (4,) * ndim, "bounds": ((0, SIDE),) * ndim})
    assert options.cells
    check_grid(options)
    boundary = options.boundary or ("paper" if ndim == 2 else "slide")
    space = Space(options.cells, options.bounds, boundary, options.volume_preserving)
    prior = Prior(space, options.amplitude, options.length)
    defaults = {"boundary": boundary, "affine": False, "noise": "gaussian", "sigma": 1.0}
    options = with_defaults(options, defaults | {"amplitude": prior.amplitude, "length": prior.length})

    streams, noise = Streams(options.seed), Noise(str(options.noise), ndim)
    truth = prior.colour(streams.normal("truth", 0, slice(0, 1), prior.root.shape[0]))[0]
    if options.prior_mean and len(options.prior_mean) == len(truth):
        truth += options.prior_mean
    count = (_DENSE if dense else _SPARSE)[ndim]
    row_size, low, spacing = count ** (ndim - 1), space.bounds[:, 0], np.ptp(space.bounds, axis=1) / count

    def read(rows: slice) -> Block:
        places = slice(rows.start * row_size, rows.stop * row_size)
        index = np.column_stack(np.unravel_index(np.r_[places], (count,) * ndim)[::-1])
        source = low + (index + 0.5 * (not dense)) * spacing
        errors = noise.draw(streams, "observed", places, 1)[0] * options.sigma
        return Block(source, space.transform(truth, source) + errors, np.ones(len(source)), np.r_[places])

    problem = of_pairs(Pairs.split(read, count, row_size, ndim, ranks), options)
    # The targets' last bits depend on the CPU, and a restart on another must still know them.
    return replace(problem, truth=truth, digest=f"the paper's {count**ndim} pairs")

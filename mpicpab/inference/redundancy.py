"""How many of a dense set of pairs are worth one independent pair.

Where a grid cannot follow the data, or a flow estimator smoothed them, neighbours share their errors.
Counting them as independent would shrink the error bars without end, and bend the field to chase them.
"""

import math

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.space import Space
from mpicpab.parallel.ranks import Ranks

_BINS = {1: 8, 2: 4, 3: 2}  # along a cell's edge: so small that the field cannot follow their means
_LEFT = 7 / 8  # of those means survive the fit, since there is one vertex to eight bins


class Bins:
    """The errors summed over small boxes. Their sum of squares rises only if neighbours share them."""

    def __init__(self, space: Space, sources: list[Array]) -> None:
        shape = np.array(space.cells) * _BINS[space.ndim]
        self.count, low, scale = (
            int(shape.prod()),
            space.bounds[:, :1],
            (shape / np.ptp(space.bounds, axis=1))[:, None],
        )
        indices = (((source.T - low) * scale).astype(np.int64) for source in sources)
        self.bins = [
            np.ravel_multi_index(tuple(index), shape, order="F", mode="clip").astype(np.int32)
            for index in indices
        ]
        self.ndim = space.ndim

    def redundancy(self, errors: list[Array], squares: float, team: Ranks) -> float:
        """From each block's errors. It is exactly 1 unless the excess is beyond chance."""
        sums = np.zeros((self.ndim, self.count))
        for bins, block in zip(self.bins, errors, strict=True):
            first = bins.min()
            for total, along in zip(sums, block.T, strict=True):
                part = np.bincount(bins - first, along)
                total[first : first + len(part)] += part
        sums = team.sum(sums)
        ratio = float(np.vdot(sums, sums) / squares) if squares else 1.0
        chance = 4 * math.sqrt(2 / max(int(np.count_nonzero(sums)), 1))
        return 1 + (ratio - 1) / _LEFT if ratio > 1 + chance else 1.0

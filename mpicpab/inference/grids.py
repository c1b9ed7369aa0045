"""Which tessellations a fit tries, from coarse to fine."""

import math

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.pairs import FEW

Cells = tuple[int, ...]

MAX_CELLS = {1: 16384, 2: 256**2, 3: 24**3}
_COARSE, _USUAL = {1: 16, 2: 16, 3: 27}, {1: 64, 2: 64, 3: 180}  # boxes in the first grid


def parameters(cells: Cells) -> int:
    """The most parameters that a model on this grid has."""
    return len(cells) * (_vertices(cells) + len(cells) + 1)


def candidates(sides: Array, pairs: int) -> list[Cells]:
    """Grids of nearly square cells, each twice as fine as the last, for as long as the pairs can tell."""
    ndim = len(sides)
    grids = [_shaped(sides, (_USUAL if 24 <= pairs <= FEW else _COARSE)[ndim])]
    most = max(min(5 * pairs, 2500), pairs / 16)
    while _vertices(finer := tuple(2 * count for count in grids[-1])) <= most:
        if math.prod(finer) > MAX_CELLS[ndim]:
            break
        grids.append(finer)
    return grids


def approach(cells: Cells) -> list[Cells]:
    """Ever finer grids that end at `cells`. Large displacements are found on the coarse ones."""
    grids = [cells]
    while math.prod(grids[0]) > 64:
        grids.insert(0, tuple(-(-count // 2) for count in grids[0]))
    return grids


def _shaped(sides: Array, total: int) -> Cells:
    counts = np.ones(len(sides), int)
    order = np.argsort(sides, kind="stable")
    for i, axis in enumerate(order):
        rest = sides[order[i:]]
        size = (rest.prod() * counts.prod() / total) ** (1 / len(rest))
        counts[axis] = max(round(sides[axis] / size), 2)
    return tuple(counts.tolist())


def _vertices(cells: Cells) -> int:
    return math.prod(count + 1 for count in cells) + math.prod(cells) * (len(cells) == 2)

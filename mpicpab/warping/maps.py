"""Maps of the warp itself. Each is a function of the output's pixels (n, ndim), giving (n, channels)."""

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.interpolate import lattice
from mpicpab.cpab.pixels import Raster
from mpicpab.cpab.resample import PointMap, sample
from mpicpab.parallel.ranks import Ranks
from mpicpab.warping.frames import Direction, Rasters

# The sd costs a flow of every draw and is smooth, so it is computed at this many nodes an axis,
# or at four to a cell if that is more.
SD_NODES = {1: 4097, 2: 129, 3: 29}


def displacement(direction: Direction, rasters: Rasters, physical: bool) -> PointMap:
    """Where each output pixel reads the input, less where it is: in pixels, or in the files' units."""

    def values(pixels: Array) -> Array:
        pulled = rasters.pull(direction, pixels)
        if physical:
            return rasters.source_file.to_world(pulled) - rasters.out_file.to_world(pixels)
        return pulled - pixels

    return values


def jacobian(direction: Direction, out: Raster) -> PointMap:
    """By how much the warp has enlarged what each output pixel shows; negative if it mirrors."""

    def values(pixels: Array) -> Array:
        matrices = direction.posterior.jacobian(out.to_world(pixels), inverse=not direction.inverse)
        return (1 / _determinant(matrices, list(range(out.ndim)))).astype(np.float32)[:, None]

    return values


def _determinant(matrices: Array, columns: list[int]) -> Array:
    """Of the last rows in these columns, by cofactors: for small matrices, many times faster than LAPACK."""
    row = matrices[:, -len(columns)]
    if len(columns) == 1:
        return row[:, columns[0]]
    terms = [row[:, i] * _determinant(matrices, [j for j in columns if j != i]) for i in columns]
    return sum(terms[2:], terms[0] - terms[1])


def standard_deviation(direction: Direction, out: Raster, noise: bool, ranks: Ranks) -> PointMap:
    """The root mean square distance by which what each output pixel shows may be misplaced."""
    direction.need_error_bars("--map sd")
    counts = np.minimum(out.size, max(SD_NODES[out.ndim], 4 * max(direction.posterior.space.cells) + 1))
    step = np.maximum(out.size - 1, 1) / np.maximum(counts - 1, 1)
    nodes = lattice((0,) * out.ndim, tuple(counts.tolist())) * step
    _, covariance = direction.moments(direction.pull(out.to_world(nodes[ranks.slice(len(nodes))])), noise)
    sd = np.sqrt(ranks.allgather(np.trace(covariance, axis1=1, axis2=2)))
    coarse = sd.astype(np.float32).reshape(*counts[::-1], 1)
    return lambda pixels: sample(coarse, pixels / step)

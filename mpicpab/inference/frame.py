"""Where the points lie: a robust affine fit, and the bounds and sizes that follow from it."""

from dataclasses import dataclass

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.options import FitOptions
from mpicpab.inference.pairs import Pairs
from mpicpab.parallel.streams import Streams

_PADDING = 0.1
_TRIALS = 200


@dataclass(frozen=True)
class Frame:
    bounds: Array  # (ndim, 2)
    affine: Array  # (ndim, ndim + 1): the matrix, then where the centre of the bounds goes
    inliers: Array  # the source points that set the bounds
    misfit: float  # the typical error of `affine` along an axis, in target units
    squared: bool = False  # the prior and the grid treat the bounds as if they were square

    @property
    def side(self) -> float:
        return float(np.ptp(self.bounds, axis=1).max())

    @property
    def zoom(self) -> float:
        """Target units to a source unit."""
        return float(np.linalg.norm(self.affine[:, :-1]) / np.sqrt(len(self.affine)))

    @property
    def stretch(self) -> Array:
        """By how much the prior and the grid lengthen each axis."""
        sides = np.ptp(self.bounds, axis=1)
        return sides.max() / sides if self.squared else np.ones(len(sides))

    @property
    def zooms(self) -> Array:
        """The zoom along each axis of the source, over the typical one."""
        return np.maximum(np.linalg.norm(self.affine[:, :-1], axis=0) / self.zoom, 1e-3)

    @property
    def lopsided(self) -> bool:
        """A strip, or voxels that are far from cubes: the warp may then vary as much across as along."""
        return bool(
            self.side > 5 * np.ptp(self.bounds, axis=1).min() or self.zooms.max() > 1.5 * self.zooms.min()
        )


def find_frame(pairs: Pairs, options: FitOptions, squared: bool = False) -> Frame:
    source, target = pairs.sample.source, pairs.sample.target
    ndim, origin = pairs.ndim, np.median(source, axis=0)
    design = np.column_stack([source - origin, np.ones(len(source))])
    affine = robust_affine(design, target) if options.affine else np.column_stack([np.eye(ndim), origin])
    distance = np.linalg.norm(design @ affine.T - target, axis=1)
    typical = float(np.median(distance))

    # A mistyped coordinate must not stretch the grid over empty space.
    low, high = _extent(source[distance <= 10 * typical], 1.0).T
    inliers = source[np.all((low <= source) & (source <= high), axis=1)]
    if len(inliers) < max(0.8 * len(source), 2 * ndim + 2):
        inliers = source
    if options.bounds:
        bounds = np.array(options.bounds)
    elif pairs.grid:
        bounds = np.column_stack([np.zeros(ndim), pairs.grid])
    else:
        bounds = _extent(inliers, _PADDING, thinnest=1e-3 if squared else 0.25)
    affine[:, -1] += affine[:, :-1] @ (bounds.mean(axis=1) - origin)
    return Frame(bounds, affine, inliers, typical / np.sqrt(ndim), squared)


def robust_affine(design: Array, target: Array) -> Array:
    """The least median of squares over random small subsets, then reweighted least squares on all."""
    n, size = design.shape
    scale = np.append(np.full(size - 1, np.abs(design[:, :-1]).mean()), 1.0)
    design = design / scale
    fit = np.linalg.lstsq(design, target)[0]
    if n < 2 * size:
        return fit.T / scale
    subsets = (Streams(0).uniform("affine", 0, slice(0, _TRIALS), size + 1) * n).astype(int)
    trials = np.concatenate([fit[None], np.linalg.pinv(design[subsets], 1e-9) @ target[subsets]])
    squares = np.sort(np.sum((design @ trials - target) ** 2, axis=-1), axis=1)
    # Among a few pairs a subset fits half of them by chance, so it must fit nearly all, and far better.
    misfits = squares[:, n // 2] if n >= 4 * size else squares[:, n - 1 - n // 5]
    if n >= 4 * size or misfits.min() < misfits[0] / 25:
        fit = trials[misfits.argmin()]
        for _ in range(10):
            squares = np.sum((design @ fit - target) ** 2, axis=1)
            typical = 4 * np.median(squares) + np.finfo(float).eps ** 2 * squares.max() + np.finfo(float).tiny
            root = np.sqrt(typical / (typical + squares))[:, None]
            fit = np.linalg.lstsq(design * root, target * root)[0]
    return fit.T / scale


def _extent(points: Array, padding: float, thinnest: float = 0.25) -> Array:
    low, high = points.min(axis=0), points.max(axis=0)
    margin = padding * np.maximum(high - low, thinnest * (high - low).max())
    return np.column_stack([low - margin, high + margin])

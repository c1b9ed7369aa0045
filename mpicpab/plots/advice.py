"""Where further landmarks would help most.

A landmark at c, clicked with noise R, takes C(x, c) (C(c, c) + R)^-1 C(c, x) from the covariance at x,
if the posterior is Gaussian. The best place takes the most variance from the region as a whole.
"""

from dataclasses import dataclass

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.posterior import Posterior
from mpicpab.plots.views import box_round, spanning, within

PLACES = 3
_CANDIDATES = {1: 400, 2: 26, 3: 10}  # along an axis
_FACES = 256
_APART = 0.1  # of the region: a second click on one feature would repeat the error of the first


@dataclass(frozen=True)
class Place:
    source: Array
    target: Array
    gain: float  # the share of the region's variance that it removes, once the earlier places are taken


def next_landmarks(posterior: Posterior) -> list[Place]:
    points = region(posterior)
    noise = posterior.noise.variance * float(np.mean(posterior.sigma**2))
    targets, best = posterior.transform(points), best_points(points, posterior.predict(points), noise)
    return [Place(points[i], targets[i], gain) for i, gain in best]


def region(posterior: Posterior) -> Array:
    """A lattice in the landmarks' convex hull. Beyond it there may be no specimen to click on."""
    bounds, ndim = posterior.space.bounds, posterior.ndim
    landmarks = posterior.source[within(bounds, posterior.source)]
    landmarks = landmarks[:: len(landmarks) // 4096 + 1]
    if len(landmarks) > ndim:
        # Supporting planes stand in for the hull's faces, and need no care with flat sets of points.
        normals = np.random.default_rng(0).normal(size=(ndim, _FACES)) / np.ptp(bounds, axis=1)[:, None]
        points = spanning(box_round(landmarks), _CANDIDATES[ndim])
        inside = (
            (points - bounds[:, 0]) @ normals <= ((landmarks - bounds[:, 0]) @ normals).max(axis=0) + 1e-9
        ).all(axis=1)
        if inside.sum() > PLACES:
            return points[inside]
    return spanning(bounds, _CANDIDATES[ndim])


def best_points(points: Array, draws: Array, noise: float) -> list[tuple[int, float]]:
    """The points to observe in turn, given their draws (m, n, ndim), and the variance that each takes."""
    count, _, ndim = draws.shape
    spread = (draws - draws.mean(axis=0)) / np.sqrt(noise * (count - 1))
    flat, total, found = spread.reshape(count, -1), np.sum(spread**2), []
    gram, free = flat @ flat.T, np.ones(len(points), bool)
    for _ in range(PLACES if total else 0):
        # A draw's product with itself would pass the sampling noise off as correlation.
        crossed = (gram - np.diag(gram.diagonal())) @ flat
        by_point = spread.transpose(1, 2, 0)
        own = by_point @ spread.swapaxes(0, 1) + np.eye(ndim)
        taken = np.linalg.solve(own, by_point @ crossed.reshape(spread.shape).swapaxes(0, 1))
        gains = np.trace(taken, axis1=1, axis2=2) / total
        best = int(np.where(free, gains, -np.inf).argmax())
        free &= np.linalg.norm(points - points[best], axis=1) > _APART * np.ptp(points, axis=0).max()
        found.append((best, max(float(gains[best]), 0.0)))

        # Condition the draws on that point, as a square-root ensemble filter does.
        basis, sizes, _ = np.linalg.svd(spread[:, best], full_matrices=False)
        shrink = basis * (1 - 1 / np.hypot(1, sizes))
        flat -= shrink @ (basis.T @ flat)
        gram -= shrink @ (basis.T @ gram)
        gram -= (gram @ basis) @ shrink.T
    return found

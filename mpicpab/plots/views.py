"""What of the target's frame a report shows: a line, a plane, or three orthogonal slices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.tessellation import lattice
from mpicpab.errors import InputError
from mpicpab.inference.posterior import Posterior

SLAB = 0.1  # of the depth: a landmark this near a slice is drawn on it


@dataclass(frozen=True, eq=False)
class View:
    axes: list[int]  # across the page, then down or up it
    box: Array  # (ndim, 2)
    at: Array  # (ndim,) a point on the view

    @property
    def limits(self) -> Array:
        return self.box[self.axes]

    @property
    def sides(self) -> Array:
        return np.ptp(self.limits, axis=1)

    @property
    def hidden(self) -> list[int]:
        return [axis for axis in range(len(self.at)) if axis not in self.axes]

    @property
    def aspect(self) -> float:
        """Height over width on the page: the true one, unless that would leave a sliver."""
        return float(np.clip(self.sides[1] / self.sides[0], 0.2, 3)) if len(self.axes) > 1 else 0.17

    @property
    def shares(self) -> Array:
        """Each side's length on the page, over the longer one's."""
        lengths = np.array([1, self.aspect])[: len(self.axes)]
        return lengths / lengths.max()

    def nodes(self, count: int) -> Array:
        """Points ([rows,] columns, ndim) from edge to edge, `count` of them along the longer side."""
        counts = tuple(np.rint((count - 1) * self.shares).astype(int) + 1)
        points = np.tile(self.at, (np.prod(counts), 1))
        points[:, self.axes] = spanning(self.limits, counts)
        return points.reshape(*counts[::-1], -1)

    def holding(self, points: Array) -> "View":
        """The view, zoomed out until it also shows these points."""
        both = box_round(np.vstack([self.box.T, points]))
        zoom = (np.ptp(both, axis=1)[self.axes] / self.sides).max()
        zoom *= 1 + 0.05 * (zoom > 1.2)  # a margin, since frames far apart are small
        halves = np.outer(zoom * np.ptp(self.box, axis=1), [-0.5, 0.5])
        return replace(self, box=both.mean(axis=1, keepdims=True) + halves)

    def near(self, points: Array) -> Array:
        return (abs(points - self.at) <= SLAB * np.ptp(self.box, axis=1))[:, self.hidden].all(axis=1)


def spanning(box: Array, counts: int | tuple[int, ...]) -> Array:
    """A lattice (n, ndim) from corner to corner of a box (ndim, 2), x fastest."""
    shape = np.broadcast_to(counts, len(box))
    return box[:, 0] + lattice(tuple(shape)) / (shape - 1) * np.ptp(box, axis=1)


def box_round(points: Array) -> Array:
    return np.column_stack([points.min(axis=0), points.max(axis=0)])


def within(box: Array, points: Array) -> Array:
    return np.all((box[:, 0] <= points) & (points <= box[:, 1]), axis=1)


def views_of(posterior: Posterior, box: Array | None = None, at: Sequence[float] | None = None) -> list[View]:
    """By default they show where the model's bounds go."""
    ndim = posterior.ndim
    if box is None:
        box = box_round(posterior.transform(spanning(posterior.space.bounds, 17)))
    point = np.median(posterior.target, axis=0).clip(*box.T) if at is None else np.array(at, float)
    if at is not None and ndim != 3:
        raise InputError(f"--at places the slices of a volume, but the warp is {ndim}D")
    if not within(box, point[None])[0]:
        ranges = ", ".join(
            f"{name} {low:.6g} to {high:.6g}" for name, (low, high) in zip("xyz", box, strict=True)
        )
        raise InputError(f"--at must lie in what the report shows: {ranges}")
    return [View(list(axes), box, point) for axes in combinations(range(ndim), min(ndim, 2))]

"""Boxes of pixels, and where an image's pixels lie in the frame of the landmarks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import uintp
from numpy.typing import ArrayLike

from mpicpab.arrays import Array
from mpicpab.jit import kernel

Box = tuple[slice, ...]  # [z,] y, x


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in shape)


def extent(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def split(box: Box, block: Sequence[int]) -> Iterator[Box]:
    """The blocks that tile a box, in row-major order."""
    cuts = [
        [slice(at, min(at + step, side.stop)) for at in range(side.start, side.stop, step)]
        for side, step in zip(box, block, strict=True)
    ]
    return itertools.product(*cuts)


def relative(box: Box, outer: Box) -> Box:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def scaling(spacing: ArrayLike, origin: ArrayLike = 0.0) -> Array:
    """The affine matrix of pixels that are `spacing` (ndim,) apart, with the first centred on `origin`."""
    affine = np.diag([*np.asarray(spacing, dtype=float), 1.0])
    affine[:-1, -1] = origin
    return affine


@dataclass(frozen=True, eq=False)
class Raster:
    """`shape` is [z,] y, x. `stated` takes a pixel (x, y[, z], 1) to the world; None means the identity."""

    shape: tuple[int, ...]
    stated: Array | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Array:
        return np.array(self.shape[::-1])

    @property
    def affine(self) -> Array:
        return np.eye(self.ndim + 1) if self.stated is None else self.stated

    @property
    def spacing(self) -> Array:
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    @property
    def origin(self) -> Array:
        return self.affine[:-1, -1]

    @cached_property
    def _inverse(self) -> tuple[Array, Array]:
        inverse = np.linalg.inv(self.affine)
        return inverse[:-1, :-1], inverse[:-1, -1]

    def to_world(self, pixels: Array) -> Array:
        return pixels if self.stated is None else apply_affine(self.stated[:-1, :-1], self.origin, pixels)

    def to_pixels(self, points: Array) -> Array:
        return points if self.stated is None else apply_affine(*self._inverse, points)

    def holds(self, points: Array, slack: float = 0.0) -> Array:
        """Whether each point of the world is on the image, or off it by under `slack` of its sides."""
        return (np.abs(self.to_pixels(points) - (self.size - 1) / 2) <= (0.5 + slack) * self.size).all(axis=1)


def apply_affine(matrix: Array, offset: Array, points: Array) -> Array:
    """matrix @ point + offset, for points (..., ndim). NumPy is several times slower on so short an axis."""
    moved = np.empty(points.shape)
    rows = tuple(map(tuple, np.column_stack([matrix, offset]).astype(float).tolist()))
    _apply_affine(rows, np.require(points, np.float64, ["C", "W"]).reshape(-1), moved.reshape(-1))
    return moved


@kernel(fastmath={"contract"})
def _apply_affine(rows: tuple, points: Array, moved: Array) -> None:
    ndim = len(rows)
    for i in range(len(points) // ndim):
        for axis in range(ndim):
            total = rows[axis][ndim]
            for other in range(ndim):
                total += rows[axis][other] * points[uintp(i * ndim + other)]
            moved[uintp(i * ndim + axis)] = total

"""The piece of space that holds each lane's point, on which the field is affine.

Coordinates count cells from the lower bound. A piece has a local frame, a signed permutation of the axes,
in which all pieces look alike. Its `corners` number the nodes that `tessellation` lays out.
"""

from itertools import pairwise
from typing import Any

from mpicpab.arrays import Array
from mpicpab.cpab.lanes import DOUBLE, INDEX, SINGLE, Lanes, greatest, least, vector, where


def _swapped(condition: Lanes, first: Any, second: Any) -> tuple[Lanes, Lanes]:
    return where(condition, second, first), where(condition, first, second)


class Triangle:
    """A quarter of a rectangle: p runs from the centre towards the outer edge, and q along that edge.

    One ring of ghost rectangles surrounds the grid. Their outer triangles reach to infinity.
    """

    def __init__(self, point: Array, cells: Array) -> None:
        box = vector(least(greatest(x, -1), n).apply("floor") for x, n in zip(point, cells, strict=True))
        self.centre = box + 0.5
        x, y = point - box - 0.5
        self.upright = abs(y) > abs(x)
        p, q = _swapped(self.upright, x, y)
        behind = p < 0
        self.sign = where(behind, p.like(-1), 1)
        self.local = vector([abs(p), q])

        stride = cells[0] + 3
        origin = (box[1] * stride + box[0] + (stride + 1)).to(INDEX)
        self.number = 4 * origin + where(self.upright, origin.like(2), 0) + where(behind, origin.like(1), 0)
        across, along = _swapped(self.upright, 1, stride.to(INDEX))
        first = origin + where(behind, 0, across)
        self.corners = [origin + (stride * (cells[1] + 3)).to(INDEX), first, first + along]

    @staticmethod
    def inner_point(number: Lanes, cells: Array) -> Array:
        """A point in the triangle that has this number."""
        origin, stride = (number.to(DOUBLE) * 0.25).apply("floor"), cells[0] + 3
        row = ((origin + 0.5) * (1 / stride)).apply("floor")
        p = where((number & 1) > 0, origin.like(-0.25), 0.25)
        return vector([origin - row * stride, row]) - 0.5 + vector(_swapped((number & 2) > 0, p, p.like(0)))

    def to_local(self, direction: Array) -> Array:
        p, q = _swapped(self.upright, *direction)
        return vector([p * self.sign, q])

    def to_grid(self, direction: Array) -> Array:
        return vector(_swapped(self.upright, direction[0] * self.sign, direction[1]))

    @staticmethod
    def slopes(values: list[Array]) -> list[Array]:
        """The derivative along each local axis, from the values at the corners."""
        centre, first, second = values
        return [first + second - 2 * centre, second - first]

    @staticmethod
    def weights(local: Any, one: Any = 1) -> list[Any]:
        """Barycentric coordinates, which are linear in (local, one)."""
        p, q = local
        return [one - 2 * p, p - q, p + q]

    @property
    def extent(self) -> Lanes:
        """Roughly the size of the coordinates, where that is large."""
        return abs((0.5 - self.local[0]).to(SINGLE))

    def walls(self, directions: Array) -> list[list[Lanes]]:
        """In float32, the distance to each wall, then how fast it grows in each float32 direction."""
        p, q = self.local
        gap = (0.5 - p).to(SINGLE)
        rows = [[abs(gap)] + [where(gap < 0, dp, -dp) for dp, _ in directions]]
        # Past the ghost ring the diagonals give way to the sides of a strip, except in a corner.
        for sign in (-1, 1):
            side = (0.5 + sign * q).to(SINGLE)
            strip = (gap < 0) & (side >= 0)
            distance = where(strip, side, (p + sign * q).to(SINGLE))
            rows.append([distance] + [where(strip, 0, dp) + sign * dq for dp, dq in directions])
        return rows


class Simplex:
    """An interval, or one of a box's six tetrahedra: the local axes are sorted by falling coordinate.

    The lattice goes on for ever, and a node outside the bounds stands for the nearest vertex.
    """

    def __init__(self, point: Array, cells: Array) -> None:
        box = vector(x.apply("floor") for x in point)
        local = list(point - box)
        self.extent = greatest(*abs(point)).to(SINGLE)
        origin: Any = 0
        stride, steps = box[0].like(1), []
        for index, count in zip(box, cells, strict=True):
            origin = origin + least(greatest(index, 0), count) * stride
            steps.append(where((index >= 0) & (index < count), stride.to(INDEX), 0))
            stride = stride * (count + 1)

        self.swaps = []
        for k in (0, 1, 0) if len(point) == 3 else ():
            rising = local[k] < local[k + 1]
            self.swaps.append((k, rising))
            local[k : k + 2] = _swapped(rising, *local[k : k + 2])
        self.local = vector(local)
        self.corners = [origin.to(INDEX)]
        for step in self.to_local(vector(steps)):
            self.corners.append(self.corners[-1] + step)

    def to_local(self, direction: Array) -> Array:
        return self._permuted(direction, self.swaps)

    def to_grid(self, direction: Array) -> Array:
        return self._permuted(direction, self.swaps[::-1])

    @staticmethod
    def _permuted(direction: Array, swaps: list[tuple[int, Lanes]]) -> Array:
        result = list(direction)
        for k, condition in swaps:
            result[k : k + 2] = _swapped(condition, *result[k : k + 2])
        return vector(result)

    @staticmethod
    def slopes(values: list[Array]) -> list[Array]:
        return [after - before for before, after in pairwise(values)]

    @staticmethod
    def weights(local: Any, one: Any = 1) -> list[Any]:
        return [high - low for high, low in pairwise([one, *local])] + [local[-1]]

    def walls(self, directions: Array) -> list[list[Lanes]]:
        distances = [weight.to(SINGLE) for weight in self.weights(self.local)]
        rates = [self.weights(direction, 0) for direction in directions]
        return [list(row) for row in zip(distances, *rates, strict=True)]


Piece = Triangle | Simplex


def locate(point: Array, cells: Array) -> Piece:
    """Any point, even NaN, gets corners that exist."""
    return Triangle(point, cells) if len(point) == 2 else Simplex(point, cells)

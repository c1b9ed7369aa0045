"""A table of one 2D field's triangles, ghosts included, from which a whole block reads the same entry.

Coordinates count cells from the centre of the triangle's rectangle. An affine function is a row of the
factors of x, y and 1.
"""

from itertools import accumulate
from math import factorial, prod
from typing import Any

import numpy as np
from llvmlite import ir

from mpicpab.arrays import Array
from mpicpab.cpab.access import pointer
from mpicpab.cpab.affine import REACH, continued, krylov, reduction, travel
from mpicpab.cpab.crossing import spectral_bound
from mpicpab.cpab.lanes import (
    DOUBLE,
    INDEX,
    SINGLE,
    TRACE,
    WIDTH,
    Lanes,
    Scalar,
    dot,
    greatest,
    single,
    traced,
    uniforms,
    vector,
    where,
)
from mpicpab.cpab.loops import blocks, next_stage, position, positions
from mpicpab.cpab.pieces import Triangle
from mpicpab.cpab.steps import corner_offsets, local_field

_ENTRY = {
    "centre": (DOUBLE, (2,)),
    "velocity": (DOUBLE, (2, 3)),
    "reduced": (DOUBLE, (2,)),
    "displacement": (DOUBLE, (2, 3)),  # after unit time, of a point that stays in the triangle
    "weights": (SINGLE, (3, 3)),  # the barycentric coordinates, which are the distances to the walls
    "rates": (SINGLE, (3, 2, 3)),  # their first two derivatives in time
    "final_weights": (SINGLE, (2, 3)),  # the first two of them, after the displacement
    "rough_reduced": (SINGLE, (2,)),
    "sags": (SINGLE, (3,)),  # after a time s of h, a weight is at most sag s (h - s) below its chord
    "longest": (SINGLE, (1,)),  # the longest time that `travel` may take
    "neighbours": (INDEX, (3,)),
}
*_FIRST_ROWS, ROWS = accumulate((prod(shape) for _, shape in _ENTRY.values()), initial=0)
_STEEPEST = 2  # the greatest norm of A for which the series here are long enough
_TERMS, _SAG_TERMS = 18, 11
_CORNERS = np.array([(0, 0), (0.5, -0.5), (0.5, 0.5)])
_BEYOND = np.array([(0.75, 0), (0, 0.25), (0, -0.25)])  # a point past each wall


def _address(atlas: Any, number: Scalar, name: str, index: Scalar | int) -> ir.Value:
    """WIDTH triangles share a page, with a row for each number, so that no store needs a shuffle."""
    builder, lane = TRACE.get().builder, number & WIDTH - 1
    row = pointer(atlas, (number - lane) * ROWS + (index + _FIRST_ROWS[list(_ENTRY).index(name)]) * WIDTH, 1)
    return builder.gep(builder.bitcast(row, _ENTRY[name][0].as_pointer()), [lane.value])


def look_up(atlas: Any, number: Scalar, name: str, wall: Scalar | None = None) -> Array:
    """A part of a triangle's entry, in every lane; or only the share of one wall."""
    shape = _ENTRY[name][1][wall is not None :]
    first = 0 if wall is None else wall * prod(shape)
    values = (TRACE.get().builder.load(_address(atlas, number, name, first + k)) for k in range(prod(shape)))
    return vector(map(Lanes.filled, values)).reshape(shape)


def neighbour(atlas: Any, number: Scalar, wall: Scalar) -> Scalar:
    return Scalar(TRACE.get().builder.load(_address(atlas, number, "neighbours", wall)))


def _enter(atlas: Any, **entry: Any) -> None:
    builder = TRACE.get().builder
    for name, values in entry.items():
        for k, lanes in enumerate(vector(values).ravel()):
            value, address = lanes.to(_ENTRY[name][0]).value, _address(atlas, position(), name, k)
            builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


def _in_grid(piece: Triangle, rows: Any) -> Array:
    """Affine functions of the local coordinates, as functions of the grid's."""
    return vector([*piece.to_grid(row[:2]), row[2]] for row in rows)


def _sag(rates: Array, reduced: Array) -> Lanes:
    """The term s^k of a weight's series falls at most (k - 1) s (1 - s) below its chord."""
    bends = vector(greatest(derivative, 0) for derivative in continued(rates, reduced, _SAG_TERMS)[1:])
    return dot(bends, [(k - 1) / factorial(k) for k in range(2, _SAG_TERMS + 1)])


@traced
def chart(grid: Any, field: Any, count: Scalar, atlas: Any) -> None:
    """Enter the first `count` triangles."""
    cells = uniforms(grid[0])
    one = cells[0].like(1)
    with blocks(count):
        piece = Triangle(Triangle.inner_point(positions(), cells), cells)
        offsets = corner_offsets(piece)
        beyond = [piece.centre + piece.to_grid(point * one) for point in _BEYOND]
        _enter(atlas, centre=piece.centre, neighbours=[Triangle(point, cells).number for point in beyond])
        next_stage()
        matrix, velocity = local_field(piece, field, offsets, _CORNERS[0])
        reduced = reduction(matrix)
        next_stage()
        # Each array below is a function of the local (p, q, 1), along its last axis.
        motion = np.stack([krylov(matrix, column) for column in (*matrix.T, velocity)], axis=-1)
        moved = np.tensordot(travel(reduced, one, _TERMS), motion, 1)
        place = np.eye(3) * one
        rates = np.stack([piece.weights(order, 0) for order in motion], axis=1)
        _enter(
            atlas,
            velocity=_in_grid(piece, vector(map(piece.to_grid, motion[0].T)).T),
            displacement=_in_grid(piece, vector(map(piece.to_grid, moved.T)).T),
            weights=_in_grid(piece, piece.weights(place[:2], place[2])),
            final_weights=_in_grid(piece, piece.weights(place[:2] + moved, place[2])[:2]),
            rates=_in_grid(piece, rates.reshape(-1, 3)),
            reduced=reduced,
            rough_reduced=reduced,
        )
        next_stage()
        rough, gentle = single(reduced), dot(matrix.ravel(), matrix.ravel()) < _STEEPEST**2
        sags = [
            greatest(*(_sag(wall @ (*corner, 1), rough) for corner in _CORNERS)) for wall in single(rates)
        ]
        _enter(
            atlas,
            sags=[where(gentle, sag, np.inf) for sag in sags],
            longest=[REACH / spectral_bound(matrix, rough)],
        )

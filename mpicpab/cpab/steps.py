"""One step of every point in a queue, forwards along the flow or backwards for its derivatives.

A queue is a pair of tables with a column for each moving point. The real rows hold its coordinates in
cells, the time that it has left, and its last step's time. The integer rows say where its displacement
is added up and where its field begins. A `grid` is (cells, lower bounds, cell sizes), a tuple each.
"""

from typing import Any

from numba.core import cgutils

from mpicpab.arrays import Array
from mpicpab.cpab.affine import krylov, reduction, responses, travel
from mpicpab.cpab.crossing import FOR_DERIVATIVES, FOR_POSITIONS, Care, step_time
from mpicpab.cpab.lanes import TRACE, Lanes, traced, vector
from mpicpab.cpab.loops import (
    append,
    blocks,
    gather,
    load,
    next_stage,
    positions,
    scatter_add,
    store,
    uniform,
)
from mpicpab.cpab.pieces import Piece, locate

TARGET, FIELD = 0, 1  # the integer rows


def _uniform(values: Any) -> Array:
    return vector(uniform(value) for value in values)


def _local_field(piece: Piece, fields: Any, offsets: list[Lanes]) -> tuple[Array, Array]:
    """A and v in the piece's frame."""
    velocities = [gather(fields, offset, len(piece.local)) for offset in offsets]
    slopes = piece.slopes(velocities)
    velocity = sum((slope * x for slope, x in zip(slopes, piece.local, strict=True)), velocities[0])
    return vector(piece.to_local(slope) for slope in slopes).T, piece.to_local(velocity)


def _pad(queue: Any, ndim: int, position: Any) -> None:
    """Fill the last block with points that have no time left, and so add zeros to the first target."""
    reals, integers = queue
    for row in range(ndim + 1):
        store(reals, row, uniform(reals.data.type.pointee(0.25 if row < ndim else 0)), position)
    for row in (TARGET, FIELD):
        store(integers, row, uniform(cgutils.intp_t(0)), position)


def _advance(care: Care, grid: Any, fields: Any, queue: Any, start: Any, stop: Any, to: Any, out: Any) -> Any:
    """Step columns start:stop, add the steps to `out`, and queue the unfinished from `to`. Returns their end."""
    builder, (reals, integers) = TRACE.get().builder, queue
    cells, _, sizes = map(_uniform, grid)
    ndim = len(cells)
    cursor = cgutils.alloca_once_value(builder, to)
    _pad(queue, ndim, stop)
    with blocks(start, stop):
        point, left = vector(load(reals, axis) for axis in range(ndim)), load(reals, ndim)
        target, field = load(integers, TARGET), load(integers, FIELD)
        piece = locate(point, cells)
        offsets = [corner * ndim + field for corner in piece.corners]
        next_stage()
        matrix, velocity = _local_field(piece, fields, offsets)
        reduced, motion = reduction(matrix), krylov(matrix, velocity)
        next_stage()
        time = step_time(piece, point, matrix, reduced, motion, left, care)
        next_stage()
        step = piece.to_grid(travel(reduced, time) @ motion)
        if care is FOR_DERIVATIVES:
            store(reals, ndim + 1, time)
        next_stage()
        scatter_add(out, target, step * sizes)
        state = [(reals, row, lanes) for row, lanes in enumerate([*(point + step), left - time])]
        append(cursor, time < left, [*state, (integers, TARGET, target), (integers, FIELD, field)])
    return builder.load(cursor)


@traced
def advance(*arguments: Any) -> Any:
    return _advance(FOR_POSITIONS, *arguments)


@traced
def advance_and_record(*arguments: Any) -> Any:
    return _advance(FOR_DERIVATIVES, *arguments)


def _retrace(
    cells: Array, field: Any, queue: Any, covectors: Any, count: int
) -> tuple[list[Lanes], list[Any]]:
    """Carry each point's `count` covectors back over a recorded step.

    Returns the offsets of the corners' velocities, and for each covector its derivative by each of them.
    """
    (reals, integers), ndim = queue, len(cells)
    piece = locate(vector(load(reals, axis) for axis in range(ndim)), cells)
    offsets = [corner * ndim for corner in piece.corners]
    target = load(integers, TARGET) * count
    homes = [target + k * ndim for k in range(count)]
    next_stage()
    matrix, velocity = _local_field(piece, field, offsets)
    reduced, motion = reduction(matrix), krylov(matrix, velocity)
    next_stage()
    mean, moments = responses(reduced, load(reals, ndim + 1))
    next_stage()
    moments = motion.T @ moments + piece.local[:, None] * mean
    derivatives = []
    for home in homes:
        pulled = krylov(matrix.T, piece.to_local(gather(covectors, home, ndim)))
        total = mean @ pulled
        change = piece.to_grid(matrix.T @ total)
        derivatives.append(
            piece.weights([piece.to_grid(row) for row in moments @ pulled], piece.to_grid(total))
        )
        next_stage()
        scatter_add(covectors, home, change)
    return offsets, derivatives


@traced
def retrace_into_gradient(
    grid: Any, field: Any, queue: Any, start: Any, stop: Any, covectors: Any, gradient: Any
) -> None:
    cells = _uniform(grid[0])
    with blocks(start, stop):
        offsets, (derivatives,) = _retrace(cells, field, queue, covectors, 1)
        for offset, derivative in zip(offsets, derivatives, strict=True):
            scatter_add(gradient, offset, derivative)


@traced
def retrace_into_tables(
    grid: Any, field: Any, queue: Any, start: Any, stop: Any, covectors: Any, tables: Any
) -> None:
    """Write each step's offsets, a row a corner, and derivatives, a row for each (covector, corner, axis)."""
    cells = _uniform(grid[0])
    with blocks(start, stop):
        offsets, derivatives = _retrace(cells, field, queue, covectors, len(cells))
        for table, rows in zip(tables, (offsets, vector(derivatives).ravel()), strict=True):
            for row, lanes in enumerate(rows):
                store(table, row, lanes)


@traced
def barycentric(cells: Any, points: Any, count: Any, corners: Any, weights: Any) -> None:
    """The nodes round each point and their weights. Each table has a column a point, in whole blocks."""
    cells = _uniform(cells)
    with blocks(cgutils.intp_t(0), count):
        piece = locate(vector(load(points, axis) for axis in range(len(cells))), cells)
        for row, (corner, weight) in enumerate(zip(piece.corners, piece.weights(piece.local), strict=True)):
            store(corners, row, corner)
            store(weights, row, weight)

"""Steps along the flow, for every point in a queue.

A queue is a pair of tables with a column for each moving point. The real rows hold its coordinates in
cells and the time that it has left, and one is spare. The integer rows say where its result goes and where
its field begins. A `grid` is (cells, lower bounds, cell sizes), a tuple each.

Most steps end in the piece where they began, and it is far cheaper to confirm that than to find a
crossing. So `launch` and `land` try to finish, and only the points that fail take a step of `cross`.
"""

from dataclasses import dataclass
from typing import Any

from mpicpab.arrays import Array
from mpicpab.cpab.access import Cursor, gather, item, load, read, row_length, scatter, store, write
from mpicpab.cpab.affine import krylov, reduction, travel
from mpicpab.cpab.crossing import FOR_POSITIONS, Walls
from mpicpab.cpab.lanes import Lanes, Scalar, traced, uniform, uniforms, vector
from mpicpab.cpab.loops import blocks, in_range, next_stage, positions
from mpicpab.cpab.pieces import Piece, locate

TARGET, FIELD = 0, 1  # the integer rows


def corner_offsets(piece: Piece, field: Any = 0) -> list[Lanes]:
    """Where the velocities of a piece's corners lie, in a field that begins at `field`."""
    return [corner * len(piece.local) + field for corner in piece.corners]


def local_field(piece: Piece, fields: Any, offsets: list[Lanes], at: Any) -> tuple[Array, Array]:
    """A, and v at a place, in the piece's frame."""
    velocities = [gather(fields, offset, len(at)) for offset in offsets]
    slopes = piece.slopes(velocities)
    velocity = sum((slope * x for slope, x in zip(slopes, at, strict=True)), velocities[0])
    return vector(piece.to_local(slope) for slope in slopes).T, piece.to_local(velocity)


@dataclass(frozen=True)
class Path:
    """Where each lane is heading, for as long as it stays in its piece."""

    piece: Piece
    reduced: Array
    motion: Array
    walls: Walls

    @classmethod
    def starting(cls, point: Array, left: Lanes, cells: Array, fields: Any, field: Any) -> "Path":
        piece = locate(point, cells)
        offsets = corner_offsets(piece, field)
        next_stage()
        matrix, velocity = local_field(piece, fields, offsets, piece.local)
        reduced, motion = reduction(matrix), krylov(matrix, velocity)
        next_stage()
        return cls(piece, reduced, motion, Walls(piece, matrix, reduced, motion, left))

    def step(self, time: Lanes) -> Array:
        next_stage()
        return self.piece.to_grid(travel(self.reduced, time) @ self.motion)


def load_state(table: Any, ndim: int, position: Scalar | None = None) -> tuple[Array, Lanes]:
    """The points, and the time that they have left."""
    return vector(load(table, axis, position) for axis in range(ndim)), load(table, ndim, position)


def store_state(table: Any, point: Any, left: Lanes, position: Scalar | None = None) -> None:
    for row, lanes in enumerate([*point, left]):
        store(table, row, lanes, position)


def enqueue(queue: Any, cursor: Cursor, keep: Lanes, point: Array, left: Lanes, *integers: Lanes) -> None:
    rows = zip(queue, ([*point, left], integers), strict=True)
    cursor.append(keep, [(table, row, lanes) for table, each in rows for row, lanes in enumerate(each)])


def _watch(queue: Any, result: Array) -> None:
    """Sum the results' squares in the spare row, so that a lost point shows without a second pass."""
    spare = len(result) + 1
    store(queue[0], spare, load(queue[0], spare, 0) + result @ result, 0)


@traced
def launch(
    grid: Any, fields: Any, field: Scalar, points: Any, count: Scalar, out: Any, target: Scalar, *tail: Any
) -> Scalar:
    """Flow a flat list of points into `out`, which is the results from `target` on.

    `tail` is a queue and its end. The points that may meet a wall join it, and its new end is returned.
    """
    (queue, end), (cells, lower, sizes) = tail, map(uniforms, grid)
    scales, left, start, cursor = 1 / sizes, cells[0].like(1), uniform(field), Cursor(end)
    with blocks(count):
        given = read(points, len(cells))
        point = (given - lower) * scales
        path = Path.starting(point, left, cells, fields, start)
        targets = positions() * len(cells) + uniform(target)
        enqueue(queue, cursor, path.walls.in_the_way() & in_range(), point, left, targets, start)
        result = given + path.step(left) * sizes
        _watch(queue, result)
        write(out, result)
    return cursor.end


@traced
def cross(grid: Any, fields: Any, queue: Any, count: Scalar) -> None:
    """Move each point just past its next wall. Copies of the first point fill the last block."""
    cells, (reals, integers) = uniforms(grid[0]), queue
    for table, rows in ((reals, len(cells) + 1), (integers, 2)):
        for row in range(rows):
            store(table, row, uniform(item(table, row_length(table) * row)), count)
    with blocks(count):
        point, left = load_state(reals, len(cells))
        path = Path.starting(point, left, cells, fields, load(integers, FIELD))
        time = path.walls.step_time(FOR_POSITIONS)
        store_state(reals, point + path.step(time), left - time)


@traced
def land(grid: Any, fields: Any, queue: Any, count: Scalar, results: Any) -> Scalar:
    """After `cross`, finish the points that meet no more walls. Returns how many are left in the queue."""
    (cells, lower, sizes), (reals, integers), cursor = map(uniforms, grid), queue, Cursor()
    with blocks(count):
        point, left = load_state(reals, len(cells))
        target, field = load(integers, TARGET), load(integers, FIELD)
        path = Path.starting(point, left, cells, fields, field)
        enqueue(queue, cursor, path.walls.in_the_way() & in_range(), point, left, target, field)
        result = lower + (point + path.step(left)) * sizes
        _watch(queue, result)
        scatter(results, target, result)
    return cursor.end

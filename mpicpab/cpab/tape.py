"""Steps that are recorded on their way forwards, and retraced for their derivatives.

A tape is a queue (see `steps`) that keeps the columns of every round, with each step's time in the spare row.
"""

from typing import Any

from mpicpab.arrays import Array
from mpicpab.cpab.access import Cursor, gather, load, read, row_length, scatter_add, store, write
from mpicpab.cpab.affine import krylov, reduction, responses
from mpicpab.cpab.crossing import FOR_DERIVATIVES
from mpicpab.cpab.lanes import Lanes, Scalar, lane_numbers, traced, uniform, uniforms, vector, where
from mpicpab.cpab.loops import blocks, next_stage, positions
from mpicpab.cpab.pieces import locate
from mpicpab.cpab.steps import TARGET, Path, corner_offsets, enqueue, load_state, local_field, store_state

COPIES = 4  # of a gradient. Neighbouring lanes add to the same nodes, and would wait for each other.


@traced
def begin(grid: Any, points: Any, count: Scalar, tape: Any, out: Any) -> None:
    """Put a flat list of points on the tape, and copy them to `out`."""
    _, lower, sizes = map(uniforms, grid)
    scales, (reals, integers) = 1 / sizes, tape
    with blocks(count):
        given = read(points, len(lower))
        store_state(reals, (given - lower) * scales, lower[0].like(1))
        store(integers, TARGET, positions() * len(lower))
        write(out, given)


@traced
def seed(grid: Any, given: Any, residual: Scalar, count: Scalar, covectors: Any, squares: Any) -> None:
    """Replace flowed points by `given`, or by their residuals from it, in cells. Sums squares by lane."""
    sizes = uniforms(grid[2])
    with blocks(count):
        flowed, values = read(covectors, len(sizes)), read(given, len(sizes))
        values = vector(where(uniform(residual) > 0, x - y, y) for x, y in zip(flowed, values, strict=True))
        store(squares, 0, load(squares, 0, 0) + values @ values, 0)
        write(covectors, values * sizes)


@traced
def record(grid: Any, field: Any, tape: Any, start: Scalar, stop: Scalar, end: Scalar, out: Any) -> Scalar:
    """Step columns start:stop, add the steps to `out`, and append the unfinished at `end`, which moves on."""
    (cells, _, sizes), (reals, integers), cursor = map(uniforms, grid), tape, Cursor(end)
    # Fill the last block with points that have no time left, and so add zeros to the first target.
    store_state(reals, [cells[0].like(0.25)] * len(cells), cells[0].like(0), stop)
    store(integers, TARGET, lane_numbers().like(0), stop)
    with blocks(stop, start):
        (point, left), target = load_state(reals, len(cells)), load(integers, TARGET)
        path = Path.starting(point, left, cells, field, 0)
        time = path.walls.step_time(FOR_DERIVATIVES)
        step = path.step(time)
        store(reals, len(cells) + 1, time)
        next_stage()
        scatter_add(out, target, step * sizes)
        enqueue(tape, cursor, time < left, point + step, left - time, target)
    return cursor.end


def _retrace(
    cells: Array, field: Any, tape: Any, covectors: Any, count: int
) -> tuple[list[Lanes], list[Any]]:
    """Carry each point's `count` covectors back over a recorded step.

    Returns the offsets of the corners' velocities, and for each covector its derivative by each of them.
    """
    (reals, integers), ndim = tape, len(cells)
    piece = locate(load_state(reals, ndim)[0], cells)
    offsets = corner_offsets(piece)
    target = load(integers, TARGET) * count
    homes = [target + k * ndim for k in range(count)]
    next_stage()
    matrix, velocity = local_field(piece, field, offsets, piece.local)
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
    grid: Any, field: Any, tape: Any, start: Scalar, stop: Scalar, covectors: Any, gradients: Any
) -> None:
    """The gradient by the field is the sum of the rows of `gradients`."""
    cells = uniforms(grid[0])
    copy = (lane_numbers() & COPIES - 1) * uniform(row_length(gradients))
    with blocks(stop, start):
        offsets, (derivatives,) = _retrace(cells, field, tape, covectors, 1)
        homes = [offset + copy for offset in offsets]
        next_stage()
        for home, derivative in zip(homes, derivatives, strict=True):
            scatter_add(gradients, home, derivative)


@traced
def retrace_into_tables(
    grid: Any, field: Any, tape: Any, start: Scalar, stop: Scalar, covectors: Any, t: Scalar, tables: Any
) -> None:
    """Write each step's offsets, a row a corner, and derivatives, a row for each (covector, corner, axis)."""
    cells = uniforms(grid[0])
    with blocks(stop, start):
        offsets, derivatives = _retrace(cells, field, tape, covectors, len(cells))
        for table, rows in zip(tables, (offsets, vector(derivatives).ravel() * uniform(t)), strict=True):
            for row, lanes in enumerate(rows):
                store(table, row, lanes)

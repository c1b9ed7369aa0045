"""Flow points along batches of fields, from piece to piece, in compiled code.

A plan is (grid, lift, limits, points, row). The lift is the sparse matrix that takes theta to the velocities
of the nodes, in cells, as (row starts, rows, columns, values). The limits bound such a velocity, and a
coordinate in the user's units. `row` is None unless the points suit `tiles`, so that only then is that
short cut compiled.
"""

from typing import Any

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.buffers import CHUNK, borrowing, new_queue, within
from mpicpab.cpab.lanes import WIDTH
from mpicpab.cpab.steps import TARGET, cross, land, launch
from mpicpab.cpab.tiles import launch_tiles, new_workspace, prepare_tiles
from mpicpab.jit import kernel

Plan = tuple[Any, ...]

MAX_POINTS = 2**29  # so that 32 bits number their coordinates
STEPS_PER_CELL = 64  # no path takes more steps than this for each cell of the greatest allowed travel
_BUSY = 256  # points left in the queue while more are to come: a round of a few would wait on itself
_FIELDS, _RESULTS = 4096, 2**15  # velocities and points of one batch, unless one field has more


@borrowing
def lift_field(lift: Any, theta: Array, t: float, field: Array) -> None:
    """The velocities of the nodes, scaled so that the flow lasts for unit time."""
    _, rows, columns, values = lift
    for row in range(len(field)):
        field[row] = 0.0
    for k in range(len(rows)):
        field[rows[k]] += t * values[k] * theta[columns[k]]


@borrowing
def _drain(plan: Plan, fields: Array, queue: Any, count: int, rest: int, repeats: int, results: Array) -> Any:
    """Step until at most `rest` points are queued. Where few land, take several steps between tries."""
    grid, rounds = plan[0], STEPS_PER_CELL * plan[2][0]
    while count > rest and rounds > 0:
        for _ in range(repeats):
            cross(grid, fields, queue, count)
        before, count = count, land(grid, fields, queue, count, results)
        repeats = max(1, min(4, repeats + (count > 0.55 * before) - (count < 0.25 * before)))
        rounds -= repeats
    if count > rest:
        for column in range(count):
            results[queue[1][TARGET, column]] = queue[0][-1, 0] = np.nan
        count = 0
    return count, repeats


@borrowing
def _advect_batch(plan: Plan, thetas: Array, t: float, out: Array, ok: Array, work: Any) -> None:
    """The batch shares one queue. `out` is flat."""
    (grid, lift, (fastest, farthest), points, _), (fields, queue, tiles) = plan, work
    ndim, n, size, squares = len(grid[0]), len(points), len(lift[0]) - 1, queue[0][-1, :WIDTH]
    count, repeats = 0, 1
    for lane in range(WIDTH):
        squares[lane] = 0.0
    for k in range(len(ok)):
        field, target = fields[k * size : (k + 1) * size], k * n * ndim
        lift_field(lift, thetas[k], t, field)
        ok[k] = within(field, fastest)
        tiled = prepare_tiles(tiles, grid, field, n) if ok[k] else 0
        chunks = tiled or n // CHUNK + 1
        for chunk in range(chunks):
            if tiled:
                count = launch_tiles(tiles, grid, k * size, points, chunk, out[target:], target, queue, count)
            elif ok[k]:
                given, first = points[chunk * CHUNK : (chunk + 1) * CHUNK], target + chunk * CHUNK * ndim
                count = launch(grid, fields, k * size, given, len(given), out[first:], first, queue, count)
            rest = 0 if k + 1 == len(ok) and chunk + 1 == chunks else _BUSY
            count, repeats = _drain(plan, fields, queue, count, rest, repeats, out)
    for k in range(0 if within(squares, farthest * farthest) else len(ok)):
        ok[k] &= within(out[k * n * ndim : (k + 1) * n * ndim], farthest)


@kernel(fastmath=False)
def advect(plan: Plan, thetas: Array, t: float, out: Array, ok: Array) -> None:
    """Flow the plan's points for a time t with each of thetas (m, dim), into the contiguous out (m, n, ndim).

    ok (m,) is False, and that part of `out` meaningless, where a theta is not finite or is absurdly large.
    """
    grid, lift, _, points, row = plan
    ndim, m, n, size = len(grid[0]), len(thetas), len(points), len(lift[0]) - 1
    batch = max(1, min(m, _FIELDS // size, _RESULTS // max(n, 1)))
    queue = new_queue(ndim, min(batch * n, _BUSY) + min(2 * n, CHUNK))
    work, flat = (np.empty(batch * size), queue, new_workspace(row, grid)), out.reshape(-1)
    for first in range(0, m, batch):
        _advect_batch(
            plan, thetas[first:], t, flat[first * n * ndim :], ok[first : min(first + batch, m)], work
        )

"""Flow points along batches of fields, from piece to piece, in compiled code.

A plan is (grid, lift, limits, points). The lift is the sparse matrix that takes theta to the velocities of
the nodes, in cells. The limits bound such a velocity, and a coordinate in the user's units.
"""

from typing import Any

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.lanes import WIDTH
from mpicpab.cpab.steps import FIELD, TARGET, advance
from mpicpab.jit import inline, kernel

Plan = tuple[Any, ...]

_QUEUE = 1024  # points in flight: enough that the last rounds, which few reach, cost little
_FIELDS = 16384  # velocities in use at once, unless one field has more
STEPS_PER_CELL = 64  # no path takes more steps than this for each cell of the greatest allowed travel


@inline(fastmath=False)
def within(values: Array, limit: float) -> bool:
    """Whether every value is smaller than `limit`, which NaN is not."""
    good = True
    for i in range(len(values)):
        good &= abs(values[i]) < limit
    return good


@inline(fastmath=False)
def lift_field(lift: Any, theta: Array, t: float, field: Array) -> None:
    """The velocities of the nodes, scaled so that the flow lasts for unit time."""
    starts, columns, values = lift
    for row in range(len(field)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[np.uint64(k)] * theta[columns[np.uint64(k)]]
        field[row] = t * total


@inline(fastmath=False)
def new_queue(ndim: int, size: int) -> tuple[Array, Array]:
    """Room for `size` points and a block of padding. Rows begin on cache lines, if the first does."""
    columns = (size // WIDTH + 3) * WIDTH
    return np.empty((ndim + 2, columns)), np.empty((2, columns), np.int32)


@inline(fastmath=False)
def enqueue(grid: Any, points: Array, queue: Any, start: int, target: int, field: int, out: Array) -> int:
    """Queue the flat `points` from column `start`, and copy them to out[target:]. Returns the queue's end."""
    _, lower, sizes = grid
    reals, integers = queue
    ndim = len(lower)
    count = len(points) // ndim
    for axis in range(ndim):
        row, low, scale = reals[axis, start:], lower[axis], 1 / sizes[axis]
        for i in range(count):
            row[i] = (points[np.uint64(i * ndim + axis)] - low) * scale
    left, targets, fields, copy = (
        reals[ndim, start:],
        integers[TARGET, start:],
        integers[FIELD, start:],
        out[target:],
    )
    for i in range(count):
        left[i], targets[i], fields[i] = 1.0, target + i * ndim, field
    for i in range(len(points)):
        copy[i] = points[i]
    return start + count


@kernel(fastmath=False)
def advect(plan: Plan, thetas: Array, t: float, out: Array, ok: Array) -> None:
    """Flow the plan's points for a time t with each of thetas (m, dim), into the contiguous out (m, n, ndim).

    ok (m,) is False, and that part of `out` meaningless, where a theta is not finite or is absurdly large.
    """
    grid, lift, (fastest, farthest), points = plan
    ndim, m, n, size = len(grid[0]), len(thetas), len(points), len(lift[0]) - 1
    batch = max(1, min(m, _QUEUE // max(n, 1), _FIELDS // size))
    queue, fields = new_queue(ndim, min(batch * n, _QUEUE)), np.empty(batch * size)
    sources, results = points.reshape(-1), out.reshape(-1)
    for first in range(0, m, batch):
        members = min(batch, m - first)
        for k in range(members):
            field = fields[k * size : (k + 1) * size]
            lift_field(lift, thetas[first + k], t, field)
            ok[first + k] = within(field, fastest)
        for start in range(0, n, _QUEUE):
            chunk = sources[start * ndim : (start + _QUEUE) * ndim]
            moved, count = results[(first * n + start) * ndim :], 0
            for k in range(members):
                if ok[first + k]:
                    count = enqueue(grid, chunk, queue, count, k * len(chunk), k * size, moved)
            rounds = STEPS_PER_CELL * fastest
            while count and rounds > 0:
                count = advance(grid, fields, queue, 0, count, 0, moved)
                rounds -= 1
            for column in range(count):
                moved[queue[1][TARGET, column]] = np.nan
            for k in range(members):
                ok[first + k] &= within(moved[k * len(chunk) : (k + 1) * len(chunk)], farthest)

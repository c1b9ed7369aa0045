"""Exact derivatives of the flow: record each point's steps, then carry covectors back along them.

A plan here has no `row`.
"""

from typing import Any

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.buffers import aligned, borrowing, new_queue, within
from mpicpab.cpab.flow import STEPS_PER_CELL, Plan, lift_field
from mpicpab.cpab.lanes import WIDTH
from mpicpab.cpab.steps import TARGET
from mpicpab.cpab.tape import COPIES, begin, record, retrace_into_gradient, retrace_into_tables, seed
from mpicpab.jit import inline, kernel

_CHUNK = 512  # points on the tape at once; fewer where they travel far
_TRAVEL = 16384  # cells that the points on one tape may travel in all
FAILED, _FULL = -1, -2


@borrowing
def _prepare(plan: Plan, theta: Array, t: float, field: Array) -> int:
    """Fill in the field. Returns how many points to record at once: none if the field is absurd."""
    lift_field(plan[1], theta, t, field)
    chunk = _CHUNK
    while chunk > WIDTH and not within(field, _TRAVEL / chunk):
        chunk //= 2
    return chunk if within(field, plan[2][0]) else 0


@inline(fastmath=False)
def _new_tape(ndim: int, columns: int) -> tuple[Any, Array]:
    """A tape, and room for the first and last column of each of its rounds."""
    return new_queue(ndim, columns), np.empty((columns // WIDTH + 3, 2), np.int64)


@kernel(fastmath=False, _nrt=False)
def _record(plan: Plan, field: Array, start: int, count: int, tape: Any, spans: Array, out: Array) -> int:
    """Flow `count` points into the flat `out`. Returns the number of rounds, or FAILED or _FULL."""
    grid, _, (fastest, farthest), points = plan
    begin(grid, points[start:], count, tape, out)
    first, last, rounds = 0, count, 0
    while first < last and rounds < STEPS_PER_CELL * fastest:
        following = (last // WIDTH + 2) * WIDTH  # clear of this round's padding
        if following + last - first + WIDTH > tape[0].shape[1]:
            return _FULL
        spans[rounds, 0], spans[rounds, 1] = first, last
        first, last, rounds = following, record(grid, field, tape, first, last, following, out), rounds + 1
    return rounds if first == last and within(out[: count * len(grid[0])], farthest) else FAILED


@kernel(fastmath=False)
def pull_back(plan: Plan, theta: Array, t: float, given: Array, residual: bool, gradient: Array) -> float:
    """Add the vector-Jacobian product to `gradient`. The cotangent is `given`, or the residual from it.

    Returns half the cotangent's sum of squares, or NaN if the flow failed.
    """
    grid, (starts, rows, columns, values), _, points = plan
    ndim, n, field = len(grid[0]), len(points), np.empty(len(starts) - 1)
    chunk = _prepare(plan, theta, t, field)
    if not chunk:
        return np.nan
    tape, spans = _new_tape(ndim, 4 * min(n, chunk) + 8 * WIDTH)
    covectors, squares, by_node = np.empty(chunk * ndim), np.zeros((1, WIDTH)), np.zeros((COPIES, len(field)))
    start = 0
    while start < n:
        count = min(chunk, n - start)
        rounds = _record(plan, field, start, count, tape, spans, covectors)
        if rounds == FAILED:
            return np.nan
        if rounds == _FULL:
            tape, spans = _new_tape(ndim, 4 * tape[0].shape[1])
            continue
        seed(grid, given[start * ndim :], 1.0 * residual, count, covectors, squares)
        for k in range(rounds - 1, -1, -1):
            retrace_into_gradient(grid, field, tape, spans[k, 0], spans[k, 1], covectors, by_node)
        start += count
    for k in range(len(rows)):
        for copy in range(COPIES):
            gradient[columns[k]] += t * values[k] * by_node[copy, rows[k]]
    total = 0.0
    for lane in range(WIDTH):
        total += squares[0, lane]
    return total / 2


@borrowing
def _carry_back(
    grid: Any, field: Array, tape: Any, spans: Array, t: float, jacobians: Array, tables: Any
) -> None:
    """Find the recorded points' Jacobians, and fill each step's column of the tables."""
    sizes, ndim = grid[2], len(grid[0])
    for i in range(len(jacobians)):
        for row in range(ndim):
            for axis in range(ndim):
                jacobians[i, row, axis] = sizes[axis] * (row == axis)
    for k in range(len(spans) - 1, -1, -1):
        retrace_into_tables(grid, field, tape, spans[k, 0], spans[k, 1], jacobians, t, tables)
    for i in range(len(jacobians)):
        for row in range(ndim):
            for axis in range(ndim):
                jacobians[i, row, axis] /= sizes[axis]


@borrowing
def _assemble(
    plan: Plan, targets: Array, spans: Array, tables: Any, links: Any, matrix: Any, first: int
) -> int:
    """Sum the recorded points' steps into their rows of the matrix. Returns how many points had room."""
    (starts, _, parameters, values), ndim = plan[1], len(plan[0][0])
    (offsets, derivatives), (previous, last, slots, sums), (data, indices, ends) = tables, links, matrix
    for k in range(len(spans)):
        for column in range(spans[k, 0], spans[k, 1]):
            owner = np.uint32(targets[np.uint64(column)]) // np.uint32(ndim)
            previous[np.uint64(column)], last[owner] = last[owner] if k else -1, column
    for point in range(spans[0, 1]):
        row = (first + point) * ndim
        filled, column, count = np.uint64(ends[row]), last[point], np.uint64(0)
        if filled + ndim * len(slots) >= len(data):
            return point
        while column >= 0:
            step = np.uint64(column)
            for corner in range(ndim + 1):
                for axis in range(ndim):
                    node = np.uint64(offsets[corner, step] + axis)
                    for k in range(starts[node], starts[node + np.uint64(1)]):
                        parameter = parameters[np.uint64(k)]
                        indices[filled + count] = parameter
                        count += np.uint64(slots[parameter] != row)
                        slots[parameter] = row
                        for part in range(ndim):
                            entry = (part * (ndim + 1) + corner) * ndim + axis
                            sums[np.uint64(parameter * ndim + part)] += (
                                values[np.uint64(k)] * derivatives[entry, step]
                            )
            column = previous[step]
        for held in range(count):
            place = np.uint64(held)
            parameter = np.uint32(indices[filled + place])
            for part in range(ndim):
                at, slot = filled + np.uint64(part) * count + place, np.uint64(parameter * ndim + part)
                data[at], indices[at], sums[slot] = sums[slot], parameter, 0.0
        for part in range(ndim):
            ends[row + part + 1] = filled + np.uint64(part + 1) * count
    return spans[0, 1]


@kernel(fastmath=False)
def linearise(
    plan: Plan, theta: Array, t: float, start: int, moved: Array, jacobians: Array, matrix: Any
) -> int:
    """From point `start` on, fill the flat `moved`, `jacobians`, and dT/dtheta as the three arrays of a CSR
    matrix, unless they are empty. Returns FAILED, or the first point for which they had no room."""
    grid, n, dim, field = plan[0], len(plan[3]), len(theta), np.empty(len(plan[1][0]) - 1)
    ndim, chunk = len(grid[0]), _prepare(plan, theta, t, field)
    last, slots, sums = np.empty(chunk, np.int64), np.full(dim, -1), np.zeros(dim * ndim)
    columns = 4 * min(n, chunk) + 8 * WIDTH
    while chunk:
        tape, spans = _new_tape(ndim, columns)
        width = tape[0].shape[1]
        tables = aligned(ndim + 1, width, np.int32), aligned(ndim * (ndim + 1) * ndim, width, np.float64)
        links = np.empty(width, np.int64), last, slots, sums
        while start < n:
            count = min(chunk, n - start)
            rounds = _record(plan, field, start, count, tape, spans, moved[start * ndim :])
            if rounds == FAILED:
                return FAILED
            if rounds == _FULL:
                break
            _carry_back(grid, field, tape, spans[:rounds], t, jacobians[start : start + count], tables)
            if len(matrix[2]):
                done = _assemble(plan, tape[1][TARGET], spans[:rounds], tables, links, matrix, start)
                if done < count:
                    return start + done
            start += count
        if start == n:
            return n
        columns *= 4
    return FAILED

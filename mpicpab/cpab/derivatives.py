"""Exact derivatives of the flow: record each point's steps, then carry covectors back along them."""

from typing import Any

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.flow import STEPS_PER_CELL, Plan, enqueue, lift_field, new_queue, within
from mpicpab.cpab.lanes import WIDTH
from mpicpab.cpab.steps import TARGET, advance_and_record, retrace_into_gradient, retrace_into_tables
from mpicpab.jit import inline, kernel

_CHUNK = 512  # points on the tape at once; fewer where they travel far
_TRAVEL = 16384  # cells that the points on one tape may travel in all


@inline(fastmath=False)
def _prepare(plan: Plan, theta: Array, t: float) -> tuple[Array, int]:
    """The field, and how many points to record at once: none if the field is absurd."""
    _, lift, (fastest, _), _ = plan
    field = np.empty(len(lift[0]) - 1)
    lift_field(lift, theta, t, field)
    chunk = _CHUNK
    while chunk > WIDTH and not within(field, _TRAVEL / chunk):
        chunk //= 2
    return field, chunk if within(field, fastest) else 0


@inline(fastmath=False)
def _grown(values: Array, size: int) -> Array:
    larger = np.empty(size, values.dtype)
    for i in range(len(values)):
        larger[i] = values[i]
    return larger


@kernel(fastmath=False)
def _record(plan: Plan, field: Array, start: int, stop: int, tape: Any, moved: Array) -> tuple[Any, Array]:
    """Flow points start:stop into the flat `moved`, keeping the queue of every round on the tape.

    Returns the tape, and the first and last column of each round: none if a point was lost.
    """
    grid, _, (fastest, farthest), points = plan
    ndim = len(grid[0])
    chunk, out = points.reshape(-1)[start * ndim : stop * ndim], moved[start * ndim : stop * ndim]
    spans, filled = np.empty(64, np.int64), 0
    first, last = 0, enqueue(grid, chunk, tape, 0, 0, 0, out)
    while first < last and filled < 2 * STEPS_PER_CELL * fastest:
        following = (last // WIDTH + 2) * WIDTH  # clear of this round's padding
        if following + last - first + WIDTH > tape[0].shape[1]:  # start again, with room
            tape, filled = new_queue(ndim, 4 * following), 0
            first, last = 0, enqueue(grid, chunk, tape, 0, 0, 0, out)
            continue
        if filled == len(spans):
            spans = _grown(spans, 2 * filled)
        spans[filled], spans[filled + 1] = first, last
        filled += 2
        first, last = following, advance_and_record(grid, field, tape, first, last, following, out)
    return tape, spans[: filled if first == last and within(out, farthest) else 0]


@kernel(fastmath=False)
def pull_back(plan: Plan, theta: Array, t: float, given: Array, residual: bool, gradient: Array) -> float:
    """Add the vector-Jacobian product to `gradient`. The cotangent is `given`, or the residual from it.

    Returns half the cotangent's sum of squares, or NaN if the flow failed.
    """
    grid, (starts, columns, values), _, points = plan
    sizes, ndim, n = grid[2], len(grid[0]), len(points)
    field, chunk = _prepare(plan, theta, t)
    if not chunk:
        return np.nan
    tape, moved, by_node, squares = (
        new_queue(ndim, 4 * min(n, chunk)),
        np.empty(n * ndim),
        np.zeros(len(field)),
        0.0,
    )
    for start in range(0, n, chunk):
        stop = min(start + chunk, n)
        tape, spans = _record(plan, field, start, stop, tape, moved)
        if not len(spans):
            return np.nan
        covectors, mine = moved[start * ndim :], given[start * ndim :]
        for i in range(stop - start):
            square = 0.0
            for axis in range(ndim):
                k = np.uint64(i * ndim + axis)
                value = covectors[k] - mine[k] if residual else mine[k]
                square += value * value
                covectors[k] = value * sizes[axis]
            squares += square
        for k in range(len(spans) - 2, -1, -2):
            retrace_into_gradient(grid, field, tape, spans[k], spans[k + 1], covectors, by_node)
    for row in range(len(field)):
        for k in range(starts[row], starts[row + 1]):
            gradient[columns[k]] += t * values[k] * by_node[row]
    return squares / 2


@kernel(fastmath=False)
def _differentiate(
    plan: Plan, field: Array, start: int, stop: int, tape: Any, moved: Array, jacobians: Array
) -> Any:
    """Flow points start:stop and find their Jacobians. Returns the tape, its spans and each step's tables."""
    grid = plan[0]
    sizes, ndim = grid[2], len(grid[0])
    tape, spans = _record(plan, field, start, stop, tape, moved)
    width = tape[0].shape[1]
    tables = np.empty((ndim + 1, width), np.int32), np.empty((ndim * (ndim + 1) * ndim, width))
    covectors = jacobians[start:stop]
    for i in range(stop - start):
        for axis in range(ndim):
            covectors[i, axis, axis] = sizes[axis]
    for k in range(len(spans) - 2, -1, -2):
        retrace_into_tables(grid, field, tape, spans[k], spans[k + 1], covectors, tables)
    for i in range(stop - start):
        for row in range(ndim):
            for axis in range(ndim):
                covectors[i, row, axis] /= sizes[axis]
    return tape, spans, tables


@inline(fastmath=False)
def _chains(targets: Array, spans: Array, count: int, ndim: int) -> tuple[Array, Array]:
    """Each point's last column on the tape, and each column's previous one, or -1."""
    last, previous = np.empty(count, np.int64), np.empty(len(targets), np.int64)
    for i in range(count):
        last[i] = -1
    for k in range(0, len(spans), 2):
        for column in range(spans[k], spans[k + 1]):
            point = targets[column] // ndim
            previous[column], last[point] = last[point], column
    return last, previous


@inline(fastmath=False)
def _sum_path(
    plan: Plan, tables: Any, column: int, previous: Array, sums: Array, seen: Array, order: Array
) -> int:
    """Add one point's derivatives to sums (dim, ndim). Lists the parameters met in `order`, and counts them."""
    (starts, parameters, values), ndim = plan[1], len(plan[0][0])
    offsets, derivatives = tables
    count = 0
    while column >= 0:
        step = np.uint64(column)
        for corner in range(ndim + 1):
            for axis in range(ndim):
                node = np.uint64(offsets[corner, step] + axis)
                for k in range(starts[node], starts[node + np.uint64(1)]):
                    parameter = parameters[np.uint64(k)]
                    order[np.uint64(count)] = parameter
                    count += 1 - seen[parameter]
                    seen[parameter] = 1
                    for row in range(ndim):
                        entry = (row * (ndim + 1) + corner) * ndim + axis
                        sums[parameter, row] += values[np.uint64(k)] * derivatives[entry, step]
        column = previous[step]
    return count


@kernel(fastmath=False)
def linearise(plan: Plan, theta: Array, t: float, moved: Array, jacobians: Array, by_theta: bool) -> Any:
    """Fill the flat `moved` and the zeroed `jacobians`. Returns success, and dT/dtheta as CSR if asked."""
    ndim, n, dim = len(plan[0][0]), len(plan[3]), len(theta)
    field, chunk = _prepare(plan, theta, t)
    tape = new_queue(ndim, 4 * min(n, chunk))
    data, indices, starts = np.empty(0), np.empty(0, np.int32), np.zeros(n * ndim + 1, np.int64)
    sums, seen, order = np.zeros((dim, ndim)), np.zeros(dim, np.int64), np.empty(dim + 1, np.int64)
    filled = 0
    for start in range(0, n if chunk else 0, max(chunk, 1)):
        stop = min(start + chunk, n)
        tape, spans, tables = _differentiate(plan, field, start, stop, tape, moved, jacobians)
        if not len(spans):
            return False, data, indices, starts
        last, previous = _chains(tape[1][TARGET], spans, stop - start, ndim)
        for i in range(start, stop if by_theta else start):
            count = _sum_path(plan, tables, last[i - start], previous, sums, seen, order)
            if filled + ndim * count > len(data):
                size = 2 * len(data) + ndim * (count + ndim * (ndim + 3) * (n - i))
                data, indices = _grown(data[:filled], size), _grown(indices[:filled], size)
            for row in range(ndim):
                for k in range(count):
                    parameter, entry = np.uint64(order[k]), np.uint64(filled + k)
                    data[entry], indices[entry] = t * sums[parameter, row], parameter
                    sums[parameter, row], seen[parameter] = 0.0, 0
                filled += count
                starts[i * ndim + row + 1] = filled
    return chunk > 0, data[:filled], indices[:filled], starts

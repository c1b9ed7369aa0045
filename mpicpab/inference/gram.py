"""The tall sparse derivative of the fitted points, and its square, which a general product makes slowly.

Neighbouring pairs depend on nearly the same parameters. So a run of rows is copied into a small dense
panel, BLAS squares the panel, and only the squares are summed sparsely.
"""

import numpy as np
from scipy import sparse

from mpicpab.arrays import Array
from mpicpab.jit import kernel

_ROWS = 128  # in a panel
_GROWTH = 1.6  # of a panel's columns over its longest row's


def compose(slope: sparse.csr_array, matrix: Array, design: Array, factors: Array) -> sparse.csr_array:
    """From the flow's derivative, that of factors x (matrix @ flow + affine parameters @ design).

    The rows of one point must have the same columns, as those of `Space.linearise` do.
    """
    ndim, extra = len(matrix), design.shape[1]
    starts = slope.indptr + extra * np.arange(len(slope.indptr), dtype=np.int64)
    result = np.empty(starts[-1]), np.empty(starts[-1], np.int32), starts
    turn = tuple(map(tuple, matrix.tolist()))
    indices = slope.indices.astype(np.int32, copy=False)
    _compose(slope.data, indices, slope.shape[1], turn, np.ascontiguousarray(design), factors, *result)
    return _matrix(*result, slope.shape[1] + ndim * extra)


def _matrix(data: Array, indices: Array, starts: Array, columns: int) -> sparse.csr_array:
    starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts  # or scipy would widen the indices
    return sparse.csr_array((data, indices, starts), shape=(len(starts) - 1, columns))


@kernel
def _compose(
    given: Array,
    columns: Array,
    dim: int,
    turn: tuple[tuple[float, ...], ...],
    design: Array,
    factors: Array,
    data: Array,
    indices: Array,
    starts: Array,
) -> None:
    ndim, extra = len(turn), design.shape[1]
    for point in range(len(factors)):
        first = starts[point * ndim] - point * ndim * extra
        count = starts[point * ndim + 1] - starts[point * ndim] - extra
        for axis in range(ndim):
            start = starts[point * ndim + axis]
            for k in range(count):
                total = 0.0
                for other in range(ndim):
                    total += turn[axis][other] * given[np.uint64(first + other * count + k)]
                data[np.uint64(start + k)] = factors[point] * total
                indices[np.uint64(start + k)] = columns[np.uint64(first + k)]
            for k in range(extra):
                data[start + count + k] = factors[point] * design[point, k]
                indices[start + count + k] = dim + axis * extra + k


def gram_of(slope: sparse.csr_array) -> sparse.csr_array:
    """slope.T @ slope."""
    dim = slope.shape[1]
    matrix = (slope.indptr.astype(np.int64), slope.indices.astype(np.int32, copy=False), slope.data)
    first_rows, first_columns, columns = _panels(*matrix[:2], dim)
    widths = np.diff(first_columns)
    first_squares = np.r_[0, np.cumsum(widths**2)]
    squares = np.empty(first_squares[-1])
    _square(*matrix, first_rows, first_columns, columns, first_squares, np.empty(dim, np.int64), squares)

    # Row k of a panel's square belongs to that panel's column k.
    panels = np.repeat(np.arange(len(widths)), widths)
    places = first_squares[panels] + (np.arange(len(columns)) - first_columns[panels]) * widths[panels]
    order = np.argsort(columns, kind="stable")
    counts = np.bincount(columns, minlength=dim)
    room = np.minimum(np.bincount(columns, widths[panels], dim), np.count_nonzero(counts)).sum()
    result = np.empty(int(room)), np.empty(int(room), np.int32), np.zeros(dim + 1, np.int64)
    _sum(counts, panels[order], places[order], first_columns, columns, squares, *result)
    return _matrix(*result, dim)


@kernel
def _panels(starts: Array, indices: Array, dim: int) -> tuple[Array, Array, Array]:
    """Each panel's first row, and its place in the list of all panels' columns."""
    first_rows, first_columns = np.zeros(len(starts), np.int64), np.zeros(len(starts), np.int64)
    columns, seen_by = np.empty(len(indices), np.int32), np.zeros(dim, np.int64)
    panels = filled = widest = 0
    for row in range(len(starts) - 1):
        mine, width = indices[starts[row] : starts[row + 1]], filled - first_columns[max(panels - 1, 0)]
        for column in mine:
            width += seen_by[column] != panels
        widest = max(widest, len(mine))
        if panels == 0 or row - first_rows[panels - 1] == _ROWS or width > _GROWTH * widest + 4:
            first_rows[panels], first_columns[panels], widest = row, filled, len(mine)
            panels += 1
        for column in mine:
            if seen_by[column] != panels:
                seen_by[column], columns[filled] = panels, column
                filled += 1
    first_rows[panels], first_columns[panels] = len(starts) - 1, filled
    return first_rows[: panels + 1], first_columns[: panels + 1], columns[:filled]


@kernel
def _square(
    starts: Array,
    indices: Array,
    data: Array,
    first_rows: Array,
    first_columns: Array,
    columns: Array,
    first_squares: Array,
    slots: Array,
    squares: Array,
) -> None:
    for panel in range(len(first_rows) - 1):
        first, width = first_rows[panel], first_columns[panel + 1] - first_columns[panel]
        for slot in range(width):
            slots[columns[first_columns[panel] + slot]] = slot
        dense = np.zeros((first_rows[panel + 1] - first, width))
        for row in range(len(dense)):
            for k in range(starts[first + row], starts[first + row + 1]):
                dense[row, np.uint64(slots[np.uint32(indices[k])])] = data[k]
        if width:
            np.dot(
                dense.T, dense, squares[first_squares[panel] : first_squares[panel + 1]].reshape(width, width)
            )


@kernel
def _sum(
    counts: Array,
    panels: Array,
    places: Array,
    first_columns: Array,
    columns: Array,
    squares: Array,
    data: Array,
    indices: Array,
    starts: Array,
) -> None:
    """Gustavson's row by row sum. Row r has `counts[r]` terms, each a row of one panel's square."""
    slots = np.zeros(len(counts), np.int64)  # from 1; one from an earlier row is stale
    term = filled = 0
    for row in range(len(counts)):
        for _ in range(counts[row]):
            mine, values = (
                columns[first_columns[panels[term]] : first_columns[panels[term] + 1]],
                squares[places[term] :],
            )
            for k in range(len(mine)):
                column = np.uint32(mine[k])
                if slots[column] <= starts[row]:
                    data[filled], indices[filled] = 0.0, column
                    filled += 1
                    slots[column] = filled
                data[np.uint64(slots[column] - 1)] += values[k]
            term += 1
        starts[row + 1] = filled

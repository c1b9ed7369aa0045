"""A short cut for 2D points that come in close rows, as pixels do: each 4 x 4 tile of them is a packet.

A `tiling` is the offset of each tile's first point in the flat list, and the offset from row to row.
"""

from typing import Any

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.access import Cursor, gather, item, more_than, row_length, scatter
from mpicpab.cpab.atlas import ROWS, chart
from mpicpab.cpab.buffers import CHUNK, aligned, borrowing
from mpicpab.cpab.lanes import TRACE, WIDTH, Scalar, lane_numbers, traced, uniform, uniforms, vector, where
from mpicpab.cpab.loops import blocks, in_range, next_stage, position, positions
from mpicpab.cpab.packets import BLOCK, TRIANGLE, leave, stay
from mpicpab.cpab.pieces import Triangle
from mpicpab.cpab.steps import enqueue, load_state, store_state
from mpicpab.jit import inline, kernel

_SIDE = 4
_TILES = CHUNK // _SIDE**2
_CLOSE = 1 / 28  # of a cell, from a point to the next or to the one below
_FEWEST, _POINTS_A_TRIANGLE = 8192, 8  # points that repay the compiling, and a place in the atlas
_SLOW = 0.4  # cells that the mean component of velocity may cover, or too few points finish in a packet


@inline
def _triangle_count(cells: Any) -> int:
    return 4 * int((cells[0] + 3) * (cells[1] + 2))


def close_rows(grid: Any, points: Array) -> int | None:
    """The length of the points' rows, if the short cut is likely to pay. A wrong guess costs only time."""
    if len(grid[0]) != 2 or len(points) < _FEWEST:
        return None
    return _row_length(grid, points) or None


@borrowing
def _close(points: Array, i: int, j: int, sizes: Any) -> bool:
    return (
        max(abs(points[i, 0] - points[j, 0]) / sizes[0], abs(points[i, 1] - points[j, 1]) / sizes[1]) < _CLOSE
    )


@kernel(fastmath=False)
def _row_length(grid: Any, points: Array) -> int:
    (cells, lower, sizes), n, row = grid, len(points), 1
    while row < n and _close(points, row, row - 1, sizes):
        row += 1
    good = _SIDE <= row <= n // _SIDE and n % row == 0 and n >= _POINTS_A_TRIANGLE * _triangle_count(cells)
    for axis in range(2):
        middle = ((points[0, axis] + points[-1, axis]) / 2 - lower[axis]) / sizes[axis]
        good &= -1 < middle < cells[axis] + 1
    return row if good and _close(points, row, 0, sizes) else 0


def _runs(tiling: Any) -> list[Scalar]:
    """The offset of each row of the current block, which is a tile or half of one."""
    (corners, pitch), width = tiling, TRACE.get().width
    corner = item(corners, position() >> 4) + ((position() & _SIDE**2 - width) >> 2) * pitch
    return [corner + pitch * k for k in range(width // _SIDE)]


@traced
def _pack(grid: Any, points: Any, tiling: Any, count: Scalar, state: Any, jobs: Any) -> Scalar:
    """Fill the state, and list as jobs the triangles that hold a corner of a block. Returns their number."""
    (cells, lower, sizes), width = map(uniforms, grid), TRACE.get().width
    scales, cursor = 1 / sizes, Cursor()
    with blocks(count):
        store_state(state, (gather(points, _runs(tiling), 2) - lower) * scales, lower[0].like(1))
    with blocks(count >> width.bit_length() - 1):
        start = where(in_range(), positions(), 0) * width
        corners = [start + lane for lane in (0, _SIDE - 1, width - _SIDE, width - 1)]
        places = [(corner, corner + uniform(row_length(state))) for corner in corners]
        next_stage()
        numbers = [Triangle(vector(gather(state, x, 1)[0] for x in xy), cells).number for xy in places]
        for k, number in enumerate(numbers):
            new = in_range()
            for earlier in numbers[:k]:
                new &= (number < earlier) | (earlier < number)
            cursor.append(new, [(jobs, BLOCK, start), (jobs, TRIANGLE, number)])
    return cursor.end


@traced
def _unpack(
    grid: Any, state: Any, tiling: Any, count: Scalar, out: Any, target: Scalar, field: Scalar, *tail: Any
) -> Scalar:
    """Write the state to `out`, and queue the points that have time left, as `steps.launch` does."""
    (queue, end), (_, lower, sizes), lanes = tail, map(uniforms, grid), lane_numbers()
    within = (lanes >> 2) * uniform(tiling[1]) + (lanes & _SIDE - 1) * 2 + uniform(target)
    start, cursor = uniform(field), Cursor(end)
    with blocks(count):
        (point, left), runs = load_state(state, 2), _runs(tiling)
        scatter(out, runs, lower + point * sizes)
        with TRACE.get().builder.if_then(more_than(0, left > 0)):
            enqueue(queue, cursor, left > 0, point, left, within + uniform(runs[0]), start)
    return cursor.end


@inline(fastmath=False)
def new_workspace(row: int | None, grid: Any) -> Any:
    if row is None:
        return None
    atlas = aligned(ROWS, (_triangle_count(grid[0]) // WIDTH + 1) * WIDTH, np.float64)
    jobs, exits = np.empty((2, CHUNK + WIDTH), np.int32), np.empty(3 * CHUNK, np.int64)
    return row, atlas, aligned(3, CHUNK, np.float64), jobs, exits, np.empty(_TILES, np.int64)


@inline(_nrt=False)
def prepare_tiles(work: Any, grid: Any, field: Array, n: int) -> int:
    """Chart a field. Returns how many chunks of tiles cover n points: none if the short cut will not pay."""
    if work is None:
        return 0
    total = 0.0
    for i in range(len(field)):
        total += abs(field[i])
    if not 0 < total < _SLOW * len(field):
        return 0
    row, atlas, _, _, _, _ = work
    chart(grid, field, _triangle_count(grid[0]), atlas)
    return -(-_tile_count(row, n) // _TILES)


@inline
def _tile_count(row: int, n: int) -> int:
    return -(-row // _SIDE) * -(-(n // row) // _SIDE)


@borrowing
def launch_tiles(
    work: Any, grid: Any, field: int, points: Array, chunk: int, out: Array, target: int, queue: Any, end: int
) -> int:
    """As `steps.launch`, for a chunk of tiles. At the far edges, tiles overlap their neighbours."""
    if work is None:
        return end
    row, atlas, state, jobs, exits, corners = work
    n, across = len(points), -(-row // _SIDE)
    count, last_row = min(_TILES, _tile_count(row, n) - chunk * _TILES), n // row - _SIDE
    band, column = divmod(chunk * _TILES, across)
    for k in range(count):
        corners[k] = 2 * (min(_SIDE * band, last_row) * row + min(_SIDE * column, row - _SIDE))
        band, column = (band, column + 1) if column + 1 < across else (band + 1, 0)
    tiling, size = (corners, 2 * row), count * _SIDE**2
    ahead = 2 * (chunk * CHUNK + max(_SIDE * row, CHUNK))
    leaving = stay(
        atlas, state, jobs, _pack(grid, points, tiling, size, state, jobs), exits, (points, out), ahead
    )
    leave(atlas, state, exits, leaving)
    return _unpack(grid, state, tiling, size, out, target, field, queue, end)

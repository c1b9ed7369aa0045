"""The arrays that the kernels work in."""

from typing import Any

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.lanes import WIDTH
from mpicpab.jit import inline

CHUNK = 1024  # points begun at once, so that their state stays in L1

# For a function that makes no array and returns none. numba then counts no references in it, which it
# would do with atomic instructions.
borrowing = inline(fastmath=False, _nrt=False)


@inline(fastmath=False)
def aligned(rows: int, columns: int, kind: Any) -> Array:
    """A table that begins on a line of the cache. A vector that straddles two lines costs two loads."""
    spare = np.empty(rows * columns + WIDTH, kind)
    skip = (64 - np.int64(spare.ctypes.data) % 64) // spare.itemsize
    return spare[skip : skip + rows * columns].reshape(rows, columns)


@inline(fastmath=False)
def new_queue(ndim: int, size: int) -> tuple[Array, Array]:
    """Room for `size` points and their padding."""
    columns = (size // WIDTH + 3) * WIDTH
    return aligned(ndim + 2, columns, np.float64), aligned(2, columns, np.int32)


@borrowing
def within(values: Array, limit: float) -> bool:
    """Whether every value is smaller than `limit`, which NaN is not."""
    good = True
    for i in range(len(values)):
        good &= abs(values[i]) < limit
    return good

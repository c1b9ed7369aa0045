"""The kernel that reads an image between its pixels."""

import numpy as np
from numba import uintp

from mpicpab.arrays import Array
from mpicpab.cpab.blend import BATCH, blend
from mpicpab.jit import inline, kernel

_KEEP_NAN = {"contract", "nsz"}  # float images hold NaN, which full fastmath assumes away
MAX_LANES = 4
_FOUR = (0, 0, 0, 0)


@inline
def _tap(x: float, size: int, k: int, taps: int) -> tuple[float, float]:
    """The index and weight of the k-th of `taps` pixels round x. Past the edge, the edge repeats."""
    left = np.floor(x + 0.5 if taps == 1 else x)
    index = min(max(left + (k - (taps - 1) // 2), 0.0), size - 1.0)
    t = x - left if 2 * k >= taps else 1 - (x - left)  # the weights are symmetric
    if taps <= 2:
        return index, t
    # Keys' cubic, with a = -1/2: it passes through the pixels and is exact for quadratics.
    return index, 0.5 * t * (1 + t * (4 - 3 * t)) if k in (1, 2) else 0.5 * t * t * (t - 1)


@inline(fastmath=False)
def _whole(number: float) -> np.int64:
    """int(number) for a whole number under 2^52, in a form that AVX2 can vectorise."""
    return np.float64(number + 2.0**52).view(np.int64) & (2**52 - 1)


@inline(fastmath=_KEEP_NAN)
def _tabulate(
    points: Array, corner: tuple, size: tuple, taps: tuple, channels: int, offsets: Array, weights: Array
) -> None:
    """Fill a column of the tables for each of the flat points. One off the image begins with -1."""
    ndim = len(size)
    for i in range(uintp(len(points) // ndim)):
        stride, on_image = float(channels), True
        for axis in range(ndim):
            x = points[i * uintp(ndim) + uintp(axis)] - corner[axis]
            on_image &= (x >= -0.5) & (x < size[axis] - 0.5)
            for k in range(len(taps)):
                place = uintp((axis * len(taps) + k) * BATCH) + i
                index, weights[place] = _tap(x, size[axis], k, len(taps))
                offsets[place] = _whole(index * stride)
            stride *= size[axis]
        offsets[i] = offsets[i] if on_image else -1


@kernel(fastmath=_KEEP_NAN)
def interpolate(
    pixels: Array,
    corner: tuple,
    size: tuple,
    taps: tuple,
    lanes: tuple,
    real: np.dtype,
    points: Array,
    out: Array,
) -> None:
    """Fill the rows of `out` (n, channels) whose point (n, ndim) lies on the image, summing in type `real`.

    `pixels` is flat, with its first at `corner`, and `size` is x first. Of `taps` and `lanes` only the
    lengths count, which numba knows when compiling. `lanes` has an item a channel, up to MAX_LANES.
    """
    ndim, channels = len(size), out.shape[1]
    rows = ndim * len(taps)
    offsets, weights = np.empty(rows * BATCH, np.int64), np.empty(rows * BATCH, real)
    flat, coordinates = out.reshape(-1), points.reshape(-1)
    last_row = len(pixels) - len(pixels) // size[-1]
    for start in range(0, len(points), BATCH):
        batch = coordinates[start * ndim : (start + BATCH) * ndim]
        _tabulate(batch, corner, size, taps, channels, offsets, weights)
        for i in range(len(batch) // ndim):
            at = (start + i) * channels
            if offsets[uintp(i)] < 0:
                continue
            # Four numbers load faster than three, where that does not read past the image's end.
            if len(lanes) == 3 and offsets[uintp((rows - 1) * BATCH + i)] < last_row:
                blend(pixels, offsets, weights, flat, i, 0, at, (size, taps, _FOUR, lanes))
                continue
            for group in range(0, channels if len(lanes) == MAX_LANES else 1, MAX_LANES):
                first = min(group, channels - len(lanes)) if group else 0  # the last group may overlap
                blend(pixels, offsets, weights, flat, i, first, at + first, (size, taps, lanes, lanes))


@kernel
def lattice(start: tuple, size: tuple) -> Array:
    """The points (n, ndim), x first and x fastest, of a box of pixels."""
    ndim = len(size)
    depth, height = size[ndim - 1] if ndim > 2 else 1, size[min(1, ndim - 1)] if ndim > 1 else 1
    points = np.empty((depth, height, size[0], ndim))
    for z in range(depth):
        for y in range(height):
            row = points[z, y].reshape(-1)
            for x in range(size[0]):
                for axis in range(ndim):
                    row[uintp(x * ndim + axis)] = start[axis] + (x, y, z)[axis]
    return points.reshape(-1, ndim)


@kernel
def extremes(points: Array) -> tuple[Array, Array]:
    """The least and the greatest coordinate on each axis, found for a batch of points side by side."""
    flat, ndim = points.reshape(-1), points.shape[1]
    low, high = flat[: BATCH * ndim].copy(), flat[: BATCH * ndim].copy()
    for start in range(len(low), len(flat), len(low)):
        batch = flat[start : start + len(low)]
        for i in range(uintp(len(batch))):
            low[i], high[i] = min(low[i], batch[i]), max(high[i], batch[i])
    for i in range(ndim, len(low)):
        low[i % ndim], high[i % ndim] = min(low[i % ndim], low[i]), max(high[i % ndim], high[i])
    return low[:ndim], high[:ndim]

"""The kernel that reads an image between its pixels."""

import numpy as np
from numba import uintp

from mpicpab.arrays import Array
from mpicpab.jit import inline, kernel

_KEEP_NAN = {"contract", "nsz", "arcp"}  # float images hold NaN, which full fastmath assumes away


@inline(fastmath=_KEEP_NAN)
def _tap(x: float, size: int, k: int, taps: int) -> tuple[int, float]:
    """The index and weight of the k-th of `taps` pixels round x. Past the edge, the edge repeats."""
    if taps == 1:
        return uintp(min(int(x + 0.5), size - 1)), 1.0
    left = np.floor(x)
    index = uintp(min(max(int(left) + k + 1 - taps // 2, 0), size - 1))
    t = x - left if 2 * k >= taps else 1 - (x - left)  # the weights are symmetric
    if taps == 2:
        return index, t
    # Keys' cubic, with a = -1/2: it passes through the pixels and is exact for quadratics.
    return index, 0.5 * t * (1 + t * (4 - 3 * t)) if k in (1, 2) else 0.5 * t * t * (t - 1)


@kernel(fastmath=_KEEP_NAN)
def interpolate(
    pixels: Array, size: tuple, taps: tuple, lanes: tuple, points: Array, limits: Array, out: Array
) -> None:
    """Fill the rows of `out` (n, channels) whose point (n, ndim) lies on the image.

    `pixels` is flat and `size` is x first. Only the lengths of `taps` and `lanes` count: numba knows
    them when compiling, so the loops unroll. `lanes` is empty if there are too many channels for that.
    `limits` is the range of an integer type, to which values are rounded, or empty.
    """
    ndim, n_taps = len(size), len(taps)
    channels = uintp(len(lanes) or out.shape[1])
    width, height, depth = size[0], size[min(1, ndim - 1)], size[ndim - 1]
    flat = out.reshape(-1)
    rounded = len(limits) > 0
    low, high = (limits[0], limits[1]) if rounded else (0.0, 0.0)
    for i in range(uintp(len(points))):
        x, y, z = points[i, 0], points[i, min(1, ndim - 1)], points[i, ndim - 1]
        if not (-0.5 <= x < width - 0.5 and -0.5 <= y < height - 0.5 and -0.5 <= z < depth - 0.5):
            continue
        for channel in range(channels):
            total = 0.0
            for kz in range(n_taps if ndim > 2 else 1):
                plane, wz = _tap(z, depth, kz, n_taps) if ndim > 2 else (uintp(0), 1.0)
                for ky in range(n_taps if ndim > 1 else 1):
                    row, wy = _tap(y, height, ky, n_taps) if ndim > 1 else (uintp(0), 1.0)
                    start = (plane * uintp(height) + row) * uintp(width)
                    line = 0.0
                    for kx in range(n_taps):
                        column, wx = _tap(x, width, kx, n_taps)
                        line += wx * pixels[(start + column) * channels + channel]
                    total += wz * wy * line
            flat[i * channels + channel] = min(max(np.rint(total), low), high) if rounded else total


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

"""Images pulled through a map, a block at a time. Arrays are [z,] y, x[, channel]; points are x first."""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpicpab.arrays import Array
from mpicpab.cpab.interpolate import MAX_LANES, extremes, interpolate, lattice
from mpicpab.cpab.pixels import Box, extent, relative, split, whole
from mpicpab.errors import InputError

PointMap = Callable[[Array], Array]

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
MAX_ARRAY_BYTES = 2**35
# Blocks whose points stay in the cache, and compact ones, so that any rotation reads a small window.
BLOCKS = {1: (2**16,), 2: (256, 256), 3: (8, 64, 128)}
_MAX_WINDOW_BYTES = 2**26


def warp_image(
    pull: PointMap,
    image: ArrayLike,
    ndim: int,
    *,
    interpolation: str = "linear",
    shape: Sequence[int] | None = None,
    fill: float = 0,
) -> Array:
    """out(x) = image(pull(x)), of the image's type, and `fill` where pull(x) is off the image.

    `shape` is the output's, ([depth,] height, width); by default it is the image's.
    """
    image = np.asarray(image)
    check_image(image, ndim, "the image")
    shape = image.shape[:ndim] if shape is None else _checked_shape(shape, ndim)
    pixels = np.ascontiguousarray(image.reshape(*image.shape[:ndim], -1), _working_type(image.dtype))
    if math.prod(shape) * pixels.shape[-1] * pixels.itemsize > MAX_ARRAY_BYTES:
        raise InputError(f"an output of shape {shape} is over the limit of {MAX_ARRAY_BYTES >> 30} GiB")
    check_sampling(image.dtype, interpolation, fill)
    out = evaluate(lambda points: sample(pixels, pull(points), interpolation, fill), whole(shape))
    return out.astype(image.dtype, copy=False).reshape(shape + image.shape[ndim:])


def check_image(image: Any, ndim: int, name: str) -> None:
    if image.ndim not in (ndim, ndim + 1) or not image.size or image.dtype.kind not in "biuf":
        layout = ", ".join(["depth", "height", "width"][-ndim:] if ndim > 1 else ["length"])
        raise InputError(
            f"{name} is {image.dtype} of shape {image.shape}, but a {ndim}D warp takes real numbers "
            f"of shape ({layout}[, channels])"
        )


def _checked_shape(shape: Sequence[int], ndim: int) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, np.atleast_1d(shape)))
    except TypeError:
        sizes = ()
    if len(sizes) != ndim or min(sizes) < 1:
        raise InputError(f"shape must be {ndim} positive whole numbers, not {shape!r}")
    return sizes


def check_sampling(dtype: np.dtype, interpolation: str, fill: float) -> None:
    if interpolation not in TAPS:
        raise InputError(f"interpolation must be one of {', '.join(TAPS)}, not {interpolation!r}")
    if not isinstance(fill, numbers.Real):
        raise InputError(f"fill must be one number, not {fill!r}")
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not (low <= fill <= high and fill == int(fill)):
            raise InputError(f"an image of type {dtype.name} cannot hold the fill value {fill}")


def evaluate(values_at: PointMap, box: Box) -> Array:
    """(*extent, channels): a function from points (n, ndim) to (n, channels), at every pixel of a box."""
    # Once glibc has freed an array this large it keeps smaller ones for reuse. Otherwise it gives each
    # block's back to the system, and the page faults cost as much as the warp.
    np.empty(31 << 20, np.uint8)
    out = None
    for block in split(box, BLOCKS[len(box)]):
        size = extent(block)
        values = values_at(lattice(tuple(side.start for side in block[::-1]), size[::-1]))
        if out is None:
            out = np.empty((*extent(box), values.shape[1]), values.dtype)
        out[relative(block, box)] = values.reshape(*size, -1)
    assert out is not None
    return out


def sample(
    pixels: Array, points: Array, interpolation: str = "linear", fill: float = 0, corner: Sequence[int] = ()
) -> Array:
    """(n, channels): the image (..., channels) at points (n, ndim). A pixel reaches 1/2 from its centre.

    `corner` is where the first pixel lies, x first, if that is not the origin.
    """
    dtype, size, channels = pixels.dtype, pixels.shape[-2::-1], pixels.shape[-1]
    flat = np.ascontiguousarray(pixels, _working_type(dtype)).reshape(-1)
    flat.flags.writeable = False  # else numba compiles once for each
    out = np.full((len(points), channels), fill, flat.dtype)
    taps, lanes = (0,) * TAPS[interpolation], (0,) * min(channels, MAX_LANES)
    real = np.dtype("f4" if flat.itemsize <= 2 else "f8")
    points = np.ascontiguousarray(points, np.float64)
    interpolate(flat, tuple(corner) or (0,) * len(size), size, taps, lanes, real, points, out)
    return out.astype(dtype, copy=False)


def sample_window(source: Any, points: Array, interpolation: str, fill: float) -> Array:
    """As `sample`, for an image that slicing reads from a file: only what the points touch is read."""
    low, high = extremes(points)
    low, high = np.maximum(np.floor(low) - 1, 0), np.minimum(np.floor(high) + 3, source.shape[-2::-1])
    if (low >= high).any():
        return np.full((len(points), source.shape[-1]), fill, source.dtype)
    if np.prod(high - low) * source.shape[-1] * source.dtype.itemsize > _MAX_WINDOW_BYTES and len(points) > 1:
        out = np.empty((len(points), source.shape[-1]), source.dtype)
        for half in np.array_split(np.argsort(points[:, np.argmax(high - low)]), 2):
            out[half] = sample_window(source, points[half], interpolation, fill)
        return out
    first, last = low.astype(int).tolist(), high.astype(int).tolist()
    return sample(source[tuple(map(slice, first[::-1], last[::-1]))], points, interpolation, fill, first)


def _working_type(dtype: np.dtype) -> np.dtype:
    """numba has no float16 or foreign byte order, and a mask is rounded as a number."""
    return np.dtype({"?": "B", "e": "f", "g": "d"}.get(dtype.char, dtype.char))

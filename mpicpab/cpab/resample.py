"""Images pulled through a map, a block at a time. Arrays are [z,] y, x[, channel]; points are x first."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpicpab.arrays import Array
from mpicpab.cpab.interpolate import interpolate, lattice
from mpicpab.errors import InputError

Box = tuple[slice, ...]
PointMap = Callable[[Array], Array]

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
MAX_ARRAY_BYTES = 2**35
# Blocks whose points stay in the cache, and compact ones, so that any rotation reads a small window.
BLOCKS = {1: (2**15,), 2: (64, 512), 3: (8, 32, 128)}
_MAX_WINDOW_BYTES = 2**26
_MAX_LANES = 4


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
    if image.ndim not in (ndim, ndim + 1) or not image.size or image.dtype.kind not in "biuf":
        layout = ", ".join(["depth", "height", "width"][-ndim:] if ndim > 1 else ["length"])
        raise InputError(
            f"a {ndim}D warp takes real numbers of shape ({layout}[, channels]), "
            f"not {image.dtype} of shape {image.shape}"
        )
    shape = image.shape[:ndim] if shape is None else _checked_shape(shape, ndim)
    pixels = np.ascontiguousarray(image.reshape(*image.shape[:ndim], -1), _working_type(image.dtype))
    if math.prod(shape) * pixels.shape[-1] * pixels.itemsize > MAX_ARRAY_BYTES:
        raise InputError(f"an output of shape {shape} is over the limit of {MAX_ARRAY_BYTES >> 30} GiB")
    check_sampling(image.dtype, interpolation, fill)
    out = evaluate(lambda points: sample(pixels, pull(points), interpolation, fill), whole(shape))
    return cast(out, image.dtype).reshape(shape + image.shape[ndim:])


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
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not (low <= fill <= high and fill == int(fill)):
            raise InputError(f"an image of type {dtype.name} cannot hold the fill value {fill}")


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in shape)


def extent(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def split(box: Box, block: Sequence[int]) -> Iterator[Box]:
    """The blocks that tile a box, in row-major order."""
    cuts = [
        [slice(at, min(at + step, side.stop)) for at in range(side.start, side.stop, step)]
        for side, step in zip(box, block, strict=True)
    ]
    return itertools.product(*cuts)


def relative(box: Box, outer: Box) -> Box:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def evaluate(values_at: PointMap, box: Box) -> Array:
    """(*extent, channels): a function from points (n, ndim) to (n, channels), at every pixel of a box."""
    out = None
    for block in split(box, BLOCKS[len(box)]):
        size = extent(block)
        values = values_at(lattice(tuple(side.start for side in block[::-1]), size[::-1]))
        if out is None:
            out = np.empty((*extent(box), values.shape[1]), values.dtype)
        out[relative(block, box)] = values.reshape(*size, -1)
    assert out is not None
    return out


def sample(pixels: Array, points: Array, interpolation: str = "linear", fill: float = 0) -> Array:
    """(n, channels): the image (..., channels) at points (n, ndim). A pixel reaches 1/2 from its centre."""
    dtype, channels = pixels.dtype, pixels.shape[-1]
    pixels = np.ascontiguousarray(pixels, _working_type(dtype))
    out = np.full((len(points), channels), fill, pixels.dtype)
    flat = pixels.reshape(-1)
    flat.flags.writeable = False  # else numba compiles once for each
    lanes = (0,) * channels if channels <= _MAX_LANES else ()
    points = np.ascontiguousarray(points, np.float64)
    interpolate(
        flat, pixels.shape[-2::-1], (0,) * TAPS[interpolation], lanes, points, _limits(out.dtype), out
    )
    return cast(out, dtype)


def sample_window(source: Any, points: Array, interpolation: str, fill: float) -> Array:
    """As `sample`, for an image that slicing reads from a file: only what the points touch is read."""
    size = np.array(source.shape[-2::-1])
    low = np.maximum(np.floor([axis.min() for axis in points.T]) - 1, 0)
    high = np.minimum(np.floor([axis.max() for axis in points.T]) + 3, size)
    if (low >= high).any():
        return np.full((len(points), source.shape[-1]), fill, source.dtype)
    if np.prod(high - low) * source.shape[-1] * source.dtype.itemsize > _MAX_WINDOW_BYTES and len(points) > 1:
        order = np.argsort(points[:, np.argmax(high - low)])
        out = np.empty((len(points), source.shape[-1]), source.dtype)
        for half in np.array_split(order, 2):
            out[half] = sample_window(source, points[half], interpolation, fill)
        return out
    window = source[tuple(slice(int(a), int(b)) for a, b in zip(low[::-1], high[::-1], strict=True))]
    return sample(window, points - low, interpolation, fill)


def _working_type(dtype: np.dtype) -> np.dtype:
    """numba has no float16 or foreign byte order, and a mask is rounded as a number."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return np.dtype({"e": "f", "g": "d"}.get(dtype.char, dtype.char))


def cast(values: Array, dtype: np.dtype) -> Array:
    return values.astype(dtype, copy=False)


def _limits(dtype: np.dtype) -> Array:
    if dtype.kind == "f":
        return np.empty(0)
    info = np.iinfo(dtype)
    return np.array([info.min, np.nextafter(float(info.max + 1), 0)])

"""Images and volumes in any of the formats, read whole or a window at a time."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Box, Raster, extent, relative, scaling, split, whole
from mpicpab.errors import InputError
from mpicpab.io import PathLike
from mpicpab.io.arrays import reading, split_dataset
from mpicpab.io.formats.base import Image, Layout

MAX_PIXELS = 2**38
MAX_READ_BYTES = 2**32  # of one piece that a format can only decode whole
CACHE_BYTES = 2**29

_FORMATS = {
    "pictures": (".png", ".jpg", ".jpeg"),
    "tiff": (".tif", ".tiff", ".btf", ".svs"),
    "raw": (".npy", ".h5", ".hdf5", ".hdf"),
    "nifti": (".nii", ".nii.gz"),
}


def family(path: PathLike) -> str | None:
    name = split_dataset(path)[0].name.lower()
    return next((found for found, endings in _FORMATS.items() if name.endswith(endings)), None)


def is_image_file(path: PathLike) -> bool:
    return family(path) is not None


def format_of(path: PathLike) -> Any:
    """The module that reads and writes such files. Only that one is imported."""
    if not is_image_file(path):
        endings = ", ".join(ending for endings in _FORMATS.values() for ending in endings)
        raise InputError(f"{path} does not end as an image does: {endings}")
    return import_module(f"mpicpab.io.formats.{family(path)}")


@contextmanager
def open_image(path: PathLike, ndim: int, exif: str | None = None) -> Iterator[Image]:
    """An image whose pixels are still unread. `exif` says whether to "apply" or "ignore" a turn."""
    with format_of(path).opened(os.fspath(path), ndim) as image:
        check_pixels(image.layout.raster.shape, path)
        affine = image.layout.raster.affine
        if not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
            raise InputError(f"{path} states a voxel size or an orientation that gives voxels no volume")
        if image.turned and exif is None:
            raise InputError(
                f"{path} has an EXIF tag that turns it, which some programs obey and others do not; pass "
                "--exif apply if the landmarks are on the turned image, or --exif ignore if on the stored one"
            )
        yield image.turned() if image.turned and exif == "apply" else image


def check_pixels(shape: tuple[int, ...], path: object) -> None:
    if not 0 < math.prod(shape) <= MAX_PIXELS:
        size = " x ".join(map(str, shape[::-1]))
        raise InputError(f"{path}: {size} is outside the limits of 1 to {MAX_PIXELS:,} pixels")


def in_colour(image: Image) -> Image:
    """An indexed image as the colours that it shows."""
    palette = image.layout.palette
    if palette is None:
        return image
    channels = (math.prod(image.layout.channels) * palette.shape[1],)
    layout = Layout(image.layout.raster, palette.dtype, channels, compressed=image.layout.compressed)

    def read(box: Box) -> Array:
        return palette.take(image.read(box), axis=0, mode="clip").reshape(*extent(box), -1)

    return replace(image, layout=layout, read=read)


class Windows:
    """An image that slicing reads, keeping the chunks last used."""

    def __init__(self, image: Image) -> None:
        self.shape, self.dtype = image.layout.shape, image.layout.dtype
        self._image = image
        self._step = tuple(map(min, image.chunk, self.shape))
        chunk_bytes = math.prod(self._step) * self.shape[-1] * self.dtype.itemsize
        if chunk_bytes > MAX_READ_BYTES:
            raise InputError(
                f"{image.path} can only be read {chunk_bytes / 2**30:.1f} GiB at a time, over the limit of "
                f"{MAX_READ_BYTES >> 30} GiB; save it as a tiled TIFF, or without compression"
            )
        self._chunk = lru_cache(max(CACHE_BYTES // chunk_bytes, 1))(self._read)

    def _read(self, corner: tuple[int, ...]) -> Array:
        ends = np.minimum(np.add(corner, self._step), self.shape[:-1]).tolist()
        with reading(self._image.path):
            return np.ascontiguousarray(self._image.read(tuple(map(slice, corner, ends))), self.dtype)

    def __getitem__(self, box: Box) -> Array:
        covered = tuple(
            slice(s.start - s.start % step, s.stop) for s, step in zip(box, self._step, strict=True)
        )
        out = np.empty((*extent(box), self.shape[-1]), self.dtype)
        for chunk in split(covered, self._step):
            shared = tuple(slice(max(a.start, b.start), a.stop) for a, b in zip(chunk, box, strict=True))
            out[relative(shared, box)] = self._chunk(tuple(side.start for side in chunk))[
                relative(shared, chunk)
            ]
        return out

    def every(self, stride: int) -> Array:
        """Every `stride`-th pixel along each axis of the whole image. Nothing is kept."""
        if self._step == self.shape[:-1] and stride == 1:
            return self._read((0,) * len(self._step))
        out = np.empty((*(-(-size // stride) for size in self.shape[:-1]), self.shape[-1]), self.dtype)
        for chunk in split(whole(self.shape[:-1]), self._step):
            place = tuple(slice(-(-side.start // stride), -(-side.stop // stride)) for side in chunk)
            if all(extent(place)):
                picked = tuple(slice(-side.start % stride, None, stride) for side in chunk)
                out[place] = self._read(tuple(side.start for side in chunk))[picked]
        return out


def read_image(
    path: PathLike, ndim: int, max_side: int | None = None, exif: str | None = None
) -> tuple[Array, Raster]:
    """The pixels, ([z,] y, x, channel), and where they lie. Past `max_side`, only every n-th is taken."""
    with open_image(path, ndim, exif) as image:
        raster = image.layout.raster
        stride = -(-max(raster.shape) // max_side) if max_side else 1
        if image.layout.nbytes > MAX_READ_BYTES * stride**ndim:
            raise InputError(f"{path} is over the limit of {MAX_READ_BYTES >> 30} GiB for an image in memory")
        pixels = Windows(in_colour(image)).every(stride)
    return pixels, raster if stride == 1 else Raster(
        pixels.shape[:-1], raster.affine @ scaling([stride] * ndim)
    )

"""What the formats share: the description of an image, an open file, and a writer."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Box, Raster

# Files are read in chunks of about this shape. Plain ones take a page fault a row, so theirs are wider.
CHUNKS = {1: (2**20,), 2: (256, 512), 3: (16, 64, 256)}
PLAIN_CHUNKS = CHUNKS | {2: (128, 2048), 3: (16, 64, 512)}
BAND_ROWS = 256
_BAND_HEIGHTS = {
    1: (2**20, 2**12),
    2: (BAND_ROWS, 128, 64, 32, 16),
    3: (8, 4, 2, 1),
}  # a tile has 16 rows or more
_BAND_BYTES = 2**25

Passes = list[list[bytes]]  # a band's segments, for each pass that the file makes down the image


def in_whole(stored: tuple[int, ...]) -> tuple[int, ...]:
    """A chunk made of whole tiles, or whatever else the file is stored in."""
    return tuple(
        step * max(wanted // step, 1) for step, wanted in zip(stored, CHUNKS[len(stored)], strict=True)
    )


@dataclass(frozen=True, eq=False)
class Layout:
    """All of an image but its pixels. In memory these are always [z,] y, x, channel."""

    raster: Raster
    dtype: np.dtype
    channels: tuple[int, ...] = ()  # the sizes of the file's other axes, which flatten into the channel
    axes: str | None = None  # the file's axes in TIFF's letters, if they are not [Z]YX[S]
    photometric: str | None = None
    palette: Array | None = None  # (entries, 3 or 4) bytes
    icc_profile: bytes | None = None
    unit: str | None = None
    pixel_size: float | None = None  # what a 2D file says of it, though landmarks on one count in pixels
    compressed: bool = False
    tiled: bool = False
    vectors: bool = False  # the channels are components of a displacement

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.raster.shape, math.prod(self.channels))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def band(self) -> tuple[int, ...]:
        """The rows, or planes, that are computed and written at once."""
        return (min(self.band_height, self.shape[0]), *self.raster.shape[1:])

    @property
    def band_bytes(self) -> int:
        return self.nbytes // self.shape[0] * self.band[0]

    @property
    def band_height(self) -> int:
        heights = _BAND_HEIGHTS[self.raster.ndim]
        return next((n for n in heights if n * self.nbytes <= _BAND_BYTES * self.shape[0]), heights[-1])


@dataclass(frozen=True, eq=False)
class Image:
    """An open file. `read` gives the pixels of any box that is one `chunk`, or the whole image."""

    path: str
    layout: Layout
    chunk: tuple[int, ...]
    read: Callable[[Box], Array]
    turned: Callable[[], "Image"] | None = None  # the image as its EXIF tag asks viewers to show it


class BandWriter:
    """Any rank encodes a band; one rank writes. Making a writer refuses what the format cannot hold."""

    def __init__(self, layout: Layout, path: Path) -> None:
        self.layout = layout
        self.path = path
        self.compresses = False

    def encode(self, band: Array) -> Passes:
        return [[band.tobytes()]]

    def write(self, path: Path, segments: Iterator[bytes]) -> None:
        raise NotImplementedError

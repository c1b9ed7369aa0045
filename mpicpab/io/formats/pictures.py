"""PNG and JPEG, which can only be read and written whole."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Box, Raster
from mpicpab.errors import InputError
from mpicpab.io.arrays import reading
from mpicpab.io.formats.base import BandWriter, Image, Layout

MAX_PIXELS = 2**28
_MAX_JPEG_SIDE = 65_500
_JPEG_QUALITY = 95
_ORIENTATION = 0x0112
# For each EXIF orientation: whether to swap the axes, then the steps down the rows and the columns.
_TURNS = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}
_PNG_DEPTH, _PNG_COLOUR = 24, 25  # places in the file
_PNG_CHANNELS = {0: (), 2: (3,), 4: (2,), 6: (4,)}


@contextmanager
def opened(path: str, ndim: int) -> Iterator[Image]:
    if ndim != 2:
        raise InputError(f"{path} is a 2D image, but the warp is {ndim}D")
    with reading(path):
        limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None  # ours applies instead
        try:
            picture = PIL.Image.open(path, formats=["PNG", "JPEG"])
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = limit
    with picture:
        with reading(path):
            layout = _layout(picture, path)
            # The PNG class would decode the whole image, in case the tag comes after it.
            orientation = PIL.Image.Image.getexif(picture).get(_ORIENTATION)
        image = Image(path, layout, layout.raster.shape, lambda box: _decode(picture, path, layout)[box])
        yield (
            replace(image, turned=lambda: _turned(image, *_TURNS[orientation]))
            if orientation in _TURNS
            else image
        )


def _layout(picture: PIL.Image.Image, path: str) -> Layout:
    raster, profile = Raster(picture.size[::-1]), picture.info.get("icc_profile")
    with open(path, "rb") as file:
        start = file.read(_PNG_COLOUR + 1)
    if picture.format == "PNG" and start[_PNG_DEPTH] == 16:
        return Layout(raster, np.dtype("u2"), _PNG_CHANNELS[start[_PNG_COLOUR]], compressed=True)
    if picture.mode == "CMYK":
        return Layout(raster, np.dtype("u1"), (3,), compressed=True)
    count = len(picture.getbands())
    return Layout(
        raster,
        np.dtype(bool if picture.mode == "1" else "u1"),
        (count,) if count > 1 else (),
        palette=_palette(picture) if picture.mode == "P" else None,
        icc_profile=profile,
        compressed=True,
    )


def _palette(picture: PIL.Image.Image) -> Array:
    assert picture.palette is not None
    entries = PIL.Image.frombytes("P", (256, 1), bytes(range(256)))
    entries.putpalette(picture.palette)
    entries.info = picture.info
    return np.asarray(entries.convert("RGBA" if picture.has_transparency_data else "RGB"))[0]


def _decode(picture: PIL.Image.Image, path: str, layout: Layout) -> Array:
    _check_size(layout, path)
    if layout.dtype.itemsize == 2:  # Pillow would keep 8 bits of each colour
        return np.atleast_3d(imagecodecs.png_decode(Path(path).read_bytes()))[..., : layout.shape[-1]]
    pixels = np.asarray(picture.convert("RGB") if picture.mode == "CMYK" else picture)
    return np.atleast_3d(pixels.view("u1") > 0 if picture.mode == "1" else pixels)  # Pillow's True is 255


def _turned(image: Image, swap: int, down: int, across: int) -> Image:
    shape = image.layout.raster.shape[:: -1 if swap else 1]

    def read(box: Box) -> Array:
        return image.read((slice(None),)).swapaxes(0, swap)[::down, ::across][box]

    return Image(image.path, replace(image.layout, raster=Raster(shape)), shape, read)


def _check_size(layout: Layout, path: object) -> None:
    if math.prod(layout.raster.shape) > MAX_PIXELS:
        height, width = layout.raster.shape
        raise InputError(
            f"{path}: {width} x {height} is over the {MAX_PIXELS:,} pixels of a PNG or JPEG; use TIFF"
        )


class Writer(BandWriter):
    def __init__(self, layout: Layout, path: Path) -> None:
        super().__init__(layout, path)
        self.png = path.suffix.lower() == ".png"
        self.compresses = True
        channels, dtype = layout.shape[-1], layout.dtype.name
        if self.png:
            fits = (dtype in ("uint8", "uint16") and channels <= 4) or (dtype, channels) == ("bool", 1)
        else:
            fits = dtype == "uint8" and channels in (1, 3) and max(layout.raster.shape) <= _MAX_JPEG_SIDE
        if not fits or layout.raster.ndim != 2:
            size = " x ".join(map(str, layout.raster.size))
            raise InputError(
                f"{path} cannot hold {size} pixels of {channels} x {dtype}; use .tif, .npy or .h5"
            )
        if layout.photometric not in (None, "rgb") and dtype != "bool":
            raise InputError(
                f"{path} cannot hold the colours of a TIFF that is '{layout.photometric}'; use .tif"
            )
        _check_size(layout, path)

    def write(self, path: Path, segments: Iterator[bytes]) -> None:
        layout = self.layout
        pixels = np.frombuffer(b"".join(segments), layout.dtype).reshape(layout.shape)
        pixels = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
        plain = layout.palette is None and layout.icc_profile is None and layout.dtype != bool
        if self.png and (plain or layout.dtype.itemsize == 2):  # in half of Pillow's time, and to 16 bits
            settings = {"filter": imagecodecs.PNG.FILTER.SUB, "strategy": imagecodecs.PNG.STRATEGY.RLE}
            path.write_bytes(imagecodecs.png_encode(pixels, level=1, **settings))
            return
        picture = PIL.Image.fromarray(pixels)
        if layout.palette is not None and self.png:
            picture.putpalette(layout.palette.tobytes(), "RGBA"[: layout.palette.shape[1]])
        if self.png:
            picture.save(path, "PNG", compress_level=1, icc_profile=layout.icc_profile)
        else:
            picture.save(path, "JPEG", quality=_JPEG_QUALITY, subsampling=0, icc_profile=layout.icc_profile)

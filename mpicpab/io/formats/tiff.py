"""TIFF images and stacks, read a tile or a strip at a time."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Box, Raster, extent, scaling, split
from mpicpab.errors import InputError
from mpicpab.io.arrays import reading
from mpicpab.io.formats.base import PLAIN_CHUNKS, Image, Layout, in_whole
from mpicpab.io.formats.raw import forget
from mpicpab.io.formats.tiff_writer import Writer as Writer

_COLOURS = {2: "rgb", 5: "separated", 6: "ycbcr"}  # by the value of the photometric tag
_WHITE_IS_ZERO, _PALETTE = 0, 3
_JPEG = (6, 7, 33007, 34892)  # compressions whose decoder gives RGB


class _Damage(logging.Handler):
    """tifffile logs a broken file and goes on with what is left of it."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            raise ValueError(f"it is damaged ({record.getMessage()})")


@contextmanager
def opened(path: str, ndim: int) -> Iterator[Image]:
    if ndim == 1:
        raise InputError(f"{path} is an image, but the warp is 1D")
    tifffile.logger().addHandler(damage := _Damage())
    try:
        with reading(path):
            file = tifffile.TiffFile(path)
        with file:
            with reading(path):
                image = _image(file, path, ndim)
            yield image
    finally:
        tifffile.logger().removeHandler(damage)


def _image(file: tifffile.TiffFile, path: str, ndim: int) -> Image:
    series = _main_series(file)
    page, axes = series.keyframe, _axes(series, ndim, path)
    sizes = dict(zip(axes, series.shape, strict=True))
    shape = tuple(sizes[axis] for axis in "ZYX"[-ndim:])
    affine, unit = _calibration(file, page)
    layout = Layout(
        Raster(shape, affine if ndim == 3 else None),
        series.dtype.newbyteorder("="),
        channels=tuple(size for axis, size in sizes.items() if axis not in "ZYX"[-ndim:]),
        axes=axes,
        photometric=_photometric(page, axes),
        palette=_palette(page.colormap) if page.photometric == _PALETTE else None,
        icc_profile=page.iccprofile,
        unit=unit,
        pixel_size=None if affine is None or ndim == 3 else affine[0, 0],
        compressed=page.compression != 1,
        tiled=page.is_tiled,
    )
    if series.dataoffset is not None:
        mapped = np.memmap(path, file.byteorder + series.dtype.char, "r", series.dataoffset, series.shape)
        return Image(path, layout, PLAIN_CHUNKS[ndim], partial(_read_mapped, mapped, axes))
    in_pages = series.shape[-len(page.shape) :] == page.shape and "Z" not in axes[-len(page.shape) :]
    if not in_pages or page.imagedepth > 1 or series.is_multifile:
        return Image(
            path, layout, shape, lambda box: _arranged(series.asarray(maxworkers=1), axes, ndim)[box]
        )
    segment = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    return Image(
        path, layout, (1, *in_whole(segment))[-ndim:], partial(_read_segments, series, axes, segment)
    )


def _photometric(page: Any, axes: str) -> str | None:
    if page.photometric == _WHITE_IS_ZERO:
        return "miniswhite"
    colours = _COLOURS.get(page.photometric) if "S" in axes else None
    return "rgb" if colours == "ycbcr" and page.compression in _JPEG else colours


def _palette(colormap: Array) -> Array:
    """The entries should have 16 bits, but some programs write 8."""
    return (colormap.T >> (8 if colormap.max() > 255 else 0)).astype("u1")


def _main_series(file: tifffile.TiffFile) -> Any:
    """A stack saved a page at a time looks like many images; labels and thumbnails do not count."""
    first = file.series[0]
    alike = [series for series in file.series if (series.shape, series.dtype) == (first.shape, first.dtype)]
    if len(alike) == 1:
        return first
    pages = [page for series in alike for page in series.pages]
    return tifffile.TiffPageSeries(pages, (len(alike), *first.shape), first.dtype, f"I{first.axes}")


def _axes(series: Any, ndim: int, path: str) -> str:
    """A distinct letter for each axis, with Z for the one that a 3D warp takes as depth."""
    spare = iter("QIRAEHLV")
    axes = "".join(next(spare) if axis in "QI" else axis for axis in series.axes)
    if ndim == 3 and "Z" not in axes:
        depth = axes[0] if len(axes.replace("S", "")) == 3 or axes == "SYX" else "Y"
        axes = axes.replace(depth, "Z") if depth != "Y" else ""
    if not set("ZYX"[-ndim:]) <= set(axes) or series.dtype.kind not in "biuf":
        raise InputError(
            f"{path} is {series.dtype} of shape {series.shape} ({series.axes}), not a {ndim}D image"
        )
    return axes


def _calibration(file: tifffile.TiffFile, page: Any) -> tuple[Array | None, str | None]:
    """The voxel size and its unit, as OME, ImageJ or this writer gives it."""
    image = ElementTree.fromstring(file.ome_metadata).find("{*}Image") if file.ome_metadata else None
    if image is not None and (pixels := image.find("{*}Pixels")) is not None and pixels.get("PhysicalSizeX"):
        unit, description = pixels.get("PhysicalSizeXUnit", "µm"), image.findtext("{*}Description", "")
        if description.startswith('{"affine": [['):
            return np.reshape(json.loads(description)["affine"], (4, 4)), unit
        return scaling([float(pixels.get(f"PhysicalSize{axis}", 1)) for axis in "XYZ"]), unit
    if (imagej := file.imagej_metadata) and ("unit" in imagej or "spacing" in imagej):
        sizes = np.array([*(1 / np.array(page.resolution)), imagej.get("spacing", 1)])
        return scaling(sizes, -sizes * [imagej.get(f"{axis}origin", 0) for axis in "xyz"]), imagej.get("unit")
    stated = np.array((file.shaped_metadata or [{}])[0].get("affine", 0), float)
    return stated if stated.shape == (4, 4) else None, None


def _arranged(array: Array, axes: str, ndim: int) -> Array:
    """From the file's axes to [z,] y, x, channel."""
    array = np.moveaxis(array, [axes.index(axis) for axis in "ZYX"[-ndim:]], range(ndim))
    return array.reshape(*array.shape[:ndim], -1)


def _read_mapped(mapped: Array, axes: str, box: Box) -> Array:
    sides = dict(zip("ZYX"[-len(box) :], box, strict=True))
    pixels = np.array(mapped[tuple(sides.get(axis, slice(None)) for axis in axes)])
    forget(mapped)
    return _arranged(pixels, axes, len(box))


def _read_segments(series: Any, axes: str, segment: tuple[int, int], box: Box) -> Array:
    """Decode the tiles or strips of a box whose corner is that of a segment."""
    key = series.keyframe
    numbers = np.arange(len(series)).reshape(series.shape[: -len(key.shape)])
    if len(box) == 3:
        numbers = numbers.take(range(box[0].start, box[0].stop), axes.index("Z"))
    planes, _, height, width, samples = key.shaped
    down, across = -(-height // segment[0]), -(-width // segment[1])
    out = np.zeros((numbers.size, planes, *extent(box[-2:]), samples), series.dtype)
    handle = series.parent.filehandle
    for (i, plane), pixels in ((at, out[at]) for at in np.ndindex(out.shape[:2])):
        page = series[int(numbers.flat[i])]
        for rows, columns in split(box[-2:], segment):
            index = (plane * down + rows.start // segment[0]) * across + columns.start // segment[1]
            if page.databytecounts[index]:  # an empty tile is black
                handle.seek(page.dataoffsets[index])
                raw = handle.read(page.databytecounts[index])
                decoded = key.decode(raw, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0]
                y, x, (h, w) = (
                    rows.start - box[-2].start,
                    columns.start - box[-1].start,
                    extent((rows, columns)),
                )
                pixels[y : y + h, x : x + w] = decoded[0, :h, :w]
    page_shape = [
        {"Y": out.shape[2], "X": out.shape[3]}.get(*item) for item in zip(key.axes, key.shape, strict=True)
    ]
    return _arranged(out.reshape(*numbers.shape, *page_shape), axes, len(box))

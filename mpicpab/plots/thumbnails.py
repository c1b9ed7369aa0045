"""The source's and the target's images, small and grey, and placed in the landmarks' frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Raster, scaling
from mpicpab.cpab.resample import sample
from mpicpab.errors import InputError
from mpicpab.inference.posterior import Posterior
from mpicpab.io.formats.base import Layout
from mpicpab.io.images import is_image_file, open_image, read_image
from mpicpab.io.series import read_series
from mpicpab.parallel.job import Job
from mpicpab.plots.dealing import dealt
from mpicpab.plots.views import box_round, spanning
from mpicpab.warping.frames import Direction, rasters_for
from mpicpab.warping.images import doubts
from mpicpab.warping.options import PLACEMENT, WarpOptions

MAX_PIXELS = {1: 2**13, 2: 2**21, 3: 2**24}
_MAX_BYTES = 2**27
_LARGE = 2**28  # bytes of an image that is worth a line of progress


@dataclass(frozen=True, eq=False)
class Thumbnail:
    ink: Array  # ([z,] y, x, 1) bytes, with 0 for the background
    raster: Raster

    @property
    def box(self) -> Array:
        edges = np.column_stack([np.zeros(self.raster.ndim), self.raster.size]) - 0.5
        return box_round(self.raster.to_world(spanning(edges, 2)))

    def at(self, points: Array) -> Array:
        """The ink at points (..., ndim) of the landmarks' frame."""
        pixels = self.raster.to_pixels(points.reshape(-1, self.raster.ndim))
        return sample(self.ink, pixels).reshape(points.shape[:-1])


def read_thumbnails(
    paths: Sequence[str], posterior: Posterior, options: WarpOptions, job: Job
) -> tuple[list[Thumbnail], list[str]]:
    """The source's and the target's, each read by one rank, and any doubts about their placement."""
    ndim = posterior.ndim
    if ndim == 1 and not any(map(is_image_file, paths)):
        options.refuse("a series in a table", "exif", *PLACEMENT, *(f"out_{name}" for name in PLACEMENT))
        return dealt(job.ranks, [partial(_of_table, path, options.columns) for path in paths]), []
    options.refuse("an image", "columns")
    layouts = job.ranks.on_root(lambda: [_layout(path, ndim, options.exif) for path in paths])
    rasters = rasters_for(layouts[0].raster, layouts[1].raster, Direction(posterior, False), options)
    tasks, notes = [], []
    for path, layout, raster, inverse in zip(
        paths, layouts, (rasters.source, rasters.out), (False, True), strict=True
    ):
        tasks.append(partial(_of_image, path, layout, raster, options.exif, job))
        for doubt in doubts(Direction(posterior, inverse).landmarks, raster, layout):
            notes.append(f"{path}: {doubt.removeprefix('Note: ')}")
    return dealt(job.ranks, tasks), notes


def _layout(path: str, ndim: int, exif: str | None) -> Layout:
    with open_image(path, ndim, exif) as image:
        return image.layout


def _of_image(path: str, layout: Layout, placed: Raster, exif: str | None, job: Job) -> Thumbnail:
    ndim, shape = placed.ndim, np.array(placed.shape)
    if layout.nbytes > _LARGE:
        job.progress(f"reading {path}")
    most = min(MAX_PIXELS[ndim], _MAX_BYTES * math.prod(placed.shape) / layout.nbytes)
    stride = max(int((math.prod(placed.shape) / most) ** (1 / ndim)), 1)
    while np.prod(np.ceil(shape / stride)) > max(most, 1):
        stride += 1
    pixels, thinned = read_image(path, ndim, -(-shape.max() // stride), exif)
    affine = placed.affine @ np.linalg.solve(layout.raster.affine, thinned.affine)
    return Thumbnail(ink_of(pixels), Raster(thinned.shape, affine))


def _of_table(path: str, columns: str | None) -> Thumbnail:
    """Its first column of values, at even positions, with a straight line across each gap."""
    series = read_series(path, columns)
    present = np.isfinite(series.values[:, :1]).any(axis=1)
    if present.sum() < 2:
        raise InputError(f"{path} is not a series, which has two or more rows of a position and a value")
    given = series.positions[present]
    positions, step = np.linspace(given[0], given[-1], MAX_PIXELS[1], retstep=True)
    values = np.interp(positions, given, series.values[present, 0])
    return Thumbnail(ink_of(values[:, None]), Raster(values.shape, scaling([step], positions[0])))


def ink_of(pixels: Array) -> Array:
    """Bytes that span the image's contrast. A specimen is inked whether its ground is bright or dark."""
    channels = pixels.shape[-1]
    grey = np.zeros(pixels.shape[:-1], np.result_type(pixels.dtype, np.float32))
    for channel in range(3 if channels == 4 and pixels.dtype == np.uint8 else channels):  # not the opacity
        grey += pixels[..., channel]
    some = grey.ravel()[:: grey.size // 2**17 | 1]
    if not len(some := some[np.isfinite(some)]):
        return np.zeros((*grey.shape, 1), np.uint8)
    low, high = np.percentile(some, [0.5, 99.5] if grey.ndim > 1 else [0, 100])
    if low == high:  # a few spots on an even ground
        low, high = np.percentile(grey[np.isfinite(grey)], [0, 100])
    rim = np.concatenate([grey.take([0, -1], axis).ravel() for axis in range(grey.ndim)])
    if grey.ndim > 1 and np.mean(rim > (low + high) / 2) > 0.5:
        low, high = high, low
    grey -= low
    grey *= 255 / (high - low or 1)
    return np.fmin(np.fmax(grey, 0, out=grey), 255, out=grey).astype(np.uint8)[..., None]  # fmax drops NaN

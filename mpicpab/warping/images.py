"""An image, a volume or an array series warped from file to file, in bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Raster
from mpicpab.cpab.resample import check_sampling, evaluate, sample, sample_window
from mpicpab.io import images
from mpicpab.io.bands import write_bands, writer_for
from mpicpab.io.formats.base import Image, Layout
from mpicpab.io.images import Windows, in_colour, open_image
from mpicpab.parallel.job import Job
from mpicpab.warping import maps
from mpicpab.warping.frames import Direction, Rasters, describe, rasters_for
from mpicpab.warping.options import WarpOptions

WHOLE_BYTES = 2**26  # every rank reads all of an image up to this size
_CORNER = 0.3  # of each side
_RAMP_STEP = 8
_NOUNS = {1: "a series", 2: "an image", 3: "a volume"}


def warp_image_file(direction: Direction, path: str, out: Path, options: WarpOptions, job: Job) -> str:
    options.refuse("an image", "columns", *["noise"] * (options.map != "sd"))
    with open_image(path, direction.ndim, options.exif) as image:
        rasters = rasters_for(image.layout.raster, _like(options, direction.ndim), direction, options)
        if options.map:
            _write_map(direction, rasters, out, options, job)
        else:
            _write_warped(direction, image, rasters, out, options, job)
    what = f"the {options.map} map" if options.map else _NOUNS[direction.ndim]
    summary = f"{what} ({describe(rasters.out_file)}) from {path} ({describe(rasters.source_file)})"
    return "\n".join([summary, *doubts(direction.landmarks, rasters.source, image.layout)])


def doubts(landmarks: Array, source: Raster, layout: Layout) -> Iterator[str]:
    """Signs that the landmarks are in other units than the image. The files cannot settle it."""
    on_image = source.holds(landmarks)
    if on_image.mean() < 0.5:
        yield (
            f"Note: only {on_image.sum()} of {len(on_image)} landmarks lie on the input. Unless it is a "
            "detail, check the direction, --scale and --spacing."
        )
    elif source.ndim > 1 and (source.to_pixels(landmarks) < _CORNER * source.size).all():
        yield "Note: the landmarks lie in one corner of the input. If they are a thumbnail's, pass --scale."
    if source.stated is None and layout.pixel_size not in (None, 1):
        yield (
            f"Note: the landmarks were taken as pixels. If they are in the input's unit ({layout.unit}), "
            f"pass --spacing {layout.pixel_size:g}."
        )


def _like(options: WarpOptions, ndim: int) -> Raster | None:
    if not options.like:
        return None
    with open_image(options.like, ndim, options.exif) as image:
        return image.layout.raster


def _write_map(direction: Direction, rasters: Rasters, out: Path, options: WarpOptions, job: Job) -> None:
    layout = Layout(rasters.out_file, np.dtype("f4"), compressed=bool(options.compress))
    if options.map == "displacement":
        layout = replace(layout, dtype=np.dtype("f8"), channels=(direction.ndim,), vectors=True)
    writer = job.ranks.on_root(lambda: writer_for(out, layout))
    if options.map == "displacement":
        values = maps.displacement(direction, rasters, physical=images.family(out) == "nifti")
    elif options.map == "sd":
        values = maps.standard_deviation(direction, rasters.out, options.noise, job.ranks)
    else:
        values = maps.jacobian(direction, rasters.out)
    write_bands(writer, partial(evaluate, values), job, "mapping")


def _write_warped(
    direction: Direction, image: Image, rasters: Rasters, out: Path, options: WarpOptions, job: Job
) -> None:
    if image.layout.palette is not None and not _keeps_indices(image.layout.palette, options, out):
        image = in_colour(image)
    given, fill = image.layout, options.fill or 0
    check_sampling(given.dtype, options.interpolation, fill)
    compressed = given.compressed if options.compress is None else options.compress
    layout = replace(given, raster=rasters.out_file, compressed=compressed)
    writer = job.ranks.on_root(lambda: writer_for(out, layout))
    whole = given.nbytes <= WHOLE_BYTES or image.chunk == given.raster.shape
    with _sampler(image, whole, out, job) as values_at:

        def values(pixels: Array) -> Array:
            return values_at(rasters.pull(direction, pixels), options.interpolation, fill)

        slabs = not whole and (given.compressed or direction.ndim == 3)
        write_bands(writer, partial(evaluate, values), job, "warping", slabs)


def _keeps_indices(palette: Array, options: WarpOptions, out: Path) -> bool:
    """Indices can be blended only if the palette is a smooth ramp, such as an ImageJ look-up table."""
    ramp = np.abs(np.diff(palette.astype(int), axis=0)).max() <= _RAMP_STEP
    return (ramp or options.interpolation == "nearest") and out.suffix.lower() not in (".jpg", ".jpeg")


@contextmanager
def _sampler(image: Image, whole: bool, out: Path, job: Job) -> Iterator[Callable[..., Array]]:
    """`sample` of the image, which is read now if `whole`, and otherwise as the points come."""
    if whole:
        yield partial(sample, Windows(image).every(1))
    elif image.layout.nbytes > images.CACHE_BYTES and image.layout.compressed and _is_striped(image):
        with _unpacked(image, out, job) as plain:
            yield partial(sample_window, Windows(plain))
    else:
        yield partial(sample_window, Windows(image))


def _is_striped(image: Image) -> bool:
    """Whether it is stored in whole rows or in single planes."""
    return image.chunk[-1] >= image.layout.raster.shape[-1] or image.chunk[:-2] == (1,)


@contextmanager
def _unpacked(image: Image, out: Path, job: Job) -> Iterator[Image]:
    """A plain copy. Every band of a turned image crosses every strip, which would be decoded each time."""
    copy = out.with_name(f".unpacked-{out.name}.npy")  # a rerun replaces one that a killed job left
    writer = job.ranks.on_root(lambda: writer_for(copy, image.layout))
    try:
        write_bands(writer, Windows(image).__getitem__, job, "unpacking", slabs=True)
        with open_image(copy, image.layout.raster.ndim) as plain:
            yield plain
    finally:
        if job.ranks.is_root:
            copy.unlink(missing_ok=True)

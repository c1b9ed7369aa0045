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
from mpicpab.warping.frames import Direction, describe, output_raster, placed
from mpicpab.warping.options import WarpOptions

WHOLE_BYTES = 2**26  # every rank reads all of an image up to this size
_CORNER = 0.3  # of each side


def warp_image_file(direction: Direction, path: str, out: Path, options: WarpOptions, job: Job) -> str:
    options.refuse("an image", "columns", *["noise"] * (options.map != "sd"))
    with open_image(path, direction.ndim, options.exif) as image:
        source = placed(image.layout.raster, options)
        raster = output_raster(source, _like(options, direction.ndim), direction, options)
        if options.map:
            _write_map(direction, source, raster, out, options, job)
        else:
            _write_warped(direction, image, source, raster, out, options, job)
    what = (
        f"the {options.map} map"
        if options.map
        else {1: "a series", 2: "an image", 3: "a volume"}[source.ndim]
    )
    summary = f"{what} ({describe(raster)}) from {path} ({describe(source)})"
    return "\n".join([summary, *_doubts(direction.landmarks, source, image.layout)])


def _doubts(landmarks: Array, source: Raster, layout: Layout) -> Iterator[str]:
    """Signs that the landmarks are in other units than the image. The files cannot settle it."""
    on_image = source.holds(landmarks)
    if on_image.mean() < 0.5:
        yield (
            f"Note: only {on_image.sum()} of {len(on_image)} landmarks lie on the input. Unless it is a "
            "detail, check --inverse, --scale and --spacing."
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


def _write_map(
    direction: Direction, source: Raster, raster: Raster, out: Path, options: WarpOptions, job: Job
) -> None:
    vectors = options.map == "displacement"
    layout = Layout(
        raster,
        np.dtype("f8" if vectors else "f4"),
        (raster.ndim,) * vectors,
        vectors=vectors,
        compressed=bool(options.compress),
    )
    writer = job.ranks.on_root(lambda: writer_for(out, layout))
    if vectors:
        values = maps.displacement(direction, source, raster, physical=".nii" in out.name.lower()[-7:])
    elif options.map == "sd":
        values = maps.standard_deviation(direction, raster, options.noise, job.ranks)
    else:
        values = maps.jacobian(direction, raster)
    write_bands(writer, partial(evaluate, values), job, "mapping")


def _write_warped(
    direction: Direction,
    image: Image,
    source: Raster,
    raster: Raster,
    out: Path,
    options: WarpOptions,
    job: Job,
) -> None:
    if not _keeps_indices(image.layout.palette, options.interpolation) or out.suffix.lower() in (
        ".jpg",
        ".jpeg",
    ):
        image = in_colour(image)
    fill = options.fill or 0
    compressed = image.layout.compressed if options.compress is None else options.compress
    check_sampling(image.layout.dtype, options.interpolation, fill)
    writer = job.ranks.on_root(
        lambda: writer_for(out, replace(image.layout, raster=raster, compressed=compressed))
    )
    whole = image.layout.nbytes <= WHOLE_BYTES or image.chunk == image.layout.raster.shape
    slabs = not whole and (image.layout.compressed or source.ndim == 3)
    with _sampler(image, whole, out, job) as values_at:

        def values(pixels: Array) -> Array:
            points = source.to_pixels(direction.pull(raster.to_world(pixels)))
            return values_at(points, options.interpolation, fill)

        write_bands(writer, partial(evaluate, values), job, "warping", slabs)


def _keeps_indices(palette: Array | None, interpolation: str) -> bool:
    """Indices can be blended only if the palette is a smooth ramp, such as an ImageJ look-up table."""
    return (
        palette is None
        or interpolation == "nearest"
        or np.abs(np.diff(palette.astype(int), axis=0)).max() <= 8
    )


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

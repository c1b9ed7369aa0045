"""From a result and an input file to the warped file."""

from pathlib import Path

from mpicpab.errors import InputError
from mpicpab.io.arrays import is_array_file, open_array, split_dataset
from mpicpab.io.columns import places
from mpicpab.io.images import is_image_file
from mpicpab.io.output import check_output
from mpicpab.io.result import load
from mpicpab.io.tables import parse_table, read_text
from mpicpab.parallel.job import Job
from mpicpab.warping.frames import Direction
from mpicpab.warping.images import warp_image_file
from mpicpab.warping.options import WarpOptions
from mpicpab.warping.tables import warp_points_file, warp_series_file

_TOP_LINES = 10_000  # enough to tell a table's columns


def warp_file(result: str, path: str, out: str, options: WarpOptions, overwrite: bool, job: Job) -> str:
    """Write `out`, on all the job's ranks together, and return a summary."""
    if split_dataset(out)[1]:
        raise InputError(f"{out}: the output is a whole file, so leave out the dataset's name")
    inputs = [split_dataset(name)[0] for name in (result, path, options.like) if name]
    job.ranks.on_root(lambda: check_output(out, overwrite, inputs))
    direction = Direction(load(result), options.inverse)
    kind = options.kind or _kind(path, out, direction.ndim, options)
    if kind == "points":
        warp = warp_points_file
    elif is_image_file(path) or direction.ndim > 1:
        warp = warp_image_file
    else:
        warp = warp_series_file
    first, *notes = warp(direction, path, Path(out), options, job).split("\n")
    return "\n".join([f"Wrote {out}: {first}, taken from the {direction.frames}.", *notes])


def _kind(path: str, out: str, ndim: int, options: WarpOptions) -> str:
    if is_array_file(path):
        with open_array(path) as array:
            return "points" if array.shape[1:] == (ndim,) or options.columns else "image"
    if is_image_file(path):
        return "image"
    if ndim > 1:  # an input that is to become a picture is one, though of a format that is not read
        return "image" if is_image_file(out) and not is_array_file(out) else "points"
    top = "\n".join(read_text(path).split("\n", _TOP_LINES)[:_TOP_LINES])
    count = len(options.columns.split(",") if options.columns else places(parse_table(top, path)))
    return "series" if count > 1 else "points"

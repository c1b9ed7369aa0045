"""Points, and series in tables, warped from file to file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Raster
from mpicpab.cpab.resample import sample
from mpicpab.errors import InputError
from mpicpab.io.landmarks import read_points
from mpicpab.io.output import atomic
from mpicpab.io.series import Series, read_series
from mpicpab.io.spreadsheet import write_table
from mpicpab.parallel.job import Job
from mpicpab.warping.frames import Direction, placed
from mpicpab.warping.options import PLACEMENT, WarpOptions

MAX_ROWS = 10**7
_BATCH = 2**14  # points between lines of progress


def warp_points_file(direction: Direction, path: str, out: Path, options: WarpOptions, job: Job) -> str:
    options.refuse("points", "map", "like", "size", "fill", "exif")
    _check_ending(out)
    if options.noise:
        direction.need_error_bars("--noise")
    ndim, error_bars = direction.ndim, direction.posterior.has_error_bars
    points = read_points(path, options.columns, ndim)
    source = placed(Raster((1,) * ndim), options)
    target = placed(source, options, output=True)
    mine = source.to_world(points.positions[job.ranks.slice(len(points.positions))])
    batches = []
    for start in range(0, max(len(mine), 1), _BATCH):
        batches.append(_moved(direction, mine[start : start + _BATCH], target, options.noise))
        if len(mine) > _BATCH:
            job.progress(f"warping: {100 * min(start + _BATCH, len(mine)) // len(mine)}%")
    values = job.ranks.gather(np.concatenate(batches))
    # Under these labels Slicer imports the table, and nobody takes it for RAS.
    name, *header = ["label", *"lps"] if points.anatomical else ["name", *"xyz"[:ndim]]
    if error_bars:
        header += [f"cov_{header[i]}{header[j]}" for i, j in zip(*np.triu_indices(ndim), strict=True)]
    job.ranks.on_root(lambda: _write(out, [name, *header] if points.names else header, values, points.names))
    bars = "with covariances" if error_bars else "with no covariances, as the result is a point estimate,"
    return f"{len(points.positions):,} points {bars} from {path}"


def _moved(direction: Direction, points: Array, target: Raster, noise: bool) -> Array:
    """Each point's mean, then the upper triangle of its covariance if there is one."""
    if not direction.posterior.has_error_bars:
        return target.to_pixels(direction.push(points))
    mean, covariance = direction.moments(points, noise)
    covariance = covariance / np.outer(target.spacing, target.spacing)
    return np.hstack([target.to_pixels(mean), covariance[:, *np.triu_indices(direction.ndim)]])


def warp_series_file(direction: Direction, path: str, out: Path, options: WarpOptions, job: Job) -> str:
    options.refuse(
        "a series in a table", "map", "noise", "exif", *PLACEMENT, *(f"out_{n}" for n in PLACEMENT)
    )
    _check_ending(out)
    series = read_series(path, options.columns)
    # By default each row moves with its values, so that nothing is lost or blurred.
    positions, values = direction.push(series.positions[:, None])[:, 0], series.values
    if options.like or options.size:
        positions = _new_positions(positions, options)
        values = _resampled(series, direction.pull(positions[:, None]), options)
    table = np.column_stack([positions, values])[np.argsort(positions, kind="stable")]
    job.ranks.on_root(lambda: _write(out, series.labels, table))
    without = f"; without {', '.join(series.left_out)}" * bool(series.left_out)
    return f"a series of {len(table):,} rows ({', '.join(series.labels)}{without}) from {path}"


def _new_positions(moved: Array, options: WarpOptions) -> Array:
    if not (size := options.per_axis("size", 1)):
        return read_series(str(options.like), positions_only=True).positions
    if size[0] > MAX_ROWS:
        raise InputError(f"--size {size[0]} is over the limit of {MAX_ROWS:,} rows of a table")
    return np.linspace(moved.min(), moved.max(), size[0])


def _resampled(series: Series, positions: Array, options: WarpOptions) -> Array:
    if not series.values.size:
        return np.empty((len(positions), 0))
    # The ends of the series must not fall off it by the flow's rounding.
    within = np.clip(positions, series.positions[0], series.positions[-1])
    on_series = np.abs(positions - within) <= 1e-6 * np.ptp(series.positions)
    rows = np.where(on_series, np.interp(within, series.positions, np.arange(len(series.positions))), -1.0)
    return sample(
        series.values, rows, options.interpolation, np.nan if options.fill is None else options.fill
    )


def _check_ending(out: Path) -> None:
    if out.suffix.lower() not in (".csv", ".tsv", ".txt", ".npy"):
        raise InputError(f"a table is written as .csv, .tsv, .txt or .npy, not as {out}")


def _write(out: Path, header: Sequence[str], values: Array, names: list[str] | None = None) -> None:
    with atomic(out) as partial:
        if out.suffix.lower() == ".npy":
            with open(partial, "wb") as file:
                np.save(file, values)
        elif names:
            write_table(
                partial,
                header,
                ([name, *row.tolist()] for name, row in zip(names, values, strict=True)),
            )
        else:
            write_table(partial, header, (row.tolist() for row in values))

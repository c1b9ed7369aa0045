"""Warping images.

The first rows warp one smooth 512 x 512 image by one field on 4 x 4 cells. Their error is the largest
difference, in grey levels of 255, from SciPy's `map_coordinates` at positions from `Space.transform`.
The other rows use a default fit to 80 landmarks, with a turn of 10 degrees. SciPy and SimpleITK are handed
the displacement field, which mpicpab has to compute. A command's time is that of one whole process, and
its memory is the peak of the largest rank.
"""

import json
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter, map_coordinates

import mpicpab
from mpicpab.arrays import Array
from mpicpab.cpab.interpolate import lattice
from mpicpab.cpab.pixels import Raster
from mpicpab.cpab.resample import evaluate, sample
from mpicpab.io.bands import computed
from mpicpab.io.formats.base import Layout
from mpicpab.parallel.job import Job
from mpicpab.parallel.ranks import Ranks
from scripts.benchmarks.harness import Row, best_times, duration, launch, worker

LARGE, SLIDE, VOLUME = 4096, 20_000, 192


def texture(side: int, ndim: int = 2) -> Array:
    """Bytes with detail a few pixels wide: RGB in 2D, and grey in 3D."""
    repeat = 512 if ndim == 2 else 64
    white = np.random.default_rng(0).normal(size=(repeat,) * ndim + (3 if ndim == 2 else 1,))
    smooth = gaussian_filter(white, (2,) * ndim + (0,), mode="wrap")
    return np.tile(
        np.clip(128 + 40 * smooth / smooth.std(), 0, 255).astype("u1"), (side // repeat,) * ndim + (1,)
    )


def fitted(side: int, ndim: int = 2) -> "mpicpab.Posterior":
    rng, turn = np.random.default_rng(1), np.eye(ndim)
    turn[:2, :2] = np.array([[1, 0.176], [-0.176, 1]]) / np.hypot(1, 0.176)
    source = rng.uniform(0, 1, (80, ndim))
    target = (
        (source - 0.5) @ turn + 0.5 + 0.02 * np.sin(7 * source[:, ::-1]) + rng.normal(0, 0.003, source.shape)
    )
    return mpicpab.fit(side * source, side * target)


def by_scipy(image: Array, points: Array) -> Array:
    channels = [map_coordinates(c, points.T[::-1], "f4", 1, "nearest") for c in np.moveaxis(image, -1, 0)]
    return np.stack(channels, -1).reshape(image.shape)


def beside_libcpab() -> Iterator[Row]:
    import torch
    from libcpab import Cpab

    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", module="torch|libcpab")
    peer, space = Cpab([4, 4]), mpicpab.Space((4, 4), ((0, 511), (0, 511)), "slide")
    theirs = 0.5 * torch.tensor(
        np.random.default_rng(0).normal(size=(1, peer.get_theta_dim())), dtype=torch.float32
    )
    vertices = torch.tensor(space.vertices.T / 511, dtype=torch.float32)
    theta = space.from_vertex_velocities(-511 * peer.calc_vectorfield(vertices, theirs).numpy().T)
    image = texture(512)
    floats, tensor = image.astype("f4"), torch.tensor(image.T[None].copy(), dtype=torch.float32)
    exact = by_scipy(image, space.transform(theta, lattice((0, 0), (512, 512)), t=-1))
    calls = [partial(space.warp, theta, floats), partial(space.warp, theta, image)]
    calls.append(lambda: peer.transform_data(tensor, theirs, (512, 512))[0].numpy().T)
    errors = [np.abs(call() - exact).max() for call in calls]
    *ours, slow = best_times(*calls, rounds=3)
    for kind, seconds, error in zip(("float32", "8-bit"), ours, errors, strict=False):
        yield Row(
            f"`Space.warp`, 512² RGB, {kind}",
            duration(seconds),
            f"libcpab {duration(slow)}",
            f"{slow / seconds:.0f}x",
            f"{error:.2g}; libcpab {errors[-1]:.2g}",
            "150x",
            slow / seconds >= 150,
        )


def beside_resamplers(side: int, ndim: int) -> Iterator[Row]:
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    posterior, image, pixels = fitted(side, ndim), texture(side, ndim), lattice((0,) * ndim, (side,) * ndim)
    points = posterior.transform(pixels, inverse=True)
    field = sitk.GetImageFromArray((points - pixels).reshape(*image.shape[:-1], ndim), isVector=True)
    picture, transform = (
        sitk.GetImageFromArray(image.squeeze(), ndim == 2),
        sitk.DisplacementFieldTransform(field),
    )
    calls = (
        partial(posterior.warp, image),
        partial(sitk.Resample, picture, transform),
        partial(by_scipy, image, points),
    )
    inside = ((points >= 0) & (points <= side - 1)).all(axis=1).reshape(image.shape[:-1])
    error = np.abs(calls[0]() - calls[2]())[inside].max()
    others = {name: partial(posterior.warp, image, interpolation=name) for name in ("nearest", "cubic")}
    ours, itk, scipy, *rest = best_times(*calls, *others.values(), rounds=2)
    work = f"`Posterior.warp`, {side}{'² RGB' if ndim == 2 else '³'}, 8-bit"
    beside = f"SimpleITK {duration(itk)}, SciPy {duration(scipy)}"
    yield Row(
        f"{work}, linear", duration(ours), beside, f"{itk / ours:.1f}x, {scipy / ours:.1f}x", f"{error:.2g}"
    )
    yield from (Row(f"{work}, {name}", duration(seconds)) for name, seconds in zip(others, rest, strict=True))


def time_bands(result: str) -> None:
    """Print the times of the command's computation: by the root alone, and shared by all the ranks."""
    from mpi4py import MPI

    everyone, posterior, image = Ranks(MPI.COMM_WORLD), mpicpab.load(result), texture(LARGE)
    layout = Layout(Raster(image.shape[:2]), image.dtype, image.shape[2:])
    work = partial(evaluate, lambda pixels: sample(image, posterior.transform(pixels, inverse=True)))

    def seconds(ranks: Ranks) -> float:
        start = time.perf_counter()
        for _ in computed(layout, work, Job(ranks, quiet=True), "warping"):
            pass
        return time.perf_counter() - start

    times = []
    for _ in range(20):
        alone, finished = seconds(Ranks()) if everyone.is_root else 0.0, everyone.comm.Ibarrier()
        while not finished.Test():  # a rank that waited in MPI would spin, and slow the root
            time.sleep(0.01)
        everyone.comm.Barrier()
        times.append((alone, seconds(everyone)))
    if everyone.is_root:
        print(json.dumps(np.min(times, axis=0).tolist()))


def time_command(*arguments: str) -> None:
    """Print the time of the command on some ranks, and its peak memory."""
    seconds, _ = launch("-m", "mpicpab.warp", *arguments[1:], "--overwrite", ranks=int(arguments[0]))
    print(json.dumps([seconds, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss]))


def on_ranks(folder: Path) -> Iterator[Row]:
    mpicpab.save(fitted(LARGE), result := folder / "run.h5")
    one, two = worker(__name__, "bands", result, ranks=2)
    work, figure = f"The computation on {LARGE}² RGB, 2 ranks", f"{one / two:.2f}x"
    yield Row(
        work, duration(two), f"1 rank {duration(one)}", figure, "", "1.85x (paper 1.59x)", one / two >= 1.85
    )

    tile, slide = texture(512), folder / "slide.tif"
    tiles = (tile[i % 251 :][:256, :256] for i in range((SLIDE // 256 + 1) ** 2))
    tifffile.imwrite(slide, tiles, shape=(SLIDE, SLIDE, 3), dtype="u1", tile=(256, 256), compression="jpeg")
    flags = (result, slide, "--scale", SLIDE / LARGE, "--out", folder / "out.tif")
    for name, flag in (("deflate", "--compress"), ("plain", "--no-compress")):
        (one, first), (two, second) = (worker(__name__, "command", ranks, *flags, flag) for ranks in (1, 2))
        memory = max(first, second)
        work, figure = (
            f"The command, {SLIDE:,}² RGB, JPEG tiles to {name} tiles, 2 ranks",
            f"{one / two:.2f}x",
        )
        beside = f"1 rank {duration(one)}"
        yield Row(
            work, duration(two), beside, f"{figure}, {memory / 1e9:.2f} GB", "", "1.5 GB", memory < 1.5e9
        )


def rows() -> Iterator[Row]:
    yield from beside_libcpab()
    yield from beside_resamplers(2048, 2)
    yield from beside_resamplers(VOLUME, 3)
    with tempfile.TemporaryDirectory() as folder:
        yield from on_ranks(Path(folder))


if __name__ == "__main__":
    {"bands": time_bands, "command": time_command}[sys.argv[1]](*sys.argv[2:])

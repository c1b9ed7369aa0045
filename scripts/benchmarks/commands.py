"""Whole commands.

Each row is the wall time of a whole process, from its start to its exit, with its files read and written.
The kernels are cached, except in the cold run. Landmarks are scattered at random and moved by a sum of
sines. A row of growth gives the time and the traced memory of a call from Python over those of one a tenth
of the size.
"""

import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mpicpab import fit, fit_dense
from mpicpab.arrays import Array
from scripts.benchmarks.harness import Row, best_times, duration, launch


def command(name: str, *arguments: object, rounds: int = 3, **how: object) -> float:
    return min(launch("-m", f"mpicpab.{name}", *arguments, **how)[0] for _ in range(rounds))


def landmarks(count: int, ndim: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(ndim)
    source = rng.uniform(0, 1000, (count, ndim))
    return source, 1.2 * source + 15 * np.sin(np.roll(source, 1, axis=1) / 170) + rng.normal(
        0, 3, source.shape
    )


def growth(work: str, prepare: Callable[[int], Callable[[], object]]) -> Row:
    calls, peaks = [prepare(1), prepare(10)], []
    small, large = best_times(*calls, rounds=3)
    for call in calls:
        tracemalloc.start()
        call()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    ratios = large / small, peaks[1] / peaks[0]
    figure = f"{ratios[0]:.1f}x the time, {ratios[1]:.1f}x the memory"
    return Row(
        f"ten times the {work}", duration(large), duration(small), figure, goal="12x", met=max(ratios) <= 12
    )


def with_particles(factor: int) -> Callable[[], object]:
    return lambda: fit(*landmarks(80, 2), particles=500 * factor)


def with_pixels(factor: int) -> Callable[[], object]:
    field = np.random.default_rng(0).normal(size=(200 * factor, 200, 2))
    return lambda: fit_dense(field, cells=(4, 4), particles=200)


def rows() -> Iterator[Row]:
    slowest = max(command(name, "--help") for name in ("infer", "warp", "report", "solve"))
    yield Row(
        "`--help`, the slowest of the four commands", duration(slowest), goal="0.3 s", met=slowest <= 0.3
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        result, pairs = folder / "run.h5", folder / "pairs.csv"
        out, fresh = ("--overwrite", "--out"), {"NUMBA_CACHE_DIR": str(folder / "cache")}
        for label, goal, how in (
            ("cold", 40, {"rounds": 1, "env": fresh}),
            ("warm", 3, {}),
            ("on 2 ranks", 3, {"ranks": 2}),
        ):
            seconds = command("infer", *out, result, **how)
            yield Row(
                f"`infer` with no file, {label}", duration(seconds), goal=f"{goal} s", met=seconds < goal
            )
        for ndim in (1, 2, 3):
            for count in (12, 80, 800):
                np.savetxt(pairs, np.hstack(landmarks(count, ndim)), delimiter=",")
                rounds = 1 if count == 800 else 2
                alone, two = (
                    command("infer", pairs, *out, result, ranks=ranks, rounds=rounds) for ranks in (0, 2)
                )
                yield Row(
                    f"`infer`, {count} landmarks in {ndim}D", duration(alone), f"2 ranks: {duration(two)}"
                )
                if count == 80:
                    np.save(folder / "points.npy", landmarks(10_000, ndim)[0])
                    moved = command(
                        "warp", result, folder / "points.npy", *out, folder / "moved.csv", rounds=2
                    )
                    yield Row("then `warp` of 10,000 points, with covariances", duration(moved))
                    yield Row(
                        "then `report`",
                        duration(command("report", result, *out, folder / "report.html", rounds=2)),
                    )
    yield growth("particles (80 landmarks)", with_particles)
    yield growth("pixels of a dense field", with_pixels)

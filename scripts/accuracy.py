"""Held-out accuracy and calibration of the default fit on the real data sets, by five folds (row mod 5).

Under mpirun the histology pairs are spread over the ranks. The exit status is 1 if a goal is missed.
"""

import csv
import sys

import numpy as np

from mpicpab import fit
from mpicpab.arrays import Array
from mpicpab.inference.crossval import FOLDS
from mpicpab.inference.posterior import levels
from mpicpab.io.landmarks import read_pairs, read_points
from mpicpab.parallel.job import Job, run_job
from scripts.benchmarks.harness import DATA


def held_out(source: Array, target: Array) -> tuple[Array, Array]:
    """Each pair's error, and the level of the least predictive region that holds it."""
    errors, reached = np.empty((2, len(source)))
    for fold in range(FOLDS):
        held = np.arange(len(source)) % FOLDS == fold
        posterior = fit(source[~held], target[~held])
        errors[held] = np.linalg.norm(posterior.transform(source[held]) - target[held], axis=1)
        reached[held] = levels(posterior.predict(source[held], noise=True), target[held])
    return errors, reached


def histology_pair(row: dict[str, str]) -> tuple[float, float, Array]:
    source, target = (read_points(DATA / "histology" / row[side]).positions for side in ("source", "target"))
    count = min(len(source), len(target))
    errors, reached = held_out(source[:count], target[:count])
    spline_mean, spline_median = (float(row[f"smoothed_tps_{kind}_px"]) for kind in ("mean", "median"))
    return errors.mean() / spline_mean, np.median(errors) / spline_median, reached


def measure(job: Job) -> list[tuple[str, float, float, float]]:
    """Rows of what was measured, its value, and the ends of its goal."""
    with open(DATA / "histology" / "pairs.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    mine = [histology_pair(row) for row in rows[job.ranks.slice(len(rows))]]
    means, medians, each = zip(*(pair for part in job.ranks.objects(mine) for pair in part), strict=True)
    reached = np.concatenate(each)
    results = [
        ("histology: mean error over the spline's", np.exp(np.log(means).mean()), 0, 1.0),
        ("histology: median error over the spline's", np.exp(np.log(medians).mean()), 0, 0.985),
        ("histology: coverage of 90% regions", np.mean(reached < 0.9), 0.87, 0.93),
        ("histology: coverage of 50% regions", np.mean(reached < 0.5), 0.45, 0.57),
    ]
    for core, linear in (("EDML", 0.265), ("VK", 0.352)):
        ties = read_pairs(DATA / "icecore" / f"EDC-{core}.txt")
        errors, reached = held_out(ties.source, ties.target)
        results.append((f"{core} ice core: mean error (m)", errors.mean(), 0, 1.2 * linear))
        results.append((f"{core} ice core: coverage of 90% regions", np.mean(reached < 0.9), 0.83, 0.97))
    lung = read_pairs([DATA / "lung3d" / f"CT_3D_lung_{side}_point_set.txt" for side in ("fixed", "moving")])
    errors, reached = held_out(lung.source, lung.target)
    results.append(("lung: mean error (mm)", errors.mean(), 0, 2.05))
    return [*results, ("lung: coverage of 90% regions", np.mean(reached < 0.9), 0.83, 0.97)]


def work(job: Job) -> None:
    results = measure(job)
    job.say("| Held out | Measured | Goal |\n|---|---|---|")
    for name, value, low, high in results:
        goal = f"{low} to {high}" if low else f"at most {high:.4g}"
        job.say(f"| {name} | {value:.3f} | {goal}{'' if low <= value <= high else ': missed'} |")
    if not all(low <= value <= high for _, value, low, high in results):
        sys.exit(1)


if __name__ == "__main__":
    sys.exit(run_job(work, "scripts.accuracy", False, []))

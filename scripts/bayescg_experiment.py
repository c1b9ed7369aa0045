"""The BayesCG authors' experiment: convergence, Z and S on a random sparse matrix, with x* from N(0, I)."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from mpicpab.arrays import Array
from mpicpab.linalg import s_statistic, solve, z_statistic

SIZE = 100
STEPS = (1, 2, 3, 5, 7, 10, 14, 20, 30, 40, 50, 60, 70, 80, 90, 100)
TESTED_AT = 10  # the iterations after which Z and S are taken


def random_matrix(rng: np.random.Generator, density: float = 0.2) -> Array:
    """Exponential eigenvalues of mean 10, under plane rotations until enough entries have filled in."""
    matrix = np.diag(rng.exponential(10, SIZE))
    while np.count_nonzero(matrix) < density * SIZE**2:
        pair, angle = rng.choice(SIZE, 2, replace=False), rng.uniform(0, 2 * np.pi)
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        matrix[pair] = rotation @ matrix[pair]
        matrix[:, pair] = matrix[:, pair] @ rotation.T
    return (matrix + matrix.T) / 2


def incomplete_cholesky(matrix: Array) -> Array:
    """L L^T for the factor with no fill-in. The diagonal is raised as far as its existence needs."""
    for shift in (0, *np.geomspace(1e-3, 100, 30)):
        factor = np.tril(matrix + shift * np.diag(matrix.diagonal()))
        pattern = factor != 0
        for k in range(SIZE):
            if factor[k, k] <= 0:
                break
            factor[k:, k] /= np.sqrt(factor[k, k])
            below = slice(k + 1, None)
            factor[below, below] -= np.outer(factor[below, k], factor[below, k]) * pattern[below, below]
        else:
            return factor @ factor.T
    raise ValueError("the matrix has no incomplete Cholesky factor")


def methods(matrix: Array) -> dict[str, dict[str, Any]]:
    inverse = np.linalg.inv(incomplete_cholesky(matrix))
    return {
        "BayesCG, inverse prior": {"prior": "inverse"},
        "BayesCG, identity prior": {"prior": "identity"},
        "BayesCG, IC(0) prior": {"prior": "preconditioner", "preconditioner": inverse},
        "BayesCG, Krylov prior": {"prior": "krylov", "preconditioner": "none", "lookahead": 20},
        "optimal directions": {"method": "optimal"},
        "Richardson": {"method": "richardson", "relaxation": 0.5 / np.linalg.norm(matrix, 2)},
        "Jacobi": {"method": "jacobi", "relaxation": 0.2},
        "pushforward CG": {"method": "pushforward-cg", "preconditioner": "none"},
        "default": {},
    }


def convergence(axes: Any, matrix: Array, truths: Array, keywords: dict[str, Any]) -> None:
    runs = [[solve(matrix, matrix @ x, rtol=0, maxiter=m, **keywords) for m in STEPS] for x in truths]
    errors = np.linalg.norm([[run.mean for run in row] for row in runs] - truths[:, None], axis=2)
    spreads = np.linalg.norm([[run.sd for run in row] for row in runs], axis=2)
    axes.semilogy(STEPS, errors.T, color="C0", alpha=0.2, linewidth=0.7)
    axes.semilogy(STEPS, np.median(errors, axis=0), "C0", label="error of the mean")
    axes.semilogy(STEPS, np.median(spreads, axis=0), "C1--", label="root of the covariance's trace")
    axes.set(xlabel="iterations", ylim=(1e-8, 1e3))


def calibration(matrix: Array, truths: Array, keywords: dict[str, Any]) -> Array:
    """For each problem: Z, its degrees of freedom, |X - X'| and |X - x*|."""
    rows = []
    for seed, truth in enumerate(truths):
        solution = solve(matrix, matrix @ truth, rtol=0, maxiter=TESTED_AT, seed=seed, **keywords)
        rows.append([*z_statistic(solution, truth), *np.ravel(s_statistic(solution, truth, pairs=1))])
    return np.transpose(rows)


def histograms(axes: Any, label: str, samples: dict[str, Array]) -> None:
    logs = {name: np.log10(values) for name, values in samples.items()}
    bins = np.linspace(*np.quantile(np.concatenate(list(logs.values())), [0.001, 0.999]), 50)
    for name, values in logs.items():
        axes.hist(values, bins, density=True, alpha=0.6, label=name)
    axes.set(xlabel=f"log10 of {label}", yticks=[])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=500, help="draws of x*")
    parser.add_argument("--out", type=Path, default=Path("results/bayescg"), help="the folder for the plots")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    matrix, truths = random_matrix(rng), rng.normal(size=(arguments.problems, SIZE))
    figures = {name: Figure((11, 8), layout="constrained") for name in ("convergence", "z", "s")}
    grids = [figure.subplots(3, 3).flat for figure in figures.values()]

    print("| Method | Mean Z | Z if calibrated | Mean distance to x* | Mean distance between draws |")
    print("|---|---|---|---|---|")
    for (name, keywords), *panels in zip(methods(matrix).items(), *grids, strict=True):
        z, ranks, between, to_truth = calibration(matrix, truths, keywords)
        convergence(panels[0], matrix, truths[:10], keywords)
        histograms(
            panels[1], "Z", {"Z": z, "chi-squared": stats.chi2.rvs(np.tile(ranks, 20), random_state=rng)}
        )
        histograms(panels[2], "the distance", {"draw to x*": to_truth, "draw to draw": between})
        for axes in panels:
            axes.set_title(name)
        print(
            f"| {name} |",
            " | ".join(f"{a.mean():.3g}" for a in (z, ranks, to_truth, between)),
            "|",
            flush=True,
        )

    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
        figure.suptitle(
            "Convergence" if name == "convergence" else f"{name.upper()} after {TESTED_AT} iterations"
        )
        figure.savefig(arguments.out / f"{name}.png", dpi=100)
    print(f"wrote convergence.png, z.png and s.png in {arguments.out}")


if __name__ == "__main__":
    main()

"""Measure how often the default 95% intervals of `mpicpab.linalg.solve` hold the true solution."""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.io import mmread
from scipy.sparse.linalg import splu

from mpicpab.arrays import Array
from mpicpab.linalg import solve
from scripts.benchmarks.harness import DATA
from scripts.matrices import convection, diffusion, graph, laplacian, rescaled, saddle, with_spectrum

TOLERANCES = (1e-2, 1e-4, 1e-6)
SHARED = ("Trefethen_20b", "model_48_8_3", "nos4", "494_bus", "bcsstk14", "bcsstk18")


class Case(NamedTuple):
    name: str
    coverage: float  # the share of the unknowns inside their intervals
    width: float  # the standard deviations over the errors, both as root mean squares


def shared(*names: str) -> dict[str, Any]:
    paths = {name: DATA / "matrices" / f"{name}.mtx" for name in names}
    return {name: mmread(path, spmatrix=False) for name, path in paths.items() if path.exists()}


def families(rng: np.random.Generator) -> dict[str, dict[str, Any]]:
    return {
        "real SPD matrices and a 2D Laplacian": shared(*SHARED) | {"Laplacian 100^2": laplacian(100)},
        "other SPD": {
            "Laplacian 1D": laplacian(1500, 1),
            "Laplacian 20^3": laplacian(20, 3),
            "plate": laplacian(30) @ laplacian(30),
            "anisotropic": sparse.kronsum(laplacian(60, 1), 1e-3 * laplacian(60, 1)),
            "rough diffusion": diffusion(np.exp(3 * rng.normal(size=(50, 50)))),
            "inclusions": diffusion(np.kron(1e5 ** (rng.random((8, 8)) < 0.25), np.ones((6, 6)))),
            "mixed units": rescaled(laplacian(40), 10 ** rng.uniform(-2, 2, 1600)),
            "graph": graph(3000, rng),
            "dense, graded": with_spectrum(np.logspace(-6, 0, 200), rng),
            "dense, clustered": with_spectrum(np.r_[1e-4, 1e-3, rng.uniform(1, 2, 198)], rng),
        },
        "nonsymmetric": shared("orsirr_1")
        | {
            "mild convection": convection(60, 0.1),
            "strong convection": convection(50, 2.0),
            "convection 15^3": convection(15, 0.5, 3),
            "directed graph": graph(2500, rng, directed=True),
            "dense, shifted": rng.normal(size=(200, 200)) + 16 * np.eye(200),
            "dense, random": rng.normal(size=(100, 100)),
        },
        "symmetric indefinite": {
            "Helmholtz": laplacian(50) - 0.1 * sparse.eye_array(2500),
            "saddle point": saddle(30, rng),
        },
    }


def problems(matrix: Any, rng: np.random.Generator) -> Iterator[tuple[str, Array, Array]]:
    """Right-hand sides, each with its solution to beyond double precision's residual."""
    size, factors = matrix.shape[0], splu(sparse.csc_array(matrix))
    precise = sparse.csr_array(matrix).astype(np.longdouble)
    sides = {
        "x white": matrix @ rng.normal(size=size),
        "b white": rng.normal(size=size),
        "b ones": np.ones(size),
    }
    for kind, rhs in (sides | {"x ones": matrix @ np.ones(size)}).items():
        truth = np.zeros(size, np.longdouble)
        for _ in range(3):
            truth += factors.solve(np.float64(rhs - precise @ truth))
        yield kind, rhs, np.float64(truth)


def cases(matrices: dict[str, Any], rng: np.random.Generator, **keywords: Any) -> Iterator[Case]:
    for name, matrix in matrices.items():
        for kind, rhs, truth in problems(matrix, rng):
            for rtol in TOLERANCES:
                solution = solve(matrix, rhs, rtol=rtol, **keywords)
                if solution.lack and keywords.get("maxiter") is not None:
                    continue
                low, high = solution.interval(0.95)
                error = np.linalg.norm(solution.mean - truth) or np.finfo(float).tiny
                coverage = np.mean((low <= truth) & (truth <= high))
                yield Case(f"{name}, {kind}, {rtol:g}", coverage, np.linalg.norm(solution.sd) / error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the matrices, the problems and the draws")
    parser.add_argument("--maxiter", type=int, help="cut every solve short, and count those with error bars")
    keywords = vars(parser.parse_args())
    rng = np.random.default_rng(keywords["seed"])
    print(
        "| Matrices | Cases | Covering 90% | Median coverage | Worst coverage | Median width | Worst case |"
    )
    print("|---|---|---|---|---|---|---|")
    for family, matrices in families(rng).items():
        names, coverage, width = zip(*cases(matrices, rng, **keywords), strict=True)
        shares = (np.mean(np.array(coverage) >= 0.9), np.median(coverage), min(coverage))
        cells = [family, len(names), *(f"{share:.0%}" for share in shares), f"{np.median(width):.1f}"]
        print("|", " | ".join(map(str, [*cells, names[np.argmin(coverage)]])), "|", flush=True)


if __name__ == "__main__":
    main()

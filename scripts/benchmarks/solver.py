"""Linear solvers.

The right-hand side is all ones, the tolerance 1e-6, and the preconditioner Jacobi's on both sides. A time
for an iteration is that of the whole call, checks and set-up included, over its iterations. The error is the
true relative residual. The floor is the bytes that our iteration must read and write, over the rate of an
in-place `daxpy` on as much memory. PETSc runs in the Python that `PETSC_PYTHON` names, such as that of
`micromamba create -n petsc -c conda-forge petsc4py scipy`.
"""

import json
import os
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import mmread, mmwrite
from scipy.linalg.blas import daxpy
from scipy.sparse.linalg import bicg, cg

from mpicpab.arrays import Array
from mpicpab.linalg import solve
from scripts.benchmarks.harness import DATA, Row, best_times, duration, launch, worker
from scripts.matrices import convection, laplacian


def residual(matrix: Any, x: Array) -> str:
    return f"{np.linalg.norm(1 - matrix @ x) / np.sqrt(len(x)):.1e}"


def peer(method: Callable[..., Any], matrix: Any, **settings: Any) -> tuple[Array, int]:
    """scipy's solution and its number of iterations."""
    steps: list[None] = []
    x, _ = method(matrix, np.ones(matrix.shape[0]), callback=lambda _: steps.append(None), **settings)
    return x, len(steps)


def race(*calls: Callable[[], Any], rounds: int = 2) -> tuple[list[float], list[Any]]:
    """The least time of each call, and what it returned."""
    results: list[Any] = [None] * len(calls)
    kept = [lambda i=i, call=call: results.__setitem__(i, call()) for i, call in enumerate(calls)]
    return best_times(*kept, rounds=rounds, seconds=0.3), results


def bandwidth(size: int) -> float:
    """Bytes a second, read and written, on `size` bytes of memory."""
    x, y = np.ones((2, size // 16))
    return 3 * x.nbytes / best_times(lambda: daxpy(x, y), rounds=3)[0]


def mean_and_error_bars(name: str, matrix: Any) -> Iterator[Row]:
    size, ones = matrix.shape[0], np.ones(matrix.shape[0])
    jacobi = sparse.diags_array(1 / matrix.diagonal())
    theirs = partial(peer, cg, matrix, rtol=1e-6, M=jacobi)
    (alone, scipy_time), (mean, (x, steps)) = race(partial(solve, matrix, ones, draws=0), theirs, rounds=3)
    ours, scipy_time = alone / mean.iterations, scipy_time / steps
    work, errors = f"a CG iteration, {name}", f"{mean.residual:.1e}; scipy {residual(matrix, x)}"
    ratio = scipy_time / ours
    yield Row(
        work, duration(ours), f"scipy {duration(scipy_time)}", f"{ratio:.1f}x", errors, "2x", ratio >= 2
    )
    yield from petsc(work, matrix, ours)
    held = 12 * (matrix.nnz + size) // 2 + 5 * 8 * size  # a triangle with its columns, and five vectors
    floor = (held + 4 * 8 * size) / bandwidth(held)  # four of the vectors are written back
    yield Row(work, duration(ours), f"bandwidth floor {duration(floor)}", f"{ours / floor:.1f}x the floor")

    (with_bars,), _ = race(partial(solve, matrix, ones), rounds=1 if alone > 0.5 else 3)
    cost = with_bars / alone
    work, beside = f"the mean with error bars from 16 draws, {name}", f"the mean alone {duration(alone)}"
    yield Row(work, duration(with_bars), beside, f"{cost:.1f}x the cost", "", "at most 12x", cost <= 12)


def petsc(work: str, matrix: Any, ours: float) -> Iterator[Row]:
    if not (python := os.environ.get("PETSC_PYTHON")):
        yield Row(work, duration(ours), "PETSc not run: PETSC_PYTHON is not set")
        return
    with tempfile.TemporaryDirectory() as folder:
        sparse.save_npz(path := Path(folder, "A.npz"), matrix, compressed=False)
        command = [python, "-I", Path(__file__).with_name("petsc_cg.py"), path]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for kind, result in json.loads(output.splitlines()[-1]).items():
        beside = f"PETSc {kind} {duration(result['seconds'])}"
        yield Row(
            work,
            duration(ours),
            beside,
            f"{result['seconds'] / ours:.1f}x",
            f"PETSc {result['residual']:.1e}",
        )


def bayescg(name: str, matrix: Any) -> Iterator[Row]:
    def ours(reorthogonalise: bool) -> float:
        settings = {"prior": "identity", "rtol": 0, "maxiter": 100, "reorthogonalise": reorthogonalise}
        return solve(matrix, np.ones(matrix.shape[0]), **settings).residual

    theirs = partial(peer, cg, matrix, rtol=0, maxiter=100)
    (plain, kept, scipy_time), _ = race(partial(ours, False), partial(ours, True), theirs, rounds=3)
    work, beside = f"BayesCG, identity prior, 100 iterations, {name}", f"scipy's cg {duration(scipy_time)}"
    cost = plain / scipy_time
    yield Row(work, duration(plain), beside, f"{cost:.1f}x the cost", "", "at most 3x", cost <= 3)
    yield Row("the same, reorthogonalised", duration(kept), beside, f"{kept / scipy_time:.1f}x the cost")


def nonsymmetric() -> Row:
    matrix = convection(60, 0.2, 3)
    theirs = partial(peer, bicg, matrix, rtol=1e-6, M=sparse.diags_array(1 / matrix.diagonal()))
    (ours, scipy_time), (mean, (x, _)) = race(partial(solve, matrix, np.ones(60**3), draws=0), theirs)
    errors, beside = (
        f"{mean.residual:.1e}; scipy {residual(matrix, x)}",
        f"scipy's bicg {duration(scipy_time)}",
    )
    return Row("the mean, 60^3 convection", duration(ours), beside, f"{scipy_time / ours:.1f}x", errors)


def growth(small: Any, large: Any) -> Row:
    calls = [partial(solve, A, np.ones(A.shape[0]), rtol=0, maxiter=20, draws=0) for A in (small, large)]
    times, peaks = best_times(*calls, rounds=2), []
    for call in calls:
        tracemalloc.start()
        call()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    slower, bigger = times[1] / times[0], peaks[1] / peaks[0]
    return Row(
        f"20 CG iterations, {large.nnz / small.nnz:.1f} times the nonzeros of the 100^3 Laplacian",
        f"{duration(times[1])}, {peaks[1] / 1e6:,.0f} MB",
        f"{duration(times[0])}, {peaks[0] / 1e6:,.0f} MB",
        f"{slower:.1f}x the time, {bigger:.1f}x the memory",
        goal="at most 12x",
        met=max(slower, bigger) <= 12,
    )


def two_ranks() -> Row:
    one, two = (worker(__name__, ranks=ranks) for ranks in (1, 2))
    gain, possible = one["seconds"] / two["seconds"], two["bandwidth"] / one["bandwidth"]
    return Row(
        "the mean on 2 ranks, 100^3 Laplacian",
        duration(two["seconds"]),
        f"1 rank {duration(one['seconds'])}",
        f"{gain:.2f}x; daxpy gains {possible:.2f}x",
        f"{two['residual']:.1e}",
        "1.7x, or 90% of daxpy's gain",
        gain >= min(1.7, 0.9 * possible),
    )


def command(matrix: Any) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        mmwrite(path := Path(folder, "A.mtx"), matrix, symmetry="symmetric")
        arguments = "-m", "mpicpab.solve", path, "--out", Path(folder, "x.h5"), "--overwrite"
        seconds = min(launch(*arguments)[0] for _ in range(3))
    return Row("the command, file to file with error bars, 200^2 Laplacian", duration(seconds))


def rows() -> Iterator[Row]:
    solve(laplacian(30), np.ones(900))  # compiles
    matrices = {"100^3 Laplacian": laplacian(100, 3)}
    if (path := DATA / "matrices" / "bcsstk18.mtx").exists():
        matrices["bcsstk18"] = mmread(path, spmatrix=False).tocsr()
    for name, matrix in matrices.items():
        yield from mean_and_error_bars(name, matrix)
        yield from bayescg(name, matrix)
    yield two_ranks()
    yield growth(matrices["100^3 Laplacian"], laplacian(215, 3))
    yield nonsymmetric()
    yield command(laplacian(200))


def on_these_ranks() -> None:
    """Each rank holds its own rows, and a share of the memory for the bandwidth test."""
    from mpi4py.MPI import COMM_WORLD as comm

    from mpicpab.parallel.ranks import Ranks

    ranks = Ranks(comm)
    rows = laplacian(100, 3)[ranks.slice(100**3)]
    x, y = np.ones((2, 5_500_000 // ranks.size))
    seconds = np.full(2, np.inf)
    for _ in range(4):
        comm.Barrier()
        start = time.perf_counter()
        mean = solve(rows, np.ones(rows.shape[0]), draws=0, comm=comm, local=True)
        middle = time.perf_counter()
        for _ in range(50):
            daxpy(x, y)
        seconds = np.minimum(seconds, ranks.max([middle - start, time.perf_counter() - middle]))
    if ranks.is_root:
        print(json.dumps({"seconds": seconds[0], "bandwidth": 1 / seconds[1], "residual": mean.residual}))


if __name__ == "__main__":
    on_these_ranks()

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from mpicpab import InputError
from mpicpab.linalg import error_bars, solve
from scripts.calibrate_solver import SHARED, cases, shared
from scripts.matrices import convection, diffusion, laplacian, rescaled, saddle, with_spectrum
from tests.linalg.cases import dense_covariance, scattered, white

RNG = np.random.default_rng(11)
MATRICES = {
    "Laplacian": laplacian(40),
    "rough": diffusion(np.exp(3 * RNG.normal(size=(25, 25)))),
    "mixed units": rescaled(laplacian(20), 10 ** RNG.uniform(-2, 2, 400)),
    "outlying eigenvalues": with_spectrum(np.r_[1e-9, 1e-6, 1e-3, RNG.uniform(1, 5, 77)], RNG),
    "convection": convection(10, 0.5, 3),
    "saddle": saddle(14, RNG),
}


def holds(matrices):
    _, coverage, width = zip(*cases(matrices, np.random.default_rng(5), seed=5), strict=True)
    return np.mean(np.array(coverage) >= 0.9) >= 0.9 and min(coverage) >= 0.8 and np.median(width) <= 3


@pytest.mark.parametrize("name", [name for name in MATRICES if name != "outlying eigenvalues"])
def test_the_intervals_hold_and_are_narrow(name):
    assert holds({name: MATRICES[name]})


def test_the_intervals_hold_with_outlying_eigenvalues():
    """Where b is given, x is near 1e9 and its error is one draw of rounding, which may be small by chance."""
    found = list(cases({"": MATRICES["outlying eigenvalues"]}, np.random.default_rng(5), seed=5))
    assert min(coverage for _, coverage, _ in found) >= 0.9
    widths = [width for name, _, width in found if not name.startswith(", b ")]
    assert len(widths) == 6
    assert max(widths) <= 3


@pytest.mark.usefixtures("data")
def test_the_intervals_hold_on_real_matrices():
    assert holds(shared(*SHARED[:-1], "orsirr_1"))


def test_the_intervals_allow_for_rounding_where_cg_ends_abruptly():
    matrix = laplacian(300, 1) / 3
    assert min(case.coverage for case in cases({"": matrix}, np.random.default_rng(0), seed=0)) > 0.9
    solution = solve(matrix, np.ones(300))
    assert solution.sd.max() < 1e-11 * solution.mean.max()


def test_a_short_fixed_look_ahead_would_fail_the_same_check(monkeypatch):
    def five_steps(system, run, sentinel):
        start = run.x.copy()
        run.advance(0.0, run.steps + 5)
        return run.x - start

    monkeypatch.setattr(error_bars, "_look_ahead", five_steps)
    assert not holds({"rough": MATRICES["rough"]})


def test_the_intervals_hold_from_a_start_that_is_already_within_the_tolerance():
    matrix, truth = laplacian(40), white(1600)
    solution = solve(matrix, matrix @ truth, x0=truth + 1e-3, rtol=1e-3)
    assert solution.iterations == 0
    assert np.mean(solution.interval()[0] <= truth) > 0.9


def test_error_bars_that_maxiter_cuts_short_are_withheld():
    with pytest.raises(InputError, match="raise maxiter"):
        solve(laplacian(1000, 1), white(1000), maxiter=10).interval()


@pytest.mark.parametrize("maxiter", [3, 30])
def test_error_bars_that_maxiter_leaves_do_hold(maxiter):
    assert min(case.coverage for case in cases(MATRICES, np.random.default_rng(5), maxiter=maxiter)) >= 0.9


@pytest.mark.parametrize(
    "matrix",
    [
        *(sparse.block_diag([stiff * laplacian(15), laplacian(300, 1)]) for stiff in (1e4, 1e12)),
        aslinearoperator(sparse.block_diag([1e4 * laplacian(15), laplacian(300, 1)])),
        *(convection(30, speed) + sparse.diags_array(1e20 * (np.arange(900) < 30)) for speed in (0, 0.3)),
    ],
)
def test_large_rows_do_not_hide_the_error_in_small_ones(matrix):
    low, high = solve(matrix, matrix @ np.ones(matrix.shape[0]), rtol=1e-2).interval()
    assert np.mean((low <= 1) & (high >= 1)) > 0.9


def test_variances_products_and_draws_are_of_one_gaussian():
    solution = solve(scattered(30), white(30), rtol=1e-2)
    np.testing.assert_allclose(dense_covariance(solution).diagonal(), solution.variance)
    assert np.var(solution.sample(4000), axis=0) == pytest.approx(
        solution.variance, rel=5 * np.sqrt(2 / 4000)
    )
    assert (solution.interval(0.5)[1] < solution.interval(0.99)[1]).all()


def test_the_seed_and_the_draws_change_the_error_bars_alone():
    first, again, other = (solve(laplacian(9), white(81), seed=seed) for seed in (1, 1, 2))
    bare = solve(laplacian(9), white(81), draws=0)
    np.testing.assert_array_equal(first.sd, again.sd)
    assert (first.sd != other.sd).all()
    np.testing.assert_array_equal(first.mean, bare.mean)
    with pytest.raises(InputError, match="draws=0"):
        bare.interval()

import numpy as np
import pytest
from scipy.sparse.linalg import cg

from mpicpab.linalg import Stationary, solve
from scripts.matrices import laplacian
from tests.linalg.cases import dense_covariance, scattered, white


@pytest.mark.parametrize("method", ["richardson", "jacobi", "given"])
def test_a_stationary_posterior_has_the_closed_form(method):
    matrix, rhs, start = scattered(30, symmetric=False), white(30), white(30, seed=2)
    weights = np.diag(
        {"richardson": np.full(30, 0.2), "jacobi": 0.2 / matrix.diagonal()}.get(method, 0.2 + 0 * rhs)
    )
    g, f, prior = np.eye(30) - weights @ matrix, weights @ rhs, np.linspace(1, 3, 30)
    keywords = {"method": Stationary(g, f)} if method == "given" else {"method": method, "relaxation": 0.2}
    solution = solve(matrix, rhs, prior=prior, x0=start, maxiter=5, **keywords)
    powers = [np.linalg.matrix_power(g, i) for i in range(6)]
    covariance = powers[5] * prior @ powers[5].T
    np.testing.assert_allclose(solution.mean, powers[5] @ start + sum(powers[:5]) @ f, atol=1e-13)
    np.testing.assert_allclose(solution.variance, covariance.diagonal(), atol=1e-13)
    assert np.var(solution.sample(4000), axis=0) == pytest.approx(
        solution.variance, rel=5 * np.sqrt(2 / 4000)
    )
    stepwise = solve(matrix, rhs, prior=prior, maxiter=5, draws=0, **keywords)
    np.testing.assert_allclose(stepwise.covariance_times(rhs), covariance @ rhs, atol=1e-13)


def test_a_large_stationary_posterior_is_sampled():
    matrix = laplacian(46)
    solution = solve(matrix, np.ones(46**2), "jacobi", maxiter=1, draws=100)
    exact = (np.diff(matrix.indptr) - 1) / 16  # each neighbour gives a quarter of its own value
    assert solution.degrees_of_freedom == 100
    assert np.mean(solution.variance / exact) == pytest.approx(1, abs=10 * np.sqrt(2 / 100) / 46)


def test_a_diverging_iteration_says_so():
    with pytest.warns(RuntimeWarning, match="diverges"):
        assert not solve(laplacian(4), np.ones(16), "richardson", relaxation=1).converged


def test_pushforward_cg_runs_cg_from_each_draw():
    matrix, rhs = laplacian(7), white(49)
    starts = solve(matrix, rhs, "pushforward-cg", maxiter=0, draws=5).sample()
    ends = np.array([cg(matrix, rhs, start, rtol=0, maxiter=6)[0] for start in starts])
    solution = solve(matrix, rhs, "pushforward-cg", maxiter=6, draws=5)
    assert np.std(starts) == pytest.approx(1, abs=0.2)
    np.testing.assert_allclose(solution.sample(), ends, atol=1e-12)
    np.testing.assert_allclose(solution.mean, ends.mean(axis=0), atol=1e-12)
    np.testing.assert_allclose(dense_covariance(solution), np.cov(ends.T), atol=1e-12)

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, cg

from mpicpab import InputError
from mpicpab.linalg import Gaussian, solve
from scripts.matrices import laplacian, with_spectrum
from tests.linalg.cases import assert_solved, dense_covariance, scattered, white

SIZE = 41
ROOT = np.eye(SIZE) + 0.05 * white(SIZE, SIZE)
PRIORS = ("identity", "inverse", "jacobi", "preconditioner", "dense", "root", "operator", "vector", "number")


def problem(kind):
    """A matrix, the keywords that choose a prior, and that prior's covariance."""
    matrix = scattered(SIZE, symmetric=kind == "inverse")
    variances = np.linspace(0.5, 2, SIZE)
    return matrix, *{
        "identity": ({"prior": "identity"}, np.eye(SIZE)),
        "inverse": ({"prior": "inverse"}, np.linalg.inv(matrix.toarray())),
        "jacobi": ({"prior": "preconditioner"}, np.diag(matrix.diagonal() ** -2)),
        "preconditioner": ({"prior": "preconditioner", "preconditioner": ROOT}, ROOT @ ROOT.T),
        "dense": ({"prior": ROOT @ ROOT.T}, ROOT @ ROOT.T),
        "root": ({"prior": Gaussian(root=sparse.csr_array(ROOT))}, ROOT @ ROOT.T),
        "operator": ({"prior": aslinearoperator(ROOT @ ROOT.T)}, ROOT @ ROOT.T),
        "vector": ({"prior": variances}, np.diag(variances)),
        "number": ({"prior": 4.0}, 4 * np.eye(SIZE)),
    }[kind]


def krylov_basis(matrix, vector, steps):
    basis = vector[:, None] / np.linalg.norm(vector)
    for _ in range(steps - 1):
        basis = np.linalg.qr(np.column_stack([basis, matrix @ basis[:, -1]]))[0]
    return basis


def conditioned(matrix, rhs, mean, covariance, directions):
    observed = directions.T @ matrix
    gain = covariance @ observed.T @ np.linalg.inv(observed @ covariance @ observed.T)
    return mean + gain @ (directions.T @ rhs - observed @ mean), covariance - gain @ observed @ covariance


def check_conditioning(ranks, kind):
    matrix, keywords, prior = problem(kind)
    rhs, start, dense = white(SIZE), white(SIZE, seed=2), matrix.toarray()
    solution = solve(matrix, rhs, x0=start, rtol=0, maxiter=7, comm=ranks.comm, **keywords)
    directions = krylov_basis(dense @ prior @ dense.T, rhs - dense @ start, 7)
    mean, covariance = conditioned(dense, rhs, start, prior, directions)
    assert (solution.method, solution.iterations, solution.converged) == ("bayescg", 7, False)
    np.testing.assert_allclose(solution.mean, mean, atol=1e-9)
    np.testing.assert_allclose(dense_covariance(solution), covariance, atol=1e-9)
    np.testing.assert_allclose(solution.variance, covariance.diagonal(), atol=1e-9)
    deviations = solution.sample(4000) - mean
    errors = np.sqrt(2 / 4000) * np.outer(solution.sd, solution.sd)
    assert (abs(deviations.T @ deviations / 4000 - covariance) < 5 * errors).all()


@pytest.mark.parametrize("kind", PRIORS)
def test_the_recursion_is_gaussian_conditioning(ranks, kind):
    check_conditioning(ranks, kind)


@pytest.mark.mpi
@pytest.mark.parametrize("kind", PRIORS)
def test_the_recursion_is_gaussian_conditioning_on_ranks(ranks, kind):
    check_conditioning(ranks, kind)


@pytest.mark.parametrize("reorthogonalise", [True, False])
def test_the_directions_stay_orthonormal_only_if_reorthogonalised(reorthogonalise):
    matrix = with_spectrum(np.logspace(-3, 0, 200), np.random.default_rng(0))
    solution = solve(
        matrix, white(200), prior="identity", rtol=0, maxiter=180, reorthogonalise=reorthogonalise
    )
    lifted = solution.covariance.directions @ matrix
    np.testing.assert_allclose(solution.covariance.factor, lifted, atol=1e-10)
    assert (abs(lifted @ lifted.T - np.eye(180)).max() < 1e-7) == reorthogonalise


@pytest.mark.parametrize("kind", ["identity", "inverse", "dense"])
def test_the_mean_is_optimal_in_its_krylov_space_and_within_the_bound(kind):
    matrix, keywords, prior = problem(kind)
    dense, truth = matrix.toarray(), white(SIZE)
    gram, whiten = dense @ prior @ dense.T, np.linalg.inv(np.linalg.cholesky(prior))
    root = np.sqrt(np.linalg.cond(gram))
    for steps in (1, 4, 12):
        mean = solve(matrix, dense @ truth, rtol=0, maxiter=steps, **keywords).mean
        space = prior @ dense.T @ krylov_basis(gram, dense @ truth, steps)
        np.testing.assert_allclose(
            mean, space @ np.linalg.lstsq(whiten @ space, whiten @ truth)[0], atol=1e-9
        )
        bound = 2 * ((root - 1) / (root + 1)) ** steps * np.linalg.norm(whiten @ truth)
        assert np.linalg.norm(whiten @ (mean - truth)) <= bound


@pytest.mark.parametrize("side", [8, 50])
def test_the_inverse_prior_is_cg(side):
    matrix, rhs = scattered(side**2), white(side**2)
    expected = cg(matrix, rhs, rtol=0, maxiter=9)[0]
    np.testing.assert_allclose(
        solve(matrix, rhs, prior="inverse", rtol=0, maxiter=9).mean, expected, atol=1e-12
    )


def test_the_krylov_factor_is_cgs_next_steps_and_gives_the_energy_of_the_error():
    matrix, truth = laplacian(10), white(100)
    solution = solve(matrix, matrix @ truth, prior="krylov", maxiter=6, lookahead=3)
    steps = np.diff([cg(matrix, matrix @ truth, rtol=0, maxiter=m)[0] for m in range(6, 10)], axis=0)
    np.testing.assert_allclose(dense_covariance(solution), steps.T @ steps, atol=1e-12)
    solution = solve(matrix, matrix @ truth, prior="krylov", maxiter=6)
    error = truth - solution.mean
    assert np.trace(matrix @ dense_covariance(solution)) == pytest.approx(error @ matrix @ error)


def test_optimal_directions_are_the_leading_eigenvectors():
    matrix, keywords, prior = problem("dense")
    dense, rhs = matrix.toarray(), white(SIZE)
    leading = np.linalg.eigh(dense @ prior @ dense.T)[1][:, -5:]
    mean, covariance = conditioned(dense, rhs, np.zeros(SIZE), prior, leading)
    solution = solve(matrix, rhs, "optimal", maxiter=5, **keywords)
    np.testing.assert_allclose(solution.mean, mean, atol=1e-10)
    np.testing.assert_allclose(dense_covariance(solution), covariance, atol=1e-10)


def test_an_ill_conditioned_nonsymmetric_system_is_solved_within_its_size():
    matrix, rhs = white(150, 150) * np.logspace(-4, 0, 150), white(150)
    assert_solved(solve(matrix, rhs, prior="identity", rtol=1e-9), matrix, rhs, 1e-9)


def test_the_callers_mean_is_the_start():
    matrix, mean = scattered(9), white(9)
    np.testing.assert_array_equal(solve(matrix, np.ones(9), prior=Gaussian(mean), maxiter=0).mean, mean)
    with pytest.raises(InputError, match="not both"):
        solve(matrix, np.ones(9), prior=(mean, 1.0), x0=mean)


@pytest.mark.parametrize("covariance", [-1.0, [[1, 0.5], [0, 1]], [[1, 3], [3, 1]]])
def test_what_is_no_covariance_is_refused(covariance):
    with pytest.raises(InputError, match="positive semidefinite"):
        solve(np.eye(2), [1, -1], prior=covariance)


def test_above_the_dense_limit_variances_are_exact_sampled_or_refused():
    matrix, rhs, identity = laplacian(46), white(46**2), sparse.eye_array(46**2)
    exact = solve(matrix, rhs, prior="identity", maxiter=5)
    sampled = solve(matrix, rhs, prior=Gaussian(root=identity), maxiter=5, draws=50)
    assert (exact.degrees_of_freedom, sampled.degrees_of_freedom) == (np.inf, 50)
    assert np.mean(sampled.variance / exact.variance) == pytest.approx(1, abs=5 * np.sqrt(2 / 50) / 46)
    for refused in (
        lambda: solve(matrix, rhs, prior="inverse").interval(),
        lambda: solve(matrix, rhs, prior=aslinearoperator(identity), maxiter=5).interval(),
        lambda: solve(matrix, rhs, "optimal"),
    ):
        with pytest.raises(InputError, match="2,000 unknowns"):
            refused()

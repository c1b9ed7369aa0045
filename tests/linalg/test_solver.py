import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmread
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from mpicpab import InputError
from mpicpab.linalg import s_statistic, solve, z_statistic
from mpicpab.linalg.lifted import craig
from mpicpab.linalg.operators import distribute
from scripts.matrices import convection, graph, laplacian, saddle
from tests.linalg.cases import assert_solved, floating, scattered, white

FORMS = {"sparse": sparse.coo_matrix, "dense": lambda A: A.toarray(), "operator": aslinearoperator}
METHODS = [
    *(
        {"method": name}
        for name in ("auto", "cg", "bicg", "optimal", "richardson", "jacobi", "pushforward-cg")
    ),
    *({"prior": name} for name in ("identity", "inverse", "preconditioner", "krylov")),
]


def cycle(size):
    return sparse.csr_array(sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size))


CHAIN = graph(300, np.random.default_rng(4), directed=True, shift=1) - cycle(300)  # its rows sum to zero


@pytest.mark.parametrize("scale", [1e-14, 1, 1e14])
@pytest.mark.parametrize("keywords", METHODS, ids=str)
def test_every_method_solves_at_every_scale(keywords, scale):
    matrix, rhs = scattered(40) * scale, white(40) * scale
    solution = solve(matrix, rhs, **keywords)
    assert_solved(solution, matrix, rhs)
    assert np.isfinite(solution.interval()).all()


@pytest.mark.parametrize("keywords", METHODS, ids=str)
def test_every_method_knows_that_zero_solves_for_zero(keywords):
    solution = solve(scattered(9), np.zeros(9), x0=np.ones(9), **keywords)
    assert (solution.converged, solution.iterations, solution.mean.any()) == (True, 0, False)


def test_an_exact_start_is_kept():
    solution = solve(laplacian(9), laplacian(9) @ np.ones(81), x0=np.ones(81))
    assert (solution.converged, solution.iterations) == (True, 0)
    assert (solution.mean == 1).all()
    assert solution.sd.max() < 1e-13


@pytest.mark.parametrize(
    ("matrix", "method"),
    [
        (laplacian(12), "cg"),
        (np.array([[2]]), "cg"),
        (LinearOperator((144, 144), matvec=laplacian(12).dot), "cg"),
        (laplacian(12) + 1e-8 * sparse.eye_array(144, k=1), "bicg"),
        (laplacian(12) - sparse.eye_array(144) / 2, "bicg"),
        (-laplacian(12), "bicg"),
        (np.array([[0, 1], [-1, 0]]), "bicg"),
        (saddle(10, np.random.default_rng(0)), "bicg"),
        (aslinearoperator(convection(12, 2.0)), "bicg"),
        (LinearOperator((144, 144), matvec=convection(12, 0.5).dot), "lu"),
        (white(500, 500), "lu"),
        (cycle(3000), "craig"),
    ],
)
def test_the_method_follows_from_the_matrix(matrix, method):
    rhs = white(matrix.shape[0], seed=4)
    solution = solve(matrix, rhs)
    assert_solved(solution, matrix, rhs)
    assert solution.method == method


@pytest.mark.parametrize("both_sides", [True, False])
def test_wild_units_do_not_pass_for_singularity(both_sides):
    units = sparse.diags_array(10 ** np.random.default_rng(0).uniform(-14, 14, 144))
    matrix = units @ laplacian(12) @ units if both_sides else units @ laplacian(12)
    assert_solved(solve(matrix, units @ white(144)), matrix, units @ white(144))


def test_the_callers_preconditioner_is_used():
    matrix = convection(12, 0.5)
    solution = solve(matrix, white(144), preconditioner=np.linalg.inv(matrix.toarray() + 0.01 * np.eye(144)))
    assert_solved(solution, matrix, white(144))
    assert solution.iterations < 6


@pytest.mark.parametrize("seed", range(12))
def test_random_systems_are_solved_and_left_as_they_were(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 700)
    matrix = scattered(size, seed, symmetric=seed % 2).astype(rng.choice(["f4", "f8"]))
    matrix = matrix.asformat(rng.choice(["csr", "csc", "coo", "bsr", "lil"]))
    rhs, before = white(2 * size)[::2], matrix.toarray()
    assert_solved(solve(matrix, rhs, rtol=1e-10, draws=seed), before, rhs, 1e-10)
    np.testing.assert_array_equal(matrix.toarray(), before)
    np.testing.assert_array_equal(rhs, white(2 * size)[::2])


@pytest.mark.parametrize(
    ("matrix", "rhs", "keywords", "message"),
    [
        (np.ones((2, 3)), [1, 1], {}, "square"),
        (np.eye(3), [1, 1], {}, "b has 2 entries"),
        (np.eye(2), np.eye(2), {}, "must be a vector"),
        (np.eye(2), [1, np.nan], {}, "b holds NaN"),
        (sparse.diags_array([1, np.inf]), [1, 1], {}, "matrix holds NaN or infinity"),
        (sparse.csr_array(([1.0, 1.0], [0, 9], [0, 1, 2]), shape=(2, 2)), [1, 1], {}, "not a valid"),
        (np.eye(2) * 1j, [1, 1], {}, "complex"),
        (np.eye(2) * 1e200, [1, 1], {}, "rescale"),
        (sparse.diags_array([1.0, 0.0]), [1, 1], {}, "row 2.* all zero"),
        (floating(9), white(81), {}, "singular"),
        (floating(9), floating(9) @ white(81), {}, "singular"),
        (floating(50), floating(50) @ white(2500), {}, "singular"),
        ([[1, 2], [3, 6]], [1, 1], {}, "singular"),
        ([[1, 2], [3, 6]], [1, 3], {}, "singular"),
        (CHAIN, CHAIN @ white(300), {"rtol": 1e-2}, "singular"),
        (np.eye(3), [1, 2, 3], {"preconditioner": LinearOperator((3, 3), np.cumsum)}, "rmatvec"),
        (convection(5, 0.5), white(25), {"method": "cg"}, "positive definite"),
        ([[1, 3], [3, 1]], [1, 0], {"prior": "inverse"}, "positive definite"),
        ([[1, 3], [3, 1]], [1, 0], {"prior": "krylov"}, "positive definite"),
        ([[1, 3], [3, 1]], [1, 0], {"method": "pushforward-cg"}, "positive definite"),
        (LinearOperator((3000, 3000), matvec=cycle(3000).dot), white(3000), {}, "rmatvec"),
        (cycle(3), [1, 1, 1], {"method": "jacobi"}, "diagonal"),
        (np.eye(2), [1, 1], {"method": "gmres"}, "must be one of"),
        (np.eye(2), [1, 1], {"method": "cg", "prior": "identity"}, "does not take"),
        (sparse.eye_array(10**5), np.ones(10**5), {"draws": 4096}, "fewer draws"),
        (np.eye(2), [1, 1], {"rtol": -1}, "rtol"),
        (np.eye(2), [1, 1], {"tol": 1e-3}, "no option 'tol'"),
    ],
)
def test_a_bad_system_gets_a_clear_error(matrix, rhs, keywords, message):
    with pytest.raises(InputError, match=message):
        solve(matrix, rhs, **keywords)


def test_a_real_singular_matrix_is_refused_even_for_a_consistent_right_hand_side(data):
    with pytest.raises(InputError, match="singular"):
        solve(mmread(data / "matrices" / "dwt_878.mtx", spmatrix=False), np.ones(878))


@pytest.mark.parametrize("matrix", [laplacian(12), convection(12, 0.5)])
def test_convergence_is_judged_on_the_true_residual(matrix):
    with pytest.warns(RuntimeWarning, match="rounding"):
        solution = solve(matrix, white(144), rtol=1e-18)
    assert not solution.converged
    assert 1e-17 < solution.residual < 1e-13
    assert solve(matrix, white(144), maxiter=3).trouble == "the iterations ran out"


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("keywords", "size"),
    [*((k, 101) for k in METHODS[2:]), ({}, 101), ({}, 2), ({"prior": "identity"}, 2)],
    ids=str,
)
def test_ranks_give_the_posterior_of_one_process(ranks, keywords, size):
    matrix, truth = scattered(size), white(size)
    keywords = keywords | {"maxiter": min(size - 1, 4)}
    alone, together = (solve(matrix, matrix @ truth, comm=comm, **keywords) for comm in (None, ranks.comm))
    np.testing.assert_allclose(together.mean, alone.mean, atol=1e-10)
    np.testing.assert_allclose(together.sd, alone.sd, atol=1e-7)
    np.testing.assert_allclose(together.sample(), alone.sample(), atol=1e-7)
    np.testing.assert_allclose(s_statistic(together, truth), s_statistic(alone, truth), atol=1e-7)
    if keywords.get("method") in ("optimal", "jacobi"):
        assert z_statistic(together, truth) == pytest.approx(z_statistic(alone, truth), rel=1e-2)


@pytest.mark.mpi
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_ranks_may_pass_whole_arrays_or_their_own_uneven_rows(ranks, form, symmetric):
    matrix, rhs = scattered(101, symmetric=symmetric), white(101)
    expected = np.linalg.solve(matrix.toarray(), rhs)
    whole = solve(FORMS[form](matrix), rhs, rtol=1e-10, draws=0, comm=ranks.comm)
    np.testing.assert_allclose(whole.mean, expected, atol=1e-8)
    edges = [0, *[80] * (ranks.size - 1), 101]  # a third rank has no rows
    mine = slice(edges[ranks.rank], edges[ranks.rank + 1])
    part = solve(FORMS[form](matrix[mine]), rhs[mine], rtol=1e-10, comm=ranks.comm, local=True)
    np.testing.assert_allclose(part.mean, expected[mine], atol=1e-8)
    assert part.sd.shape == part.mean.shape


@pytest.mark.mpi
def test_the_last_resorts_work_on_ranks(ranks):
    small = scattered(31, symmetric=False)
    without_transpose = LinearOperator(small.shape, matvec=small.dot)
    assert_solved(solution := solve(without_transpose, white(31), comm=ranks.comm), small, white(31))
    assert solution.method == "lu"
    mine = ranks.slice(31)
    run = craig(distribute(small, ranks))(white(31, 1)[mine], np.zeros((mine.stop - mine.start, 1)))
    assert run.converge(1e-9, 100)
    np.testing.assert_allclose(small @ ranks.allgather(run.x), white(31, 1), atol=1e-9)


@pytest.mark.mpi
def test_a_fault_in_one_ranks_rows_is_raised_on_all(ranks):
    for fault, message in ((np.nan, "NaN"), (0, "singular")):
        with pytest.raises(InputError, match=message):
            solve(sparse.diags_array([1.0, 2.0, 3.0, fault]), np.ones(4), comm=ranks.comm)


@pytest.mark.mpi
def test_a_rank_holds_its_share_of_the_factor_and_sends_only_its_edge(ranks):
    size, mine = 200**2, ranks.slice(200**2)
    rows = laplacian(200)[mine]
    solve(laplacian(3), np.ones(9), prior="identity")  # compiles
    tracemalloc.start()
    solution = solve(rows, white(size)[mine], prior="identity", maxiter=40, comm=ranks.comm, local=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 8 * 40 * size / ranks.size
    assert solution.layout.ranks.traffic.bytes < 40 * 8 * size / 20

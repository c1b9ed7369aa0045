import numpy as np
import pytest
from scipy import sparse

from mpicpab.linalg.cg import solve_block
from mpicpab.linalg.operators import summed
from tests.linalg.cases import scattered


def check_summed_block(ranks, size, columns):
    terms = [scattered(size, seed) for seed in range(ranks.size)]
    rhs = np.random.default_rng(0).normal(size=(size, columns))
    rhs[:, 1:2] = 0
    x, converged = solve_block(summed(terms[ranks.rank], ranks), rhs[ranks.slice(size)], 1e-11, 200)
    assert converged
    np.testing.assert_allclose(ranks.allgather(x), np.linalg.solve(sum(terms).toarray(), rhs), atol=1e-10)


@pytest.mark.parametrize(("size", "columns"), [(1, 1), (301, 1), (301, 3), (600, 17), (50, 64)])
def test_a_block_is_solved_as_lapack_solves_it(ranks, size, columns):
    check_summed_block(ranks, size, columns)


@pytest.mark.mpi
@pytest.mark.parametrize(("size", "columns"), [(1, 1), (2, 3), (601, 1), (601, 17)])
def test_the_ranks_terms_are_summed(ranks, size, columns):
    check_summed_block(ranks, size, columns)


def test_a_block_that_cannot_be_solved_says_so(ranks):
    indefinite = sparse.csr_array([[1.0, 3.0], [3.0, 1.0]])
    assert not solve_block(summed(indefinite, ranks), np.array([[1.0], [-0.5]]), 1e-8)[1]
    assert not solve_block(summed(scattered(99), ranks), np.ones((99, 2)), 1e-8, maxiter=2)[1]

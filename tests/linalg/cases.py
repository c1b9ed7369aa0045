"""Small matrices, and the check that every solution passes."""

import numpy as np
from scipy import sparse

from scripts.matrices import graph, laplacian


def scattered(size, seed=0, symmetric=True):
    """Well conditioned, with entries anywhere, so that every rank needs rows of every other."""
    rng = np.random.default_rng(seed)
    return graph(size, rng, not symmetric) + sparse.diags_array(rng.uniform(1, 2, size))


def floating(side):
    """A Laplacian with no boundary to hold it, so that constants are in its null space."""
    matrix = laplacian(side)
    return matrix - sparse.diags_array(matrix.sum(axis=1))


def white(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


def assert_solved(solution, matrix, rhs, rtol=1e-6):
    assert solution.converged
    assert np.linalg.norm(rhs - matrix @ solution.mean) <= rtol * np.linalg.norm(rhs)


def dense_covariance(solution):
    return solution.covariance_times(np.eye(len(solution.mean)))

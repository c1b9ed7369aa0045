"""Small matrices of each kind."""

import numpy as np
from scipy import sparse


def laplacian(side, ndim=2):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = line
    for _ in range(ndim - 1):
        matrix = sparse.kronsum(matrix, line)
    return sparse.csr_array(matrix)


def scattered(size, seed=0, symmetric=True):
    """Well conditioned, with entries anywhere, so that every rank needs rows of every other."""
    rng = np.random.default_rng(seed)
    matrix = sparse.random_array((size, size), density=min(1, 4 / size), rng=rng)
    matrix = matrix + matrix.T if symmetric else matrix
    return sparse.csr_array(matrix + sparse.diags_array(matrix.sum(axis=1) + rng.uniform(0.5, 2, size)))

"""Model matrices of each kind, for the solver's tests, calibration and benchmark."""

import numpy as np
from scipy import sparse

from mpicpab.arrays import Array


def convection(side: int, speed: float, ndim: int = 2) -> sparse.csr_array:
    """Convection and diffusion by central differences. `speed` is the Peclet number of a cell."""
    size = side**ndim
    bands = {0: np.full(size, 2.0 * ndim)}
    for stride in side ** np.arange(ndim):
        inside = np.arange(size - stride) // stride % side < side - 1
        bands |= {-stride: (-1.0 - speed) * inside, stride: (-1.0 + speed) * inside}
    offsets = sorted(bands)
    return sparse.diags_array([bands[offset] for offset in offsets], offsets=offsets).tocsr()


def laplacian(side: int, ndim: int = 2) -> sparse.csr_array:
    return convection(side, 0.0, ndim)


def diffusion(conductivity: Array) -> sparse.csr_array:
    """Diffusion through a square of cells, held at zero outside."""
    side = len(conductivity)
    difference = sparse.eye_array(side + 1, side) - sparse.eye_array(side + 1, side, k=-1)
    identity = sparse.eye_array(side)
    gradient = sparse.vstack([sparse.kron(difference, identity), sparse.kron(identity, difference)])
    faces = 1 / (abs(gradient) @ (1 / conductivity.ravel()))
    return sparse.csr_array(gradient.T @ sparse.diags_array(faces) @ gradient)


def rescaled(matrix: sparse.sparray, units: Array) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(units) @ matrix @ sparse.diags_array(units))


def graph(
    size: int, rng: np.random.Generator, directed: bool = False, shift: float = 1e-3
) -> sparse.csr_array:
    """A random graph's Laplacian, shifted. Its entries are anywhere, so every rank needs every other."""
    weights = sparse.random_array((size, size), density=min(1, 3 / size), rng=rng)
    weights = weights if directed else weights + weights.T
    return sparse.csr_array(sparse.diags_array(weights.sum(axis=1) + shift) - weights)


def saddle(side: int, rng: np.random.Generator) -> sparse.csr_array:
    """A Laplacian under linear constraints, with a block of zeros on the diagonal."""
    shape = (side**2 // 4, side**2)
    constraints = sparse.eye_array(*shape) + sparse.random_array(shape, density=2 / side**2, rng=rng)
    return sparse.block_array([[laplacian(side), constraints.T], [constraints, None]], format="csr")


def with_spectrum(values: Array, rng: np.random.Generator) -> Array:
    vectors = np.linalg.qr(rng.normal(size=(len(values), len(values))))[0]
    matrix = (vectors * values) @ vectors.T
    return (matrix + matrix.T) / 2

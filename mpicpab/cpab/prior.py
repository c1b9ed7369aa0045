"""The smooth Gaussian prior on velocity fields.

Each component of the velocity is a Matern field, conditioned on the constraints of the space. Its
precision is sparse by Vecchia's factorisation: with the vertices ordered from coarse to fine, each is
regressed on its nearest predecessors alone.
"""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from mpicpab.arrays import Array, real_array
from mpicpab.cpab.space import Space
from mpicpab.errors import InputError

_NEIGHBOURS = 24
_NUGGET = 1e-10  # keeps the regressions solvable when the length spans thousands of cells
_BATCH = 2048


class Prior:
    """A zero-mean prior on theta. `amplitude` is the velocity's standard deviation before the constraints
    and `length` its correlation length, both in the units of the bounds. They default to 5% and 25% of
    the longest side. `stretch` lengthens each axis before distances are measured, and `narrow` divides the
    amplitude along each."""

    def __init__(
        self,
        space: Space,
        amplitude: float | None = None,
        length: float | None = None,
        stretch: ArrayLike = 1.0,
        narrow: ArrayLike = 1.0,
    ) -> None:
        side = float(np.ptp(space.bounds, axis=1).max())
        self.amplitude = 0.05 * side if amplitude is None else amplitude
        self.length = 0.25 * side if length is None else length
        if not (0 < self.amplitude < np.inf and 0 < self.length < np.inf):
            raise InputError("the prior's amplitude and length must be finite and above zero")
        stretch, narrow = (np.ones(space.ndim) * real_array(each, "factors") for each in (stretch, narrow))
        measured = space if (stretch == 1).all() else Space(space.cells, space.bounds * stretch[:, None])
        each_axis = sparse.kron(_whitener(measured, self.length), sparse.diags_array(narrow), format="csr")
        self.root = sparse.csr_array(each_axis @ space.basis) / self.amplitude  # root.T @ root = precision

    @cached_property
    def precision(self) -> sparse.csr_array:
        return sparse.csr_array(self.root.T @ self.root)

    def colour(self, normals: Array) -> Array:
        """Draws (m, dim) from standard normals (m, root.shape[0])."""
        return np.ascontiguousarray(self._factor.solve(self.root.T @ normals.T).T)

    def sample(self, count: int, seed: int = 0) -> Array:
        """`count` draws of theta, (count, dim)."""
        return self.colour(np.random.default_rng(seed).standard_normal((count, self.root.shape[0])))

    def log_density(self, theta: ArrayLike) -> Array:
        """The normalised log density of theta, (dim,) or (m, dim)."""
        squares = np.sum((self.root @ real_array(theta, "theta").T) ** 2, axis=0)
        return 0.5 * (np.log(self._factor.U.diagonal() / (2 * np.pi)).sum() - squares)

    @cached_property
    def _factor(self) -> Any:
        return sparse_factor(self.precision)


def sparse_factor(matrix: sparse.sparray) -> Any:
    """The LU factors of a positive definite matrix, with no pivoting to spoil the ordering."""
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})


def matern(distance: Array, length: float, ndim: int) -> Array:
    """Of smoothness 3/2, but 1 on a line: there a flow averages the field along its whole path already."""
    if ndim == 1:
        scaled = np.maximum(distance * (np.sqrt(2) / length), 1e-100)
        return scaled * special.k1(scaled)
    scaled = distance * (np.sqrt(3) / length)
    return (1 + scaled) * np.exp(-scaled)


def _whitener(space: Space, length: float) -> sparse.csr_array:
    """The matrix that turns a field of unit variance at the vertices into independent normals."""
    groups = _conditioning_sets(space)
    size = groups.shape[1]
    values = np.empty(groups.shape)
    last = np.eye(size)[:, -1:]
    for start in range(0, len(groups), _BATCH):
        batch = groups[start : start + _BATCH]
        axes = space.vertices.T[:, batch]
        distance = np.sqrt(sum((axis[:, :, None] - axis[:, None, :]) ** 2 for axis in axes))
        present = (batch >= 0)[:, :, None] & (batch >= 0)[:, None, :]
        covariance = np.where(present, matern(distance, length, space.ndim), 0.0)
        covariance[:, range(size), range(size)] = 1 + _NUGGET
        column = np.linalg.solve(covariance, last)[..., 0]
        values[start : start + _BATCH] = column / np.sqrt(column[:, -1:])
    rows, slots = np.nonzero(groups >= 0)
    return sparse.csr_array((values[rows, slots], (rows, groups[rows, slots])), shape=(len(groups),) * 2)


@lru_cache(maxsize=2)
def _conditioning_sets(space: Space) -> Array:
    """For each vertex in order, its nearest predecessors (-1 where it has too few), then itself."""
    spacing = np.ptp(space.bounds, axis=1) / space.cells
    lattice = np.rint(2 * (space.vertices - space.bounds[:, 0]) / spacing).astype(np.int64)
    # Whole numbers, so that ties between neighbours fall the same way in any units.
    position = lattice * np.maximum(np.rint(64 * spacing / spacing.max()), 1)
    bits = np.bitwise_or.reduce(lattice, axis=1) | 1 << 40
    stride = bits & -bits
    centrality = np.count_nonzero(lattice & stride[:, None], axis=1)
    order = np.lexsort((-centrality, -stride))
    ends = np.flatnonzero(np.diff(stride[order]) | np.diff(centrality[order])) + 1
    position = position[order]

    groups = np.full((len(order), _NEIGHBOURS + 1), -1)
    groups[:, -1] = order
    for start, stop in zip([0, *ends], [*ends, len(order)], strict=True):
        near = KDTree(position[:stop]).query(position[start:stop], k=3 * _NEIGHBOURS)[1]
        earlier = near < np.arange(start, stop)[:, None]
        slot = np.cumsum(earlier, axis=1) - 1
        row, column = np.nonzero(earlier & (slot < _NEIGHBOURS))
        groups[start + row, slot[row, column]] = order[near[row, column]]
    return groups

"""Square matrices whose rows are split over the ranks.

An operator acts on blocks: this rank's rows of k vectors, (count, k). Every product is a collective.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mpicpab.arrays import Array, real_array
from mpicpab.errors import InputError
from mpicpab.linalg.layout import Layout
from mpicpab.linalg.sweeps import Triangle, lower_triangle
from mpicpab.parallel.halo import Halo
from mpicpab.parallel.ranks import Ranks

Product = Callable[[Array], Array]
MAX_LOCAL = 2**31 - 1  # unknowns, and nonzeros on one rank: indices are 32 bits wide


class NoTranspose(InputError):
    def __str__(self) -> str:
        return "this needs products with the transpose: give the LinearOperator an rmatvec"


class Operator:
    """A matrix known by its products. `diagonal` is this rank's part, where the entries are known."""

    diagonal: Array | None = None

    def __init__(self, layout: Layout, times: Product, transposed_times: Product) -> None:
        self.layout, self.times, self.transposed_times = layout, times, transposed_times

    def adjoint_times(self, block: Array) -> Array:
        """`transposed_times`, which a symmetric operator need not have."""
        return self.times(block) if self.is_symmetric else self.transposed_times(block)

    def squared(self) -> "Operator | None":
        """The matrix of the squared entries, if they are known."""
        return None

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether u . A v = v . A u for random u and v, up to rounding."""
        pair = self.layout.noise("symmetry", 2)
        # At a unit diagonal, large entries cannot hide an asymmetry among small ones.
        scale = 1.0 if self.diagonal is None else np.sqrt(abs(self.diagonal) + (self.diagonal == 0))[:, None]
        u, v = pair[:, :1] / scale, pair[:, 1:] / scale
        au, av = self.times(u), self.times(v)
        scaled = av / scale
        uav, vau, size = self.layout.inner((u, av), (v, au), (scaled, scaled))[:, 0]
        return bool(abs(uav - vau) <= 1e-12 * np.sqrt(size))

    @property
    def may_be_definite(self) -> bool:
        """Whether it passes the tests of a positive definite matrix that need no iteration."""
        positive = self.diagonal is None or not self.layout.anywhere(self.diagonal <= 0)
        return positive and self.is_symmetric

    def dense(self, purpose: str) -> Array:
        """The whole matrix, on every rank."""
        return self.layout.whole(self.times(self.layout.identity(purpose)))


class Sparse(Operator):
    """CSR rows, with the columns renumbered: this rank's own come first, then its ghosts."""

    diagonal: Array

    def __init__(self, layout: Layout, matrix: sparse.csr_array, halo: Halo) -> None:
        self.layout, self.matrix, self.halo = layout, matrix, halo
        self.diagonal = matrix.diagonal()

    @classmethod
    def from_rows(cls, layout: Layout, rows: sparse.csr_array) -> "Sparse":
        columns = rows.indices.astype(np.int32, copy=False)
        ghosts = columns[:0]
        if layout.count < layout.size:
            foreign = (columns < layout.rows.start) | (columns >= layout.rows.stop)
            ghosts, places = np.unique(columns[foreign], return_inverse=True)
            columns = columns - np.int32(layout.rows.start)
            columns[foreign] = layout.count + places
        parts = np.ascontiguousarray(rows.data), columns, rows.indptr.astype(np.int32, copy=False)
        matrix = sparse.csr_array(parts, shape=(layout.count, layout.count + len(ghosts)))
        return cls(layout, matrix, Halo(layout.ranks, layout.counts, ghosts))

    def times(self, block: Array) -> Array:
        ghosts = np.empty((self.halo.size, block.shape[1]))
        self.halo.exchange(block[self.halo.edge], ghosts)
        return self.matrix @ (np.concatenate([block, ghosts]) if self.halo.size else block)

    def transposed_times(self, block: Array) -> Array:
        product = self._transpose @ block
        self.halo.add_back(product[len(block) :], product)
        return product[: len(block)]

    def squared(self) -> Operator:
        parts = self.matrix.data**2, self.matrix.indices, self.matrix.indptr
        return Sparse(self.layout, sparse.csr_array(parts, shape=self.matrix.shape), self.halo)

    @cached_property
    def triangle(self) -> Triangle:
        """Half of the matrix, which is all that CG needs to read."""
        return lower_triangle(self.matrix.indptr, self.matrix.indices, self.matrix.data, self.diagonal)

    @cached_property
    def _transpose(self) -> sparse.csc_array:
        return self.matrix.T


class Rows(Operator):
    """Rows that need the whole vector: a dense array, or a matrix-free operator, of shape (count, d)."""

    def __init__(self, layout: Layout, rows: Any) -> None:
        self.layout, self.rows = layout, rows
        if isinstance(rows, np.ndarray):
            self.diagonal = rows.diagonal(layout.rows.start).copy()

    def times(self, block: Array) -> Array:
        return _product(self.rows, self.layout.whole(block))

    def transposed_times(self, block: Array) -> Array:
        return self.layout.ranks.sum(_product(self.rows.T, block))[self.layout.rows]

    def squared(self) -> Operator | None:
        return None if self.diagonal is None else Rows(self.layout, self.rows**2)


def replicated(layout: Layout, matrix: Any) -> Operator:
    """A matrix that cannot be split: each rank applies all of it and keeps its own rows."""
    return Operator(
        layout,
        lambda block: _product(matrix, layout.whole(block))[layout.rows],
        lambda block: _product(matrix.T, layout.whole(block))[layout.rows],
    )


def _product(matrix: Any, block: Array) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix @ block
    try:  # by plain vectors, which is all that many users' functions expect
        columns = [matrix.matvec(column.copy()) for column in block.T]
    except NotImplementedError:
        raise NoTranspose from None
    return real_array(np.stack(columns, axis=1), "the products of a LinearOperator")


def distribute(matrix: Any, ranks: Ranks, local: bool = False) -> Operator:
    """The operator of a caller's A: the whole of it or, with `local`, this rank's consecutive rows."""
    with ranks.together():
        matrix = _matrix_like(matrix, "the matrix")
    shapes = ranks.allgather(np.array([matrix.shape]), np.ones(ranks.size, dtype=int))
    if len(np.unique(shapes[:, 1] if local else shapes, axis=0)) > 1:
        raise InputError("the ranks passed matrices of different shapes; to pass rows, set local=True")
    layout = Layout(ranks, shapes[:, 0] if local else ranks.counts(matrix.shape[0]), local)
    if layout.size != matrix.shape[1] or not layout.size:
        raise InputError(
            f"the matrix must be square and not empty; it is {layout.size:,} x {matrix.shape[1]:,}"
        )
    return as_operator(matrix, layout, "the matrix")


def as_operator(matrix: Any, layout: Layout, name: str) -> Operator:
    """The operator of a sparse matrix, an array or a LinearOperator, split as `layout` says."""
    with layout.ranks.together():
        matrix = _matrix_like(matrix, name)
        shape = (layout.count if layout.local else layout.size, layout.size)
        if matrix.shape != shape:
            raise InputError(f"{name} must have shape {shape}, not {matrix.shape}")
        mine = slice(None) if layout.local else layout.rows
        rows = _sparse_rows(matrix, mine, name) if sparse.issparse(matrix) else None
    if rows is not None:
        layout.check_entries(rows.data, name)
        return Sparse.from_rows(layout, rows)
    if isinstance(matrix, np.ndarray):
        layout.check_entries(matrix[mine], name)
        return Rows(layout, matrix[mine])
    operator = Rows(layout, matrix) if layout.local else replicated(layout, matrix)
    layout.check_entries(operator.times(np.ones((layout.count, 1))), name)
    return operator


def _matrix_like(matrix: Any, name: str) -> Any:
    if not (sparse.issparse(matrix) or hasattr(matrix, "matvec")):
        matrix = real_array(matrix, name)
    if len(matrix.shape) != 2:
        raise InputError(f"{name} must have two dimensions, not shape {matrix.shape}")
    if max(matrix.shape) > MAX_LOCAL:
        raise InputError(f"{name} has shape {matrix.shape}; the limit is {MAX_LOCAL:,} unknowns")
    return matrix


def checked_csr(matrix: Any, name: str) -> sparse.csr_array:
    """A sparse matrix in CSR form and double precision. Our kernels and scipy's trust its indices."""
    try:
        if hasattr(matrix, "check_format"):
            type(matrix)(matrix).check_format()  # on a copy that shares the arrays, since it may recast them
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}") from None
    rows = sparse.csr_array(matrix)
    rows.data = real_array(rows.data, name)
    return rows


def _sparse_rows(matrix: Any, mine: slice, name: str) -> sparse.csr_array:
    rows = checked_csr(matrix, name)
    if mine.indices(rows.shape[0]) != (0, rows.shape[0], 1):
        rows = rows[mine]
    if rows.nnz > MAX_LOCAL:
        raise InputError(f"{name} puts over {MAX_LOCAL:,} nonzeros on one rank; use more ranks")
    return rows


def summed(partial: Any, ranks: Ranks) -> Sparse:
    """The operator of the sum of every rank's sparse (d, d) `partial`, split as `ranks.slice(d)`."""
    rows = sparse.csr_array(partial, dtype=np.float64)
    layout = Layout(ranks, ranks.counts(rows.shape[0]))
    if ranks.size > 1:
        lengths = ranks.alltoallv(
            np.diff(rows.indptr).astype(int), layout.counts, np.full(ranks.size, layout.count)
        )
        sent = np.diff(rows.indptr[np.concatenate([[0], np.cumsum(layout.counts)])])
        received = lengths.reshape(ranks.size, layout.count).sum(axis=1)
        values, columns = (
            ranks.alltoallv(a, sent, received) for a in (rows.data, rows.indices.astype(np.int32))
        )
        starts = np.concatenate([[0], np.cumsum(lengths)])
        stacked = sparse.csr_array((values, columns, starts), shape=(len(lengths), layout.size))
        rows = sparse.hstack([sparse.eye_array(layout.count, format="csr")] * ranks.size, "csr") @ stacked
    return Sparse.from_rows(layout, rows)

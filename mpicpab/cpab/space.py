"""A space of continuous, piecewise-affine velocity fields, and the diffeomorphisms that are their flows."""

import math
import operator
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mpicpab.arrays import Array, real_array
from mpicpab.cpab import tessellation
from mpicpab.cpab.basis import velocity_basis
from mpicpab.cpab.derivatives import FAILED, linearise, pull_back
from mpicpab.cpab.flow import MAX_POINTS, Plan, advect
from mpicpab.cpab.tiles import close_rows
from mpicpab.errors import InputError

BOUNDARIES = ("free", "slide", "fixed", "paper")
MAX_BOXES = 2**20
MAX_AXIS = {1: 2**16, 2: 1024, 3: 128}
MAX_AXIS_PAPER_PRESERVING = 128  # this basis alone takes quadratic time
MAX_TRAVEL = 256  # sides of the bounds that a velocity may cover in the time of the flow
MAX_DISTANCE = 1e6  # sides of the bounds that a point may lie outside them


class Space:
    """Velocity fields that are affine on each simplex of a grid, and continuous. Axes are x, y, z.

    `cells` counts the grid's boxes along each axis, and `bounds` gives (low, high) for each: the unit box
    by default. `boundary` is "free", "slide" (no velocity across it), "fixed" (none on it) or "paper"
    (2D: the boundary triangles extend outwards). A `volume_preserving` field has no divergence.
    theta is (dim,), and where a method says so also (m, dim). Points are (n, ndim), or (n,) in 1D.
    """

    def __init__(
        self,
        cells: int | tuple[int, ...],
        bounds: ArrayLike | None = None,
        boundary: str = "free",
        volume_preserving: bool = False,
    ) -> None:
        self.cells = _checked_cells(cells)
        self.ndim = len(self.cells)
        self.bounds = _checked_bounds(bounds, self.ndim)
        self.boundary, self.volume_preserving = boundary, bool(volume_preserving)
        self._check_kind()

        lower, sides = self.bounds[:, 0], self.bounds[:, 1] - self.bounds[:, 0]
        self._sizes = sides / self.cells
        shares = tessellation.vertices(self.cells) / self.cells
        self.vertices = lower * (1 - shares) + self.bounds[:, 1] * shares

        self.basis = velocity_basis(self.cells, boundary, self.volume_preserving)
        self.dim = self.basis.shape[1]
        if not self.dim:
            raise InputError(f"{self!r} holds no field but zero: use more cells or a freer boundary")
        if self.volume_preserving:  # only this constraint ties the axes together, and it counts in cells
            self.basis = _scaled_rows(self.basis, self._sizes / self._sizes.max())

        self._extension = tessellation.extension(self.cells, clamp=boundary != "paper")
        by_node = sparse.kron(self._extension, sparse.eye_array(self.ndim), format="csr") @ self.basis
        lift = _scaled_rows(by_node.sorted_indices(), 1 / self._sizes)
        self._farthest = float(abs(self.bounds).max() + MAX_DISTANCE * sides.max())
        self._tables = (
            tuple(tuple(map(float, row)) for row in (self.cells, lower, self._sizes)),
            (*(index.astype(np.uint32) for index in (lift.indptr, *lift.tocoo().coords)), lift.data),
            (float(MAX_TRAVEL * max(self.cells)), self._farthest),
        )

    def __repr__(self) -> str:
        bounds = tuple(map(tuple, self.bounds.tolist()))
        preserving = ", volume_preserving=True" if self.volume_preserving else ""
        return f"Space(cells={self.cells}, bounds={bounds}, boundary={self.boundary!r}{preserving})"

    @cached_property
    def simplices(self) -> Array:
        """The vertices of each interval, triangle or tetrahedron, (n_cells, ndim + 1)."""
        return tessellation.simplices(self.cells)

    def vertex_velocities(self, theta: ArrayLike) -> Array:
        """(..., dim) -> (..., n_vertices, ndim)."""
        theta = real_array(theta, "theta")
        if theta.shape[-1:] != (self.dim,):
            raise InputError(f"theta must have shape (..., {self.dim}), not {theta.shape}")
        return (self.basis @ theta.reshape(-1, self.dim).T).T.reshape(theta.shape[:-1] + self.vertices.shape)

    def from_vertex_velocities(self, velocities: ArrayLike) -> Array:
        """(..., n_vertices, ndim) -> the nearest theta (..., dim), by least squares."""
        velocities = real_array(velocities, "velocities")
        if velocities.shape[-2:] != self.vertices.shape or not np.isfinite(velocities).all():
            raise InputError(
                f"velocities must be finite and end in shape {self.vertices.shape}, not {velocities.shape}"
            )
        from scipy.sparse.linalg import splu

        wanted, solve = (
            velocities.reshape(-1, self.vertices.size).T,
            splu((self.basis.T @ self.basis).tocsc()).solve,
        )
        theta = solve(self.basis.T @ wanted)
        theta += solve(self.basis.T @ (wanted - self.basis @ theta))  # wins back what squaring the basis lost
        return np.ascontiguousarray(theta.T).reshape(*velocities.shape[:-2], self.dim)

    def interpolation(self, points: ArrayLike) -> sparse.csr_array:
        """The barycentric weights (n, n_vertices) of the nearest points within the bounds."""
        return self._weights(self._in_cells(points).clip(0, self.cells))

    def velocity(self, theta: ArrayLike, points: ArrayLike) -> Array:
        """The field at the points, (n, ndim) or (m, n, ndim)."""
        weights, velocities = self._weights(self._in_cells(points)), self.vertex_velocities(theta)
        values = weights @ np.moveaxis(velocities, -2, 0).reshape(len(self.vertices), -1)
        return np.moveaxis(values.reshape(len(values), *velocities.shape[:-2], self.ndim), 0, -2)

    def plan(self, points: ArrayLike) -> Plan:
        """Check the points once, for any number of calls of `mpicpab.cpab.flow.advect`."""
        return self._plan(self.check_points(points))

    def transform(self, theta: ArrayLike, points: ArrayLike, t: float = 1.0) -> Array:
        """Where the points are after flowing for a time t, (n, ndim) or (m, n, ndim). -t is the inverse."""
        theta, points, t = self._theta(theta, batch=True), self.as_points(points), _time(t)
        thetas = theta.reshape(-1, self.dim)
        out, ok = np.empty((len(thetas), *points.shape)), np.empty(len(thetas), dtype=bool)
        advect(self._plan(points), thetas, t, out, ok)
        if b"\0" in ok.tobytes():  # a tenth of the time of ok.all()
            self._explain(thetas[ok.argmin()], points, t)
        return out if theta.ndim == 2 else out[0]

    def linearise(
        self, theta: ArrayLike, points: ArrayLike, t: float = 1.0
    ) -> tuple[Array, sparse.csr_array]:
        """The moved points (n, ndim), and dT/dtheta as a sparse (n * ndim, dim)."""
        moved, _, (data, indices, ends) = self._differentiate(theta, points, t, by_theta=True)
        ends = ends.astype(np.int32) if ends[-1] < 2**31 else ends
        return moved, sparse.csr_array((data[: ends[-1]], indices[: ends[-1]], ends), (moved.size, self.dim))

    def sensitivity(self, theta: ArrayLike, points: ArrayLike, t: float = 1.0) -> Array:
        """dT/dtheta, (n, ndim, dim)."""
        return self.linearise(theta, points, t)[1].toarray().reshape(-1, self.ndim, self.dim)

    def jacobian(self, theta: ArrayLike, points: ArrayLike, t: float = 1.0) -> Array:
        """dT/dx, (n, ndim, ndim)."""
        return self._differentiate(theta, points, t, by_theta=False)[1]

    def pullback(self, theta: ArrayLike, points: ArrayLike, cotangent: ArrayLike, t: float = 1.0) -> Array:
        """The gradient (dim,) by theta of the sum of cotangent * T(points)."""
        return self._pull_back(theta, points, cotangent, t, residual=False)[1]

    def loss_and_gradient(
        self, theta: ArrayLike, points: ArrayLike, target: ArrayLike
    ) -> tuple[float, Array]:
        """Half the sum of squares of T(points) - target, and its gradient (dim,)."""
        return self._pull_back(theta, points, target, 1.0, residual=True)

    def warp(self, theta: ArrayLike, image: ArrayLike, **options: Any) -> Array:
        """The image carried along by the flow: out(T(x)) = image(x)."""
        from mpicpab.cpab.resample import warp_image

        return warp_image(
            lambda points: self.transform(theta, points, t=-1), image, ndim=self.ndim, **options
        )

    def _plan(self, points: Array) -> Plan:
        return (*self._tables, points, close_rows(self._tables[0], points))

    def _differentiate(
        self, theta: ArrayLike, points: ArrayLike, t: float, by_theta: bool
    ) -> tuple[Any, ...]:
        theta, points, t = self._theta(theta), self.as_points(points), _time(t)
        moved, jacobians = np.empty(points.shape), np.empty((*points.shape, self.ndim))
        data, indices, ends = np.empty(0), np.empty(0, np.int32), np.zeros(by_theta * (points.size + 1), int)
        done, each = 0, self.ndim**2 * (self.ndim + 3)
        while True:
            if by_theta:  # room that is never used costs nothing
                filled = ends[done * self.ndim]
                room = (
                    filled
                    + self.ndim * (self.dim + 1)
                    + (len(points) - done) * max(each, 2 * filled // (done + 1))
                )
                data, indices = (_grown(array[:filled], room) for array in (data, indices))
            matrix = data, indices, ends
            done = linearise((*self._tables, points), theta, t, done, moved.ravel(), jacobians, matrix)
            if done == FAILED:
                self._explain(theta, points, t)
            if done == len(points):
                return moved, jacobians, matrix

    def _pull_back(
        self, theta: ArrayLike, points: ArrayLike, given: ArrayLike, t: float, residual: bool
    ) -> tuple[float, Array]:
        name = "target" if residual else "cotangent"
        theta, points, given, t = (
            self._theta(theta),
            self.as_points(points),
            self.as_points(given, name),
            _time(t),
        )
        if given.shape != points.shape:
            raise InputError(f"{name} must have the points' shape {points.shape}, not {given.shape}")
        gradient = np.zeros(self.dim)
        loss = pull_back((*self._tables, points), theta, t, given.ravel(), residual, gradient)
        if math.isnan(loss) or math.isinf(loss):
            if not np.isfinite(given).all() or math.isinf(loss):
                raise InputError(f"{name} must be finite, and its squares too")
            self._explain(theta, points, t)
        return loss, gradient

    def _weights(self, points: Array) -> sparse.csr_array:
        return tessellation.node_weights(self.cells, points, self._extension.shape[0]) @ self._extension

    def _in_cells(self, points: ArrayLike) -> Array:
        return (self.check_points(points) - self.bounds[:, 0]) / self._sizes

    def _theta(self, theta: ArrayLike, batch: bool = False) -> Array:
        theta = _writeable(real_array(theta, "theta"))
        if theta.shape[-1:] != (self.dim,) or theta.ndim > 1 + batch:
            shapes = f"({self.dim},) or (m, {self.dim})" if batch else f"({self.dim},)"
            raise InputError(f"theta must have shape {shapes}, not {theta.shape}")
        return theta

    def as_points(self, points: ArrayLike, name: str = "points") -> Array:
        """The points as contiguous float64 (n, ndim), wherever they lie."""
        points = _writeable(real_array(points, name))
        if points.size > MAX_POINTS * self.ndim:
            raise InputError(f"{name} may number {MAX_POINTS:,} in one call")
        if points.ndim == 1 == self.ndim:
            return points.reshape(-1, 1)
        if points.shape[1:] != (self.ndim,):
            raise InputError(f"{name} must have shape (n, {self.ndim}), not {points.shape}")
        return points

    def check_points(self, points: ArrayLike) -> Array:
        """`as_points`, or an error if they are not finite or absurdly far."""
        points = self.as_points(points)
        if not max(points.max(initial=0), -points.min(initial=0)) < self._farthest:
            raise InputError(f"points must be finite, and within {MAX_DISTANCE:g} sides of the bounds")
        return points

    def _explain(self, theta: Array, points: Array, t: float) -> NoReturn:
        """Name the cause of a flow that failed."""
        self.check_points(points)
        if not np.isfinite(theta).all():
            raise InputError("theta must be finite")
        raise InputError(
            f"theta is too large for t = {t:g}: a velocity may cover {MAX_TRAVEL} sides of the bounds "
            f"in that time, and a point may end {MAX_DISTANCE:g} sides away"
        )

    def _check_kind(self) -> None:
        if self.boundary not in BOUNDARIES:
            raise InputError(f"boundary must be one of {', '.join(BOUNDARIES)}, not {self.boundary!r}")
        if self.boundary == "paper" and self.ndim != 2:
            raise InputError(f"the boundary 'paper' exists only in 2D, not in {self.ndim}D")
        if (
            self.boundary == "paper"
            and self.volume_preserving
            and max(self.cells) > MAX_AXIS_PAPER_PRESERVING
        ):
            raise InputError(
                f"a volume-preserving grid with the boundary 'paper' may have {MAX_AXIS_PAPER_PRESERVING} "
                f"cells along an axis, not {self.cells}"
            )


def _checked_cells(cells: Any) -> tuple[int, ...]:
    try:
        counts = tuple(map(operator.index, cells if np.ndim(cells) else [cells]))
    except (TypeError, ValueError):
        counts = ()
    if len(counts) not in MAX_AXIS or min(counts) < 1:
        raise InputError(f"cells must be 1, 2 or 3 positive whole numbers, not {cells!r}")
    if max(counts) > MAX_AXIS[len(counts)] or math.prod(counts) > MAX_BOXES:
        raise InputError(
            f"a grid may have {MAX_AXIS[len(counts)]} cells along an axis and {MAX_BOXES} in all, "
            f"not {counts}"
        )
    return counts


def _checked_bounds(bounds: ArrayLike | None, ndim: int) -> Array:
    limits = np.array(real_array([(0, 1)] * ndim if bounds is None else bounds, "bounds"), ndmin=2)
    if limits.shape != (ndim, 2) or not ((abs(limits) < 1e100).all() and (np.diff(limits) > 1e-100).all()):
        raise InputError(
            f"bounds must be a finite (low, high) with low < high for each of {ndim} axes, "
            f"not {limits.tolist()}"
        )
    return limits


def _time(t: float) -> float:
    try:
        if math.isfinite(t):
            return float(t)
    except TypeError:
        pass
    raise InputError(f"t must be a finite number, not {t!r}")


def _writeable(array: Array) -> Array:
    """numba would compile every kernel again for a read-only array."""
    return array if array.flags.writeable else array.copy()


def _grown(array: Array, size: int) -> Array:
    larger = np.empty(size, array.dtype)
    larger[: len(array)] = array
    return larger


def _scaled_rows(matrix: sparse.csr_array, by_axis: Array) -> sparse.csr_array:
    scales = np.repeat(np.resize(by_axis, matrix.shape[0]), np.diff(matrix.indptr))
    return sparse.csr_array((matrix.data * scales, matrix.indices, matrix.indptr), shape=matrix.shape)

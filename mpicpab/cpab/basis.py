"""Sparse bases of the vertex velocities that a space allows, in coordinates that count cells.

Result files store theta, so a basis is the same on every machine: no library's solver has a part in it.
"""

from collections import defaultdict

import numpy as np
from scipy import sparse

from mpicpab.arrays import Array
from mpicpab.cpab.tessellation import Cells, combination, continued, corner_number, lattice, vertices

Row = dict[int, float]
_ROUNDING = 1e-11  # what is left of a sum of weights near one that should cancel


def velocity_basis(cells: Cells, boundary: str, volume_preserving: bool) -> sparse.csr_array:
    """(n_vertices * ndim, dim), vertex by vertex."""
    if volume_preserving and len(cells) == 2:
        basis = _curls(cells, boundary)
    elif volume_preserving:
        basis = _shears(cells)
        basis = basis @ null_space(basis[~_moving(cells, boundary).ravel()])
    else:
        basis = _selection(_moving(cells, boundary).ravel())
    if boundary == "paper":
        basis = basis @ null_space(sparse.kron(_creases(cells), np.eye(2), format="csr") @ basis)
    basis.eliminate_zeros()
    return basis.sorted_indices()


def _selection(chosen: Array) -> sparse.csr_array:
    return combination([(np.cumsum(chosen) - 1, chosen)], chosen.sum())


def _moving(cells: Cells, boundary: str) -> Array:
    """Which components of each vertex's velocity may be other than zero."""
    points = vertices(cells)
    on_face = (points == 0) | (points == cells)
    if boundary == "fixed":
        return np.broadcast_to(~on_face.any(axis=1, keepdims=True), points.shape)
    return ~on_face if boundary == "slide" else np.ones_like(on_face)


def _creases(cells: Cells) -> sparse.csr_array:
    """How far neighbouring boundary triangles disagree, one cell outwards of the vertex that they share."""
    width, rows = len(vertices(cells)), []
    for axis in (0, 1):
        for outside in (-1, cells[axis] + 1):
            # A field that is the same on both sides of a vertex has the same outward slope in both boxes.
            middles = np.full((cells[1 - axis], 2), float(outside))
            middles[:, 1 - axis] = np.arange(cells[1 - axis]) + 0.5
            axes = np.full(len(middles), axis)
            slopes = continued(cells, middles, axes, width) - continued(
                cells, middles.clip(0, cells), axes, width
            )
            rows.append(slopes[1:] - slopes[:-1])
    return sparse.vstack(rows, format="csr")


def _shears(cells: Cells) -> sparse.csr_array:
    """The divergence-free fields in 1D and 3D: a line of vertices slides along itself.

    It runs along an axis or the main diagonal, since every tetrahedron has an edge in those directions.
    """
    ndim, points = len(cells), vertices(cells).astype(int)
    families = []
    for direction in [*np.eye(ndim, dtype=int), np.ones(ndim, int)]:
        starts = points - direction * points[:, direction > 0].min(axis=1, keepdims=True)
        line = np.unique(corner_number(cells, starts), return_inverse=True)[1]
        families.append(sparse.kron(combination([(line, 1.0)], line.max() + 1), direction[:, None]))
    # The translation along the diagonal is there twice.
    return sparse.hstack(families, format="csr")[:, :-1]


def _curls(cells: Cells, boundary: str) -> sparse.csr_array:
    """The divergence-free fields in 2D: curls of C1 quadratic box splines, one centred on each rectangle.

    A constant on either colour of the chequerboard has no curl, so some splines are left out.
    """
    shape = (cells[0] + 2, cells[1] + 2)
    boxes = lattice(shape) - 1
    depth = np.minimum(boxes, np.subtract(cells, 1) - boxes).min(axis=1)
    if boundary == "slide":  # an odd reflection makes the stream function zero on the boundary
        mirrored = boxes.clip(0, np.subtract(cells, 1))
        number = mirrored @ (1, cells[0])
        signs = (-1.0) ** (mirrored != boxes).sum(axis=1)
        splines = combination([(number - 1, signs * (number > 0))], cells[0] * cells[1] - 1)
    else:
        splines = _selection(depth >= 1 if boundary == "fixed" else np.arange(len(boxes)) >= 2)

    points = vertices(cells)
    at_centre = points[:, :1] % 1 != 0
    components = []
    for direction in np.array([(0, 1), (-1, 0)]):  # the curl is (d/dy, -d/dx)
        terms = []
        for sign in (1, -1):
            for side in (1, -1):
                offset = np.where(
                    at_centre, sign * direction, (sign * direction + side * direction[::-1]) / 2
                )
                box = np.floor(points + offset).astype(int) + 1
                terms.append((box @ (1, shape[0]), sign * np.where(at_centre[:, 0], 0.5, 1.0)))
        components.append(combination(terms, len(boxes)))
    by_vertex = np.arange(points.size).reshape(2, -1).T.ravel()
    return sparse.vstack(components, format="csr")[by_vertex] @ splines


def null_space(constraints: sparse.csr_array) -> sparse.csr_array:
    """By elimination. Each constraint fixes the last of its unknowns of greatest weight."""
    solved: dict[int, Row] = {}
    users: dict[int, set[int]] = defaultdict(set)
    for start, stop in zip(constraints.indptr[:-1], constraints.indptr[1:], strict=True):
        row: Row = {}
        for column, value in zip(
            constraints.indices[start:stop].tolist(), constraints.data[start:stop], strict=True
        ):
            _add(row, solved.get(column, {column: 1.0}), float(value))
        if not row:
            continue
        pivot = max(row, key=lambda column: (abs(row[column]), column))
        scale = -row.pop(pivot)
        solved[pivot] = {column: value / scale for column, value in row.items()}
        changed = users.pop(pivot, set())
        for user in changed:
            _add(solved[user], solved[pivot], solved[user].pop(pivot, 0.0))
        for column in row:
            users[column] |= changed | {pivot}

    size = constraints.shape[1]
    free = np.ones(size, dtype=bool)
    free[list(solved)] = False
    entries = np.array([(i, j, value) for i, row in solved.items() for j, value in row.items()]).reshape(
        -1, 3
    )
    dependent = sparse.csr_array((entries[:, 2], tuple(entries[:, :2].T.astype(int))), shape=(size, size))
    return (dependent + sparse.eye_array(size, format="csr")) @ _selection(free)


def _add(row: Row, other: Row, factor: float) -> None:
    for column, value in other.items():
        row[column] = row.get(column, 0) + factor * value
        if abs(row[column]) < _ROUNDING:
            del row[column]

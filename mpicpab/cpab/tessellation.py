"""The vertices and simplices of a grid, in coordinates that count cells, and the nodes that kernels read.

The grid's corners come first, x fastest. In 2D the centres of the rectangles follow in the same order.
"""

from collections.abc import Sequence
from itertools import permutations
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from mpicpab.arrays import Array
from mpicpab.cpab.access import load, store
from mpicpab.cpab.lanes import WIDTH, Scalar, traced, uniforms, vector
from mpicpab.cpab.loops import blocks
from mpicpab.cpab.pieces import locate
from mpicpab.jit import kernel

Cells = tuple[int, ...]


def lattice(shape: Cells) -> Array:
    """Every index of an array of this shape, (n, ndim), with the first axis fastest."""
    return np.indices(shape[::-1]).reshape(len(shape), -1)[::-1].T


def corner_number(cells: Cells, index: Array) -> Array:
    return index @ np.cumprod([1, *(n + 1 for n in cells[:-1])])


def centre_number(cells: Cells, box: Array) -> Array:
    return prod(n + 1 for n in cells) + box @ (1, cells[0])


def vertices(cells: Cells) -> Array:
    corners = lattice(tuple(n + 1 for n in cells)).astype(float)
    return np.vstack([corners, lattice(cells) + 0.5]) if len(cells) == 2 else corners


def simplices(cells: Cells) -> Array:
    """Box by box: four triangles round the centre, or the six tetrahedra round the main diagonal."""
    ndim, boxes = len(cells), lattice(cells)
    if ndim == 2:
        ring = [corner_number(cells, boxes + offset) for offset in np.array([(0, 0), (1, 0), (1, 1), (0, 1)])]
        shapes = [[centre_number(cells, boxes), ring[k - 1], ring[k]] for k in range(4)]
    else:
        paths = [
            np.cumsum([np.zeros(ndim, int), *order], axis=0)
            for order in permutations(np.eye(ndim, dtype=int))
        ]
        shapes = [[corner_number(cells, boxes + offset) for offset in path] for path in paths]
    return np.transpose(shapes, (2, 0, 1)).reshape(-1, ndim + 1)


def combination(terms: Sequence[tuple[Array, Array | float]], width: int) -> sparse.csr_array:
    """The matrix whose row i sums, over the (columns, weights) terms, weights[i] at columns[i]."""
    columns = np.array([columns for columns, _ in terms])
    weights = np.array([np.broadcast_to(weights, columns.shape[1]) for _, weights in terms], dtype=float)
    rows = np.broadcast_to(np.arange(columns.shape[1]), columns.shape)
    used = weights != 0
    matrix = sparse.csr_array((weights[used], (rows[used], columns[used])), shape=(columns.shape[1], width))
    matrix.eliminate_zeros()
    return matrix


def _clamped(cells: Cells, points: Array, width: int) -> sparse.csr_array:
    """The field at the nearest point of the bounds, which is a corner or the middle of an edge."""
    nearest = np.clip(points, 0, cells)
    ends = [corner_number(cells, rounded(nearest).astype(int)) for rounded in (np.floor, np.ceil)]
    return combination([(end, 0.5) for end in ends], width)


def continued(cells: Cells, points: Array, axis: Array, width: int) -> sparse.csr_array:
    """The affine field of the boundary triangle that faces each point along its `axis`."""
    rows = np.arange(len(points))
    box = np.clip(np.floor(points), 0, np.subtract(cells, 1)).astype(int)
    offset = points - box - 0.5
    across, along = np.eye(2, dtype=int)[axis], np.eye(2, dtype=int)[1 - axis]
    p, q = offset[rows, axis], offset[rows, 1 - axis]
    first = box + across * (p > 0)[:, None]
    corners = [centre_number(cells, box), corner_number(cells, first), corner_number(cells, first + along)]
    return combination(list(zip(corners, [1 - 2 * abs(p), abs(p) - q, abs(p) + q], strict=True)), width)


def extension(cells: Cells, clamp: bool) -> sparse.csr_array:
    """The matrix that takes values at the vertices to the nodes.

    In 2D the nodes are two planes, corners then centres, that take in a ring of ghost rectangles.
    """
    width = len(vertices(cells))
    if len(cells) != 2:
        return sparse.eye_array(width, format="csr")
    corners = lattice((cells[0] + 3, cells[1] + 3)) - 1
    nodes = np.vstack([corners, corners + 0.5])
    beyond = np.maximum(-nodes, nodes - cells)
    inside = beyond.max(axis=1) <= 0
    ghosts = ~inside & (beyond.max(axis=1) <= 1)
    numbers = np.concatenate([corner_number(cells, corners), centre_number(cells, corners)])
    if clamp:
        outer = _clamped(cells, nodes[ghosts], width)
    else:
        outer = continued(cells, nodes[ghosts], beyond[ghosts].argmax(axis=1), width)
    placed = combination([(np.cumsum(ghosts) - 1, ghosts)], outer.shape[0])
    return combination([(numbers, inside)], width) + placed @ outer


@traced
def _locate(cells: Any, points: Any, count: Scalar, corners: Any, weights: Any) -> None:
    """The nodes round each point and their weights. Each table has a column a point, in whole blocks."""
    cells = uniforms(cells)
    with blocks(count):
        piece = locate(vector(load(points, axis) for axis in range(len(cells))), cells)
        for row, (corner, weight) in enumerate(zip(piece.corners, piece.weights(piece.local), strict=True)):
            store(corners, row, corner)
            store(weights, row, weight)


@kernel(fastmath=False)
def _barycentric(cells: tuple[float, ...], points: Array, corners: Array, weights: Array) -> None:
    _locate(cells, points, points.shape[1], corners, weights)


def node_weights(cells: Cells, points: Array, nodes: int) -> sparse.csr_array:
    """The matrix that takes values at the nodes to the points."""
    n, ndim = points.shape
    padded = np.zeros((ndim, -(-n // WIDTH) * WIDTH))
    padded[:, :n] = points.T
    corners, weights = (np.empty((ndim + 1, padded.shape[1]), kind) for kind in (np.int32, float))
    _barycentric(tuple(map(float, cells)), padded, corners, weights)
    starts = np.arange(n + 1) * (ndim + 1)
    return sparse.csr_array((weights[:, :n].T.ravel(), corners[:, :n].T.ravel(), starts), shape=(n, nodes))

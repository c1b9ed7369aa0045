"""Spaces, fields and points that are hard on the kernels."""

import numpy as np

from mpicpab import Space
from tests.cpab import oracle

BOUNDS = [(-30.0, 482.0), (100.0, 400.0), (-7.0, 393.0)]


def make_space(cells, boundary="free", volume_preserving=False):
    return Space(cells, BOUNDS[: len(cells)], boundary, volume_preserving)


def sides(space):
    return np.ptp(space.bounds, axis=1)


def scattered(space, count, rng, beyond=0.0):
    return space.bounds[:, 0] + sides(space) * rng.uniform(-beyond, 1 + beyond, (count, space.ndim))


def scaled(space, theta, reach):
    """With a greatest speed of `reach` sides."""
    return theta * (reach / np.linalg.norm(space.vertex_velocities(theta) / sides(space), axis=1).max())


def smooth(space, rng, reach):
    shares = (space.vertices - space.bounds[:, 0]) / sides(space)
    waves = np.sin(shares @ rng.normal(0, 4, (space.ndim, 8)) + rng.uniform(0, 7, 8))
    return scaled(space, space.from_vertex_velocities(waves @ rng.normal(size=(8, space.ndim))), reach)


def rough(space, rng, reach):
    return scaled(space, space.from_vertex_velocities(rng.normal(size=space.vertices.shape)), reach)


def singular(space, rng, reach):
    """Velocities of -1, 0 and 1 cells: still cells, shears, repeated eigenvalues and paths along walls."""
    steps = rng.choice([-1, 0, 0, 1], space.vertices.shape)
    steps[len(steps) // 2], steps[-1] = 1, 1
    return scaled(space, space.from_vertex_velocities(steps * sides(space) / space.cells), reach)


FIELDS = (smooth, rough, singular)


def on_walls(space, count, rng):
    """Points on the cells' faces, edges and vertices."""
    corners = space.vertices[space.simplices[rng.integers(len(space.simplices), size=count)]]
    weights = rng.random((count, space.ndim + 1))
    weights *= weights.argsort(axis=1) < rng.integers(1, space.ndim + 1, (count, 1))
    return np.einsum("nc,nca->na", weights / weights.sum(axis=1, keepdims=True), corners)


def grazing(space, theta, rng):
    """Points where the field is tangent to a face, or nearly."""
    corners, velocities = space.vertices[space.simplices], space.vertex_velocities(theta)[space.simplices]
    normals = np.linalg.inv(np.concatenate([corners, np.ones((*corners.shape[:2], 1))], axis=2))[:, :-1]
    found = [np.empty((0, space.ndim))]
    for face in range(space.ndim + 1 if space.ndim > 1 else 0):
        ends = [(face + 1) % (space.ndim + 1), (face + 2) % (space.ndim + 1)]
        first, second = np.einsum("nca,na->cn", velocities[:, ends], normals[:, :, face])
        turns = first * second < 0
        share = (first[turns] / (first - second)[turns])[:, None]
        found.append((1 - share) * corners[turns, ends[0]] + share * corners[turns, ends[1]])
    points = np.vstack(found)
    return points + sides(space) * rng.normal(size=points.shape) * 10 ** rng.uniform(
        -12, -2, (len(points), 1)
    )


def hard_points(space, theta, count, rng, t=1.0):
    """Points inside and outside the bounds, on walls, and whose paths meet a vertex or graze a face."""
    walls = on_walls(space, count, rng)
    awkward = np.vstack([walls, rng.permutation(grazing(space, theta, rng))[:count]])
    earlier = oracle.flow(space, theta, awkward, -t * rng.uniform(0.05, 0.95))
    return np.vstack([scattered(space, count, rng, beyond=0.5), walls, earlier])

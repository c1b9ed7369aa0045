"""The fields that a space holds, and the input that it refuses."""

import tracemalloc

import numpy as np
import pytest

from mpicpab import InputError, Space
from tests.cpab import cases, oracle


@pytest.mark.parametrize(
    ("cells", "preserving", "dimensions"),
    [
        ((5,), False, {"free": 6, "slide": 4, "fixed": 4}),
        ((4, 4), False, {"free": 82, "slide": 62, "fixed": 50, "paper": 58}),
        ((4, 4), True, {"free": 34, "slide": 15, "fixed": 4, "paper": 15}),
        ((3, 2, 2), False, {"free": 108, "slide": 42, "fixed": 6}),
    ],
)
def test_dimensions(cells, preserving, dimensions):
    assert {kind: cases.make_space(cells, kind, preserving).dim for kind in dimensions} == dimensions


def constraints(space):
    """The definition of the space, as dense rows that act on the vertices' velocities."""
    count, ndim = space.vertices.shape
    corners = (space.vertices - space.bounds[:, 0])[space.simplices] / cases.sides(space).max()
    gradients = np.linalg.inv(np.concatenate([corners, np.ones((*corners.shape[:2], 1))], axis=2))[:, :ndim]
    slopes = np.einsum("sac,scv->sav", gradients, np.eye(count)[space.simplices])
    on_face = space.vertices[:, :, None] == space.bounds
    still = {"slide": on_face.any(axis=2), "fixed": on_face.any(axis=(1, 2)).repeat(ndim)}
    rows = [np.eye(count * ndim)[np.ravel(still.get(space.boundary, np.zeros(count * ndim, bool)))]]
    if space.volume_preserving:
        rows.append(slopes.transpose(0, 2, 1).reshape(len(slopes), -1))
    if space.boundary == "paper":
        for axis, side in np.ndindex(2, 2):
            outwards = slopes[on_face[space.simplices, axis, side].sum(axis=1) == 2, axis]
            rows.append(np.kron(np.diff(outwards, axis=0), np.eye(2)))
    return np.vstack(rows)


@pytest.mark.parametrize("preserving", [False, True])
@pytest.mark.parametrize(
    ("cells", "boundary"),
    [
        ((6,), "free"),
        *(((5, 4), kind) for kind in ("free", "slide", "fixed", "paper")),
        ((1, 3), "paper"),
        ((4, 3, 3), "free"),
        ((4, 3, 3), "slide"),
        ((1, 3, 2), "free"),
    ],
)
def test_the_basis_spans_exactly_the_allowed_fields(cells, boundary, preserving):
    rows = constraints(space := cases.make_space(cells, boundary, preserving))
    basis = space.basis.toarray()
    assert abs(rows @ basis).max(initial=0) < 1e-10
    assert np.linalg.matrix_rank(basis) == space.dim == len(basis) - np.linalg.matrix_rank(rows.T @ rows)


@pytest.mark.parametrize("cells", [(5,), (4, 3), (3, 2, 2)])
def test_the_simplices_fill_the_bounds(cells):
    space = cases.make_space(cells)
    corners = space.vertices[space.simplices]
    volumes = abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) / np.prod(range(1, space.ndim + 1))
    assert np.allclose(volumes, cases.sides(space).prod() / len(volumes))


@pytest.mark.parametrize("preserving", [False, True])
def test_vertex_velocities_are_fitted_by_least_squares(preserving):
    space = cases.make_space((4, 3), "paper", preserving)
    velocities = np.random.default_rng(0).normal(size=(2, 3, *space.vertices.shape))
    expected = np.linalg.lstsq(space.basis.toarray(), velocities.reshape(6, -1).T)[0].T
    theta = space.from_vertex_velocities(velocities)
    assert np.allclose(theta, expected.reshape(2, 3, -1), atol=1e-12)
    assert np.allclose(space.from_vertex_velocities(space.vertex_velocities(theta)), theta, atol=1e-12)


@pytest.mark.parametrize(("cells", "boundary"), [((4, 3), "free"), ((4, 3), "paper"), ((3, 2, 2), "slide")])
def test_the_velocity_inside_and_outside_the_bounds(cells, boundary):
    space, rng = cases.make_space(cells, boundary), np.random.default_rng(1)
    theta = cases.rough(space, rng, 0.3)
    points = np.vstack([cases.scattered(space, 200, rng, beyond=1), space.vertices])
    expected = list(map(oracle.Field.of(space, theta), points))
    assert np.allclose(space.velocity(theta, points), expected, rtol=0, atol=1e-9)
    nearest = points.clip(*space.bounds.T)
    assert np.allclose(space.interpolation(points) @ space.vertices, nearest, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("cells", "boundary", "preserving"),
    [((64, 64), "paper", False), ((64, 64), "slide", True), ((12, 12, 12), "slide", True)],
)
def test_a_fine_space_holds_no_dense_matrix(cells, boundary, preserving):
    space = Space(cells, None, boundary, preserving)
    assert space.basis.nnz < 0.02 * space.dim * space.vertices.size


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([0], "positive whole numbers"),
        ([(4, 2.5)], "positive whole numbers"),
        (["4x4"], "positive whole numbers"),
        ([(2, 2, 2, 2)], "1, 2 or 3"),
        ([(10**6, 10**6)], "may have"),
        ([(128, 128, 128)], "may have"),
        ([10**12], "may have"),
        ([(4, 500), None, "paper", True], "may have"),
        ([(4, 4, 4), None, "fixed", True], "no field but zero"),
        ([(4, 4), [(0, 1)]], "each of 2 axes"),
        ([(4, 4), [(0, 1), (2, 2)]], "low < high"),
        ([(4, 4), [(0, 1), (0, np.nan)]], "finite"),
        ([(4, 4), None, "periodic"], "boundary must be"),
        ([(2, 2, 2), None, "paper"], "only in 2D"),
        ([1, None, "fixed"], "no field but zero"),
    ],
)
def test_a_bad_space_is_refused_before_memory_is_taken(arguments, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            Space(*arguments)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()

"""Derivatives against differences of the oracle's flow, closed forms, and each other."""

import numpy as np
import pytest
from scipy.linalg import expm

from mpicpab import InputError, Space
from tests.cpab import cases, oracle

SPACES = [((7,), "free"), ((4, 4), "paper"), ((5, 3), "fixed"), ((3, 2), "free"), ((3, 2, 2), "slide")]


def difference(function, step):
    return (8 * (function(step) - function(-step)) - function(2 * step) + function(-2 * step)) / (12 * step)


@pytest.mark.parametrize("field", [cases.smooth, cases.rough])
@pytest.mark.parametrize(("cells", "boundary"), SPACES)
def test_against_differences_of_the_oracle(cells, boundary, field):
    space, rng = cases.make_space(cells, boundary), np.random.default_rng(0)
    theta, points, t = field(space, rng, 0.3), cases.scattered(space, 20, rng, beyond=0.2), -0.8
    change, shift = rng.normal(size=space.dim), rng.normal(size=points.shape)
    by_theta = difference(lambda h: oracle.flow(space, theta + h * change, points, t), 0.01)
    by_point = difference(lambda h: oracle.flow(space, theta, points + h * shift, t), 0.01)
    assert np.allclose(space.sensitivity(theta, points, t) @ change, by_theta, rtol=0, atol=2e-5)
    assert np.allclose(
        np.einsum("nab,nb->na", space.jacobian(theta, points, t), shift), by_point, rtol=0, atol=2e-5
    )


@pytest.mark.parametrize("matrix", [[[0, -9], [9, 0]], [[0, 3], [0, 0]], [[-1, 2], [0.5, 0.3]]])
def test_an_affine_field_on_walls_and_vertices(matrix):
    """The exponential of a block matrix holds the derivative of the exponential."""
    space, rng = Space((4, 3), [(-1, 1), (-1, 1)], "paper"), np.random.default_rng(1)
    matrix, change = np.array(matrix), rng.normal(size=(2, 2))
    theta, direction = (space.from_vertex_velocities(space.vertices @ a.T) for a in (matrix, change))
    points, exact = cases.on_walls(space, 600, rng), expm(np.block([[matrix, change], [0 * matrix, matrix]]))
    assert np.allclose(space.jacobian(theta, points), exact[:2, :2], rtol=0, atol=1e-7)
    assert np.allclose(
        space.sensitivity(theta, points) @ direction, points @ exact[:2, 2:].T, rtol=0, atol=1e-7
    )


@pytest.mark.parametrize("reach", [0.1, 3])
@pytest.mark.parametrize(("cells", "boundary"), SPACES)
def test_the_gradient_is_the_sensitivity_times_the_residual(cells, boundary, reach):
    """Long paths outgrow the first tape, and the first room for the sparse matrix."""
    space, rng = cases.make_space(cells, boundary), np.random.default_rng(2)
    theta, points = cases.smooth(space, rng, reach), cases.scattered(space, 1300, rng)
    target = cases.scattered(space, 1300, rng)
    moved, matrix = space.linearise(theta, points)
    residual, (loss, gradient) = moved - target, space.loss_and_gradient(theta, points, target)
    assert np.allclose(moved, space.transform(theta, points), rtol=1e-6, atol=1e-4)
    assert loss == pytest.approx(0.5 * np.sum(residual**2))
    for found in (gradient, space.pullback(theta, points, residual)):
        assert np.allclose(found, matrix.T @ residual.ravel(), rtol=1e-9, atol=1e-9 * abs(gradient).max())
    assert matrix.nnz == matrix.tocoo().tocsr().nnz, "no entry comes twice"


@pytest.mark.parametrize(
    ("cells", "boundary"),
    [
        ((4, 4), "free"),
        ((4, 4), "paper"),
        ((5, 3), "slide"),
        ((5, 5), "fixed"),
        ((3, 2, 2), "slide"),
        ((3, 3, 2), "free"),
    ],
)
def test_a_field_without_divergence_preserves_volume(cells, boundary):
    rng, errors = np.random.default_rng(3), {}
    for preserving in (True, False):
        space = cases.make_space(cells, boundary, preserving)
        # Outside the bounds only `paper` stays free of divergence, so other paths must keep within them.
        reach, margin = (0.2, -0.21) if boundary == "free" else (0.3, 0)
        theta, points = cases.smooth(space, rng, reach), cases.scattered(space, 300, rng, margin)
        errors[preserving] = abs(np.linalg.det(space.jacobian(theta, points)) - 1).max()
    assert errors[True] < 2e-7 < 0.1 < errors[False]


def test_no_points():
    space = Space((2, 2))
    theta, points = np.ones(space.dim), np.empty((0, 2))
    assert space.sensitivity(theta, points).shape == (0, 2, space.dim)
    assert space.jacobian(theta, points).shape == (0, 2, 2)
    loss, gradient = space.loss_and_gradient(theta, points, points)
    assert loss == 0 == abs(gradient).max()


@pytest.mark.parametrize(
    ("size", "target", "cause"),
    [(1, [[0, np.nan]], "target must be finite"), (1, [[0, 0]] * 2, "shape"), (1e9, [[0, 0]], "too large")],
)
def test_a_bad_loss_names_its_cause(size, target, cause):
    space = Space((2, 2))
    with pytest.raises(InputError, match=cause):
        space.loss_and_gradient(np.full(space.dim, size), [[0.5, 0.5]], target)

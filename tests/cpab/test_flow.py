"""The flow's worst error, and what it makes of odd input."""

import llvmlite.binding
import numpy as np
import pytest
from scipy.linalg import expm

from mpicpab import InputError, Space
from mpicpab.cpab.flow import advect
from tests.cpab import cases, oracle
from tests.support import finish, python, start

BOUND = 2e-7  # of the side
SPACES = [
    ((1,), "free"),
    ((7,), "fixed"),
    ((1, 1), "free"),
    ((4, 4), "slide"),
    ((4, 4), "paper"),
    ((5, 3), "fixed"),
    ((2, 7), "free"),
    ((3, 2, 2), "free"),
    ((3, 2, 2), "fixed"),
    ((3, 3, 3), "slide"),
]


def worst(space, points, expected):
    return (abs(points - expected) / cases.sides(space)).max()


@pytest.mark.parametrize(("cells", "boundary"), [((7,), "fixed"), ((4, 4), "paper"), ((3, 2, 2), "free")])
def test_the_oracle_agrees_with_scipy(cells, boundary):
    space, rng = cases.make_space(cells, boundary), np.random.default_rng(0)
    field, points = oracle.Field.of(space, cases.rough(space, rng, 0.5)), cases.scattered(space, 4, rng, 0.1)
    assert worst(space, field.flow(points), np.array([field.flow_by_scipy(p) for p in points])) < 2e-9


@pytest.mark.parametrize("field", cases.FIELDS)
@pytest.mark.parametrize(("cells", "boundary"), SPACES)
def test_the_worst_error_there_and_back(cells, boundary, field):
    space, rng = cases.make_space(cells, boundary), np.random.default_rng(1)
    theta, t = field(space, rng, 0.3), rng.choice([-1.5, 1.5])
    points = cases.hard_points(space, theta, 60, rng, t)
    moved = space.transform(theta, points, t)
    assert worst(space, moved, points) > 0.1
    assert worst(space, moved, oracle.flow(space, theta, points, t)) < BOUND
    assert worst(space, space.transform(theta, moved, -t), points) < BOUND


@pytest.mark.parametrize("field", cases.FIELDS)
@pytest.mark.parametrize("reach", [0.002, 0.1, 0.25])
@pytest.mark.parametrize(("cells", "boundary"), [((1, 1), "free"), ((4, 4), "paper"), ((3, 2), "slide")])
def test_pixels_take_the_short_cut_to_the_same_place(cells, boundary, reach, field):
    """The rows end in partial tiles, pass the ghosts, and lie on walls. Shuffled, they have no rows."""
    space, rng = cases.make_space(cells, boundary), np.random.default_rng(2)
    thetas = np.array([field(space, rng, reach) for _ in range(2)])
    shares = np.stack(np.meshgrid(np.arange(-50, 127), np.arange(-9, 141)), axis=-1).reshape(-1, 2) / 120
    points, order = space.bounds[:, 0] + shares * cases.sides(space), rng.permutation(len(shares))
    assert (space.plan(points)[-1], space.plan(points[order])[-1]) == (177, None)
    moved = space.transform(thetas, points)[:, order]
    assert worst(space, moved, space.transform(thetas, points[order])) < BOUND / 20
    assert worst(space, moved[0, :50], oracle.flow(space, thetas[0], points[order[:50]])) < BOUND


def test_rows_that_mislead_cost_only_time():
    space, rng = cases.make_space((4, 4)), np.random.default_rng(3)
    theta, points = cases.smooth(space, rng, 0.1), cases.scattered(space, 100 * 100, rng, beyond=0.4)
    points[:200] = 200 + np.indices((2, 100)).reshape(2, -1)[::-1].T
    assert space.plan(points)[-1] == 100
    assert (
        worst(space, space.transform(theta, points), space.transform(theta, points[::-1])[::-1]) < BOUND / 20
    )
    points[-150] = np.nan
    with pytest.raises(InputError, match="points must be finite"):
        space.transform(theta, points)


@pytest.mark.parametrize(
    "matrix", [[[0, -9], [9, 0]], [[0, 3], [0, 0]], [[1, 2], [0, 1]], [[-4, 0], [0, 2]], [[0, 0], [0, 0]]]
)
def test_an_affine_field_flows_as_its_exponential(matrix):
    space = Space((5, 3), [(-1, 1), (-1, 1)], "paper")
    generator = np.block([[np.array(matrix), np.array([[0.3], [-0.2]])], [np.zeros((1, 3))]])
    theta = space.from_vertex_velocities(space.vertices @ generator[:2, :2].T + generator[:2, 2])
    points, exact = cases.scattered(space, 300, np.random.default_rng(4), beyond=2), expm(generator)
    assert worst(space, space.transform(theta, points), points @ exact[:2, :2].T + exact[:2, 2]) < BOUND


@pytest.mark.parametrize(
    "bounds", [[(0, 1e-9), (0, 3e-9)], [(-4e12, 0), (0, 1e-3)], [(1e6, 1e6 + 3), (-8, -7)]]
)
def test_any_bounds(bounds):
    space, rng = Space((3, 4), bounds, "slide"), np.random.default_rng(5)
    theta = space.from_vertex_velocities(0.1 * cases.sides(space) * rng.normal(size=space.vertices.shape))
    points = cases.scattered(space, 50, rng, beyond=0.2)
    assert worst(space, space.transform(theta, points), oracle.flow(space, theta, points)) < BOUND


@pytest.mark.parametrize("cells", [(40,), (64, 64), (12, 12, 12)])
def test_a_fine_grid(cells):
    space, rng = cases.make_space(cells, "slide"), np.random.default_rng(6)
    theta, points = cases.smooth(space, rng, 0.3), cases.scattered(space, 8, rng)
    assert worst(space, space.transform(theta, points), oracle.flow(space, theta, points)) < BOUND


@pytest.mark.parametrize("cells", [(6,), (4, 3), (2, 3, 2)])
@pytest.mark.parametrize("count", [0, 1, 15, 17, 1024, 1100])
def test_a_batch_is_its_members(cells, count):
    space, rng = cases.make_space(cells), np.random.default_rng(count)
    thetas, points = rng.normal(0, 30, (70, space.dim)), cases.scattered(space, count, rng)
    together = space.transform(thetas, points)
    assert together.shape == (70, count, space.ndim)
    assert np.allclose(together, [space.transform(theta, points) for theta in thetas], rtol=0, atol=1e-9)
    assert np.allclose(together[:, -1:], space.transform(thetas, points[-1:]), rtol=0, atol=1e-9)
    assert space.transform(thetas[:0], points).shape == (0, count, space.ndim)


def test_no_field_or_no_time_moves_nothing_at_all():
    space = cases.make_space((3, 4))
    points = np.indices((90, 120), float).reshape(2, -1)[::-1].T * 1.1 + (0.3, 100)
    assert np.array_equal(space.transform(np.zeros(space.dim), points), points)
    assert np.array_equal(space.transform(np.ones(space.dim), points, t=0), points)


def test_arrays_of_any_type_and_layout():
    space, rng = Space((3, 4), [(0, 64), (0, 64)]), np.random.default_rng(7)
    theta, points = rng.integers(-9, 9, space.dim).astype(float), rng.integers(64, size=(20, 2)).astype(float)
    expected = space.transform(theta, points)
    for convert in (
        np.float32,
        np.int16,
        np.ndarray.tolist,
        np.asfortranarray,
        lambda array: array.astype(">f8"),
        lambda array: array.repeat(2, axis=0)[::2],
        lambda array: np.broadcast_to(array, array.shape),
    ):
        assert np.array_equal(space.transform(convert(theta), convert(points)), expected)
    line = Space(4)
    assert np.array_equal(line.transform([0.25] * 5, [0.0, 0.5]).round(12), [[0.25], [0.75]])


@pytest.mark.parametrize("cells", [(6,), (4, 3), (2, 3, 2)])
@pytest.mark.parametrize("method", ["transform", "jacobian", "sensitivity"])
def test_bad_input_names_its_cause(cells, method):
    space = cases.make_space(cells)
    theta, points = np.ones(space.dim), space.vertices

    def spoiled(array, value):
        return np.where(np.arange(array.size).reshape(array.shape) == array.size // 2, value, array)

    for arguments, cause in [
        ((spoiled(theta, np.nan), points), "theta must be finite"),
        ((spoiled(theta, -np.inf), points), "theta must be finite"),
        ((spoiled(theta, 1e300), points), "theta is too large"),
        ((theta, points, 1e9), "theta is too large"),
        ((theta, points, np.nan), "t must be a finite"),
        *(((theta, spoiled(points, value)), "points must be finite") for value in (np.nan, np.inf, -1e200)),
        ((theta[1:], points), "theta must have shape"),
        ((theta, np.ones((3, 4))), "points must have shape"),
        ((theta, points + 1j), "real numbers"),
    ]:
        with pytest.raises(InputError, match=cause):
            getattr(space, method)(*arguments)


def test_a_point_that_escapes_spoils_only_its_own_field():
    space = Space((2, 2), boundary="paper")
    rates, points = np.array([1, 40, 200, np.nan, -1]), np.array([[0.2, 0.7], [0.9, 0.9]])
    thetas = rates[:, None] * space.from_vertex_velocities(space.vertices)
    out, ok = np.empty((5, 2, 2)), np.empty(5, bool)
    advect(space.plan(points), thetas, 1.0, out, ok)
    assert ok.tolist() == [True, False, False, False, True]
    assert np.allclose(out[ok], np.exp(rates[ok])[:, None, None] * points)


@pytest.mark.parametrize("cells", [(6,), (4, 3), (2, 3, 2)])
@pytest.mark.parametrize("field", [cases.rough, cases.singular])
def test_the_wildest_allowed_field_ends_within_a_closed_boundary(cells, field):
    space, rng = cases.make_space(cells, "slide"), np.random.default_rng(8)
    points = np.vstack([cases.on_walls(space, 50, rng), cases.scattered(space, 50, rng)])
    moved = space.transform(field(space, rng, 250), points)
    assert worst(space, moved, moved.clip(*space.bounds.T)) < BOUND


def test_a_cpu_without_avx512_is_as_accurate():
    features = llvmlite.binding.get_host_cpu_features().flatten().replace("+avx512", "-avx512")
    tests = [
        f"{__file__}::{test.__name__}"
        for test in (test_rows_that_mislead_cost_only_time, test_an_affine_field_flows_as_its_exponential)
    ]
    done = finish(
        start(python("-m", "pytest", "-p", "no:cacheprovider", *tests), {"NUMBA_CPU_FEATURES": features})
    )
    assert done.returncode == 0, done.stdout + done.stderr

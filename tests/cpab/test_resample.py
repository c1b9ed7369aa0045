import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from mpicpab import InputError, Space
from mpicpab.cpab import resample
from mpicpab.cpab.interpolate import extremes
from mpicpab.cpab.pixels import apply_affine
from mpicpab.cpab.resample import sample, sample_window, warp_image


def by_scipy(image, points, order=1, fill=0):
    """(n, channels). A pixel reaches half way to the next, at the edge too."""
    channels = np.moveaxis(image, -1, 0).astype(float)
    values = np.stack([map_coordinates(c, points.T[::-1], order=order, mode="nearest") for c in channels], 1)
    values[((points < -0.5) | (points >= np.array(image.shape[-2::-1]) - 0.5)).any(axis=1)] = fill
    return values


def scattered(shape, count=3000):
    return np.random.default_rng(1).uniform(-2, np.array(shape[-2::-1]) + 1, (count, len(shape) - 1))


@pytest.mark.parametrize(
    ("dtype", "shape", "interpolation"),
    [
        ("u1", (23, 31, 3), "linear"),
        ("u1", (23, 31, 1), "nearest"),
        ("u2", (23, 31, 1), "linear"),
        (">f4", (23, 31, 7), "linear"),
        ("f8", (40, 1), "linear"),
        ("i2", (7, 9, 11, 1), "linear"),
    ],
)
def test_sampling_agrees_with_scipy_and_keeps_the_type(dtype, shape, interpolation):
    kind = np.dtype(dtype)
    low, high = (-1e3, 1e3) if kind.kind == "f" else (np.iinfo(kind).min, np.iinfo(kind).max + 1)
    image, points = np.random.default_rng(0).uniform(low, high, shape).astype(kind), scattered(shape)
    found = sample(image, points, interpolation, fill=7)
    assert found.dtype == kind
    expected = by_scipy(image, points, order=int(interpolation == "linear"), fill=7)
    assert np.abs(found - expected).max() <= {"f8": 1e-10, ">f4": 1e-4}.get(dtype, 0.51)


def test_cubic_is_exact_for_quadratics_where_linear_is_not():
    def quadratic(x, y):
        return (0.3 * x * x - 0.2 * x * y + 0.1 * y * y + x).astype("f4")

    image = quadratic(*np.meshgrid(np.arange(20.0), np.arange(15.0)))[..., None]
    points = np.random.default_rng(0).uniform(1, 13, (500, 2))
    cubic, linear = (sample(image, points, name)[:, 0] - quadratic(*points.T) for name in ("cubic", "linear"))
    assert np.abs(cubic).max() < 1e-4 < 0.05 < np.abs(linear).max()


def test_cubic_overshoot_does_not_wrap_round():
    step = np.repeat([0, 255], 5).astype("u1")[:, None]
    values = sample(step, np.linspace(0, 9, 200)[:, None], "cubic")[:, 0].astype(int)
    assert (np.diff(values) >= 0).all()
    assert (values[0], values[-1]) == (0, 255)


def test_nan_spreads_only_to_its_neighbours():
    image = np.ones((9, 9), "f4")
    image[4, 4] = np.nan
    out = warp_image(lambda points: points + 0.25, image, 2)
    assert np.argwhere(np.isnan(out)).tolist() == [[3, 3], [3, 4], [4, 3], [4, 4]]


@pytest.mark.parametrize("limit", [2**26, 300])
def test_windows_give_what_the_whole_image_gives(limit, monkeypatch):
    monkeypatch.setattr(resample, "_MAX_WINDOW_BYTES", limit)
    image = np.random.default_rng(0).integers(0, 256, (60, 70, 3), "u1")
    points = scattered(image.shape)
    for chosen in (points, points[np.hypot(*(points - 30).T) < 9], points[:5] + 200):
        assert np.array_equal(sample_window(image, chosen, "linear", 9), sample(image, chosen, "linear", 9))


@pytest.mark.parametrize("count", [1, 255, 1000])
def test_the_helpers_for_points_agree_with_numpy(count):
    rng = np.random.default_rng(count)
    points, matrix, offset = rng.normal(size=(count, 3)), rng.normal(size=(3, 3)), rng.normal(size=3)
    assert np.array_equal(extremes(points), [points.min(axis=0), points.max(axis=0)])
    assert np.allclose(apply_affine(matrix, offset, points), points @ matrix.T + offset, rtol=0, atol=1e-13)


def test_a_dot_lands_where_its_point_is_sent():
    space = Space((3, 2), ((0, 300), (0, 200)))
    theta = space.from_vertex_velocities(np.random.default_rng(0).normal(0, 12, space.vertices.shape))
    x, y = np.meshgrid(np.arange(300), np.arange(200))
    out = space.warp(theta, np.exp(-((x - 170) ** 2 + (y - 60) ** 2) / 4).astype("f4"), shape=(270, 330))
    centre = (np.indices(out.shape) * out).sum(axis=(1, 2))[::-1] / out.sum()
    sent = space.transform(theta, [[170, 60]])[0]
    assert out.shape == (270, 330)
    assert np.linalg.norm(centre - sent) < 0.05 < 3 < np.linalg.norm(sent - [170, 60])


def test_masks_and_strided_views_are_taken():
    mask = (np.random.default_rng(0).random((12, 20)) < 0.5)[:, ::2].T
    out = warp_image(lambda points: points, mask, 2, interpolation="nearest")
    assert out.dtype == bool
    assert np.array_equal(out, mask)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros(5), {}, "height, width"),
        (np.zeros((5, 5), complex), {}, "real numbers"),
        (np.zeros((5, 5)), {"shape": (3, 0)}, "positive whole"),
        (np.zeros((5, 5)), {"shape": (10**6, 10**6)}, "over the limit"),
        (np.zeros((5, 5)), {"interpolation": "sinc"}, "nearest, linear, cubic"),
        (np.zeros((5, 5), "u1"), {"fill": 256}, "cannot hold"),
        (np.zeros((5, 5, 3)), {"fill": (1, 2, 3)}, "one number"),
        (np.zeros((5, 5), "u1"), {"fill": np.nan}, "cannot hold"),
    ],
)
def test_bad_requests_are_refused(image, options, message):
    with pytest.raises(InputError, match=message):
        warp_image(lambda points: points, image, 2, **options)

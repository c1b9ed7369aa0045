"""What the panels hold, read back from their artists."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.path import Path

from mpicpab import InputError
from mpicpab.inference.posterior import moments_of
from mpicpab.plots.canvas import panels
from mpicpab.plots.figures import draw
from mpicpab.plots.planes import outlines
from mpicpab.plots.scene import scene_of
from mpicpab.plots.views import spanning, within
from tests.warping import conftest

BOUNDS = ((0, 120), (0, 90), (0, 60))
TURN = np.array([[0.6, 0.8], [0.8, -0.6]])  # a mirror too


def known(*arguments, **keywords):
    posterior = conftest.known(*arguments, **keywords)
    return replace(posterior, diagnostics={"pairs": len(posterior.source)})


def drawn(scene, name):
    row = panels([view.aspect for view in scene.views])
    draw(scene, name, row)
    return row


def pixels_of(axes, view):
    """The values of a panel's image, and the points of the target at which it shows them."""
    values, (left, right, bottom, top) = axes.images[0].get_array(), axes.images[0].get_extent()
    assert axes.images[0].origin == "lower"
    shares = (np.indices(values.shape[:2])[::-1].reshape(2, -1).T + 0.5) / values.shape[1::-1]
    points = np.tile(view.at, (len(shares), 1))
    points[:, view.axes] = [left, bottom] + shares * [right - left, top - bottom]
    return np.asarray(values).reshape(len(points), -1), points


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_spot_and_its_image_turn_grey_only_after_the_warp(ndim, thumbnails):
    posterior = known(BOUNDS[:ndim], offset=np.array([14.0, 0, 0])[:ndim])
    spot = np.array([40.0, 55, 25])[:ndim]
    landed = posterior.transform([spot])[0]
    places = np.moveaxis(np.indices([high for _, high in BOUNDS[:ndim]][::-1])[::-1], 0, -1)
    source, target = (np.exp(-np.sum((places - each) ** 2, axis=-1) / 20) for each in (spot, landed))
    scene = scene_of(posterior, thumbnails(posterior, source, target)[0], landed if ndim == 3 else None)

    def centre(axes, view, channel):
        colours, points = pixels_of(axes, view)
        return np.average(points, axis=0, weights=255.0 - colours[:, channel])

    for axes, view in zip(drawn(scene, "after"), scene.views, strict=True):
        assert np.allclose([centre(axes, view, channel) for channel in range(3)], landed, atol=0.3)
    before = drawn(scene, "before")[0]
    assert np.allclose(centre(before, scene.views[0], 1)[:2], spot[:2], atol=0.3)  # magenta lacks green


@pytest.mark.parametrize("posterior", [known(BOUNDS[:2], 3 * TURN), known(BOUNDS)], ids=["2D", "3D"])
def test_maps_hold_the_determinant_and_the_spread_where_they_show_them(posterior):
    scene, step = scene_of(posterior), 1e-3 * np.eye(posterior.ndim)
    for view, jacobian, uncertainty in zip(
        scene.views, drawn(scene, "jacobian"), drawn(scene, "uncertainty"), strict=True
    ):
        logs, points = (each[::37] for each in pixels_of(jacobian, view))
        sources = posterior.transform(points, inverse=True)
        slopes = [(posterior.transform(sources + h) - posterior.transform(sources - h)) / 2e-3 for h in step]
        determinants = np.linalg.det(np.stack(slopes, axis=-1))
        assert np.percentile(abs(scene.zoom * np.exp(logs[:, 0]) / determinants - 1), 95) < 2e-3

        sd, points = pixels_of(uncertainty, view)
        draws = posterior.predict(posterior.transform(points, inverse=True))
        assert np.allclose(sd[:, 0], np.sqrt(draws.var(axis=0, ddof=1).sum(axis=1)), rtol=1e-4)


def test_grid_lines_come_from_straight_lines():
    posterior = known(BOUNDS[:2], TURN)
    (axes,) = drawn(scene_of(posterior), "grid")
    for axis in range(2):
        widths = [
            [np.ptp(posterior.transform(path.vertices, inverse=True)[:, axis]) for path in lines.get_paths()]
            for lines in axes.collections
        ]
        assert min(map(max, widths)) < 0.05


def test_an_outline_holds_nine_in_ten():
    covariance, count = np.array([[4.0, -1.5], [-1.5, 1.0]]), 20_000
    points = np.random.default_rng(0).multivariate_normal([3, 7], covariance, count)
    held = Path(outlines(np.array([[3.0, 7.0]]), covariance[None])[0]).contains_points(points).mean()
    assert held == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / count))


def test_ellipses_are_magnified_by_the_stated_factor():
    posterior = known(BOUNDS[:2])
    posterior = replace(
        posterior,
        draws=replace(posterior.draws, theta=0.9 * posterior.central.theta + 0.1 * posterior.draws.theta),
    )
    scene = scene_of(posterior)
    rims = drawn(scene, "ellipses")[0].lines[0].get_xydata().reshape(-1, 34, 2)[:, :32]
    centres = rims.mean(axis=1)
    _, covariance = moments_of(posterior.predict(posterior.transform(centres, inverse=True)))
    offsets = (rims - centres[:, None]) / scene.ellipse_magnification
    assert scene.ellipse_magnification > 1
    assert np.allclose(np.einsum("npa,nab,npb->np", offsets, np.linalg.inv(covariance), offsets), 4.605, 1e-3)


def test_a_line_shows_the_shift_the_stretch_and_the_band():
    posterior = known(BOUNDS[:1], [[2.0]], 10.0)
    scene = scene_of(posterior)
    targets, shifts = drawn(scene, "grid")[0].lines[0].get_data()
    assert np.allclose(posterior.transform(targets - shifts)[:, 0], targets, atol=1e-3)
    stretch = drawn(scene, "jacobian")[0].lines[0].get_ydata()
    assert np.allclose(stretch, np.gradient(targets, targets - shifts), rtol=0.02)
    centres, half = drawn(scene, "ellipses")[0].collections[0].get_paths()[0].vertices.T
    sd = posterior.predict(posterior.transform(centres, inverse=True)).std(axis=0, ddof=1)[:, 0]
    assert np.allclose(abs(half), 1.645 * sd, rtol=1e-3)


def test_frames_far_apart_both_show_before_the_warp():
    posterior = known(BOUNDS[:2], offset=5000.0)
    (axes,) = drawn(scene_of(posterior), "before")
    shown = np.sort([axes.get_xlim(), axes.get_ylim()])
    assert within(shown, np.vstack([posterior.source, posterior.target])).all()


def test_a_mistyped_target_does_not_stretch_the_view():
    posterior = known(BOUNDS[:2])
    posterior.target[0] = 1e5
    assert within(np.array([[-30, 150]] * 2), spanning(scene_of(posterior).views[0].box, 2)).all()


@pytest.mark.parametrize(
    ("ndim", "at", "message"),
    [(2, (1, 1, 1), "the warp is 2D"), (3, (50, 50, 500), "must lie in"), (3, (np.nan, 9, 9), "must lie in")],
)
def test_slices_that_cannot_be_shown_are_refused(ndim, at, message):
    with pytest.raises(InputError, match=message):
        scene_of(known(BOUNDS[:ndim]), at=at)


def test_a_series_far_from_the_target_is_shown_before_the_warp(thumbnails):
    posterior = known(BOUNDS[:1], offset=np.array([500.0]))
    images, _ = thumbnails(posterior, np.arange(120.0), np.arange(120.0), out_origin=[500])
    axes = drawn(scene_of(posterior, images, None), "before")[0]
    positions, heights = map(np.ravel, axes.lines[-2].get_data())
    shown = positions[np.isfinite(heights)]
    assert np.allclose([shown.min(), shown.max()], [0, 119], atol=1)
    assert axes.get_xlim()[0] < 0
    assert axes.get_xlim()[1] > 619

import numpy as np
import pytest

from mpicpab import InputError, fit
from tests.inference.scenes import landmarks, pixels

POINTS = np.random.default_rng(1).uniform(-20, 120, (30, 2))


@pytest.fixture(scope="module")
def posterior():
    return fit(*landmarks(), cells=(3, 3), noise="gaussian", particles=4000)


def test_each_draw_and_the_central_map_are_undone_by_their_inverses(posterior):
    np.testing.assert_allclose(
        posterior.transform(posterior.transform(POINTS), inverse=True), POINTS, atol=1e-4
    )
    back = posterior.predict(POINTS, inverse=True)
    for draw in (0, 17):
        np.testing.assert_allclose(posterior.draws[draw].transform(back[draw]), POINTS, atol=1e-4)


@pytest.mark.parametrize("inverse", [False, True])
def test_the_jacobian_matches_differences(posterior, inverse):
    ends = [
        posterior.transform(POINTS + step, inverse) - posterior.transform(POINTS - step, inverse)
        for step in 0.01 * np.eye(2)
    ]
    np.testing.assert_allclose(posterior.jacobian(POINTS, inverse), np.stack(ends, axis=-1) / 0.02, atol=2e-3)


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("noise", [False, True])
def test_moments_are_those_of_the_draws(posterior, noise, inverse):
    draws, (mean, covariance) = (
        posterior.predict(POINTS, noise, inverse),
        posterior.moments(POINTS, noise, inverse),
    )
    variance, error = np.einsum("naa->na", covariance), 5 / np.sqrt(len(draws))
    assert (abs(draws.mean(axis=0) - mean) < error * np.sqrt(variance)).all()
    np.testing.assert_allclose(draws.var(axis=0), variance, rtol=error * np.sqrt(2))
    assert not np.allclose(
        posterior.predict(POINTS, not noise, inverse).var(axis=0), variance, rtol=error * np.sqrt(2)
    )


def test_warp_puts_a_spot_where_its_point_goes(posterior):
    grid, point = pixels(130, 130), np.array([[40.0, 60.0]])
    warped = posterior.warp(np.exp(-np.sum((grid - point) ** 2, axis=-1) / 4))
    centre = np.tensordot(warped, grid, 2) / warped.sum()
    np.testing.assert_allclose(centre, posterior.transform(point)[0], atol=0.05)


def test_too_many_predictions_are_refused(posterior):
    with pytest.raises(InputError, match="moments"):
        posterior.predict(np.zeros((200_000, 2)))

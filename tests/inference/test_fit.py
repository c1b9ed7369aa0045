import numpy as np
import pytest

from mpicpab import InputError, Prior, Space, fit
from mpicpab.inference.posterior import levels
from mpicpab.inference.summary import facts, suspects
from tests.inference.scenes import bend, landmarks, rms, spread

SOURCE, TARGET = landmarks()
PROBES = np.random.default_rng(1).uniform(15, 85, (200, 2))
QUICK = {"cells": (4, 4), "particles": 200}


@pytest.fixture(scope="module")
def posterior():
    return fit(SOURCE, TARGET)


def test_the_default_fit_recovers_the_warp_and_the_noise(posterior):
    assert rms(posterior.transform(PROBES) - bend(PROBES)) < 0.6  # an affine map misses by 3
    assert 0.15 < posterior.sigma.mean() < 0.45
    assert (np.linalg.det(posterior.jacobian(3 * PROBES - 100)) > 0).all()
    assert len(suspects(posterior)) == 0


def test_error_bars_grow_away_from_the_landmarks(posterior):
    edge = posterior.space.bounds[0, 1]
    along = spread(posterior, [[50, 50], [edge, 50], [edge + 50, 50], [edge + 300, 50]])
    assert (np.diff(along) > 0).all()


@pytest.mark.parametrize(("unit", "origin"), [(1e-6, 0.0), (1e4, -3e9)])
def test_units_and_origin_do_not_matter(unit, origin):
    plain, other = (
        fit(SOURCE, TARGET, **QUICK),
        fit(SOURCE * unit + origin, TARGET * unit * 7 - origin, **QUICK),
    )
    draws = (other.predict(PROBES * unit + origin) + origin) / (7 * unit)
    np.testing.assert_allclose(draws, plain.predict(PROBES), atol=1e-3)


@pytest.mark.parametrize(
    "matrix", [[[0, -1], [1, 0]], [[-1, 0], [0, -1]], [[-1, 0], [0, 1]], [[2.4, 1.8], [-1.8, 2.4]]]
)
def test_any_rotation_mirror_or_scale_of_the_target_gives_the_same_warp(matrix):
    plain, turned = fit(SOURCE, TARGET, method="map"), fit(SOURCE, TARGET @ matrix, method="map")
    np.testing.assert_allclose(turned.transform(PROBES), plain.transform(PROBES) @ matrix, atol=0.02)


@pytest.mark.parametrize(("side", "size"), [(1, 30), (0, 30), (1, 1e4), (0, 1e4)])
def test_three_wrong_landmarks_are_named_and_do_no_harm(side, size):
    points, wrong = list(landmarks(80, noise=1.0)), [5, 33, 70]
    clean = fit(*points, method="map")
    points[side][wrong] += size * np.array([[1, 0], [-1, 1], [0.5, -1]])
    spoilt = fit(*points, method="map", names=[f"L{i}" for i in range(80)])
    clicks = bend(PROBES) + np.random.default_rng(2).normal(0, 1, PROBES.shape)
    assert rms(spoilt.transform(PROBES) - clicks) < 1.1 * rms(clean.transform(PROBES) - clicks)
    assert sorted(suspects(spoilt)) == wrong
    assert "row 34 ('L33')" in facts(spoilt)["suspect pairs"]


def test_an_uncertain_pair_counts_for_less():
    target, uncertainty = TARGET.copy(), np.ones(len(TARGET))
    target[0] += 3
    uncertainty[0] = 50
    options = {"method": "map", "noise": "gaussian"}
    fits = [fit(SOURCE, target, uncertainty=given, **options) for given in (None, uncertainty)]
    believed, doubted = (rms(each.transform(SOURCE[:1]) - bend(SOURCE[:1])) for each in fits)
    assert doubted < 0.4 * believed


def test_leave_one_out_residuals_match_refits():
    model = {"cells": (3, 3), "bounds": ((0, 100),) * 2, "sigma": 0.5, "amplitude": 4, "length": 40}
    model |= {"method": "map", "noise": "gaussian", "affine": False}
    target = (TARGET - 7) / 1.1
    whole = fit(SOURCE, target, **model)
    refits = [
        fit(np.delete(SOURCE, i, 0), np.delete(target, i, 0), **model).transform(SOURCE[[i]])[0]
        for i in range(8)
    ]
    exact = target[:8] - refits
    assert rms(whole.residuals[:8] - exact) < 0.15 * rms(exact)
    assert rms(target[:8] - whole.transform(SOURCE[:8]) - exact) > 0.3 * rms(exact)


def test_cross_validation_equals_five_fits_by_hand():
    found = fit(SOURCE, TARGET, cross_validate=True, **QUICK).validation
    held = np.arange(len(SOURCE)) % 5 == 3
    by_hand = fit(SOURCE[~held], TARGET[~held], **QUICK).transform(SOURCE[held])
    np.testing.assert_allclose(
        found["error"][held], np.linalg.norm(by_hand - TARGET[held], axis=1), atol=1e-6
    )
    assert found["error"].mean() < 0.5 * found["affine_error"].mean()
    assert abs(np.mean(found["level"] < 0.9) - 0.9) < 3 * np.sqrt(0.09 / len(SOURCE))


@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize("method", ["smc", "map", "laplace", "gd", "metropolis", "pf"])
def test_every_method_fits_in_every_dimension(method, ndim):
    space, rng = Space(((6,), (3, 3), (2, 2, 2))[ndim - 1]), np.random.default_rng(0)
    source = rng.uniform(0, 1, (60, ndim))
    true = space.transform(Prior(space, 0.1).sample(1)[0], source)
    options = {"restarts": 2, "iterations": 150} if method == "gd" else {}
    target = true + rng.normal(0, 0.01, true.shape)
    found = fit(source, target, method=method, cells=space.cells, bounds=space.bounds, sigma=0.01, **options)
    design = np.column_stack([source, np.ones(60)])
    assert rms(found.transform(source) - true) < 0.4 * rms(design @ np.linalg.lstsq(design, true)[0] - true)
    assert found.has_error_bars == (method in ("smc", "laplace", "metropolis"))
    assert (len(found.predict(source)) > 1) == found.has_error_bars


def test_chains_that_have_not_converged_give_no_error_bars():
    with pytest.warns(RuntimeWarning, match="have not converged"):
        found = fit(SOURCE, TARGET, method="metropolis", proposal_scale=1e-5, iterations=500, cells=(3, 3))
    assert found.diagnostics["r_hat"] > 1.1
    assert found.traces["log_likelihood"].shape == found.traces["log_prior"].shape == (4, 500)
    assert len(found.predict(PROBES)) == 1
    with pytest.raises(InputError, match="point estimate"):
        found.moments(PROBES)


def test_a_volume_preserving_fit_keeps_areas():
    shear = SOURCE + 4 * np.sin(SOURCE[:, ::-1] / 18) * [1, 0]
    found = fit(SOURCE, shear, volume_preserving=True, affine=False, sigma=0.3, **QUICK)
    np.testing.assert_allclose(np.linalg.det(found.jacobian(PROBES)), 1, atol=1e-6)
    assert rms(found.transform(SOURCE) - shear) < 0.6


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_the_fewest_pairs_give_wide_error_bars(ndim):
    source, target = landmarks(ndim + 2, ndim)
    found, probes = fit(source, target, particles=300), np.full((1, ndim), 50.0)
    assert levels(found.predict(probes), bend(probes)) < 1


@pytest.mark.parametrize("target", [SOURCE, SOURCE @ [[0, 2], [-2, 0]] + 5], ids=["identity", "affine"])
def test_exact_pairs_are_fitted_exactly(target):
    found = fit(SOURCE, target)
    assert found.has_error_bars
    assert rms(found.transform(SOURCE) - target) < 1e-3


def changed(points, row, value):
    points = points.copy()
    points[row] = value
    return points


@pytest.mark.parametrize(
    ("source", "target", "options", "cause"),
    [
        (SOURCE[:3], TARGET[:3], {}, "at least 4 pairs, and 3 are too few"),
        (SOURCE[:0], TARGET[:0], {}, "no pairs"),
        (SOURCE[:, :1] * [1, 2], TARGET, {}, "source points are collinear"),
        (SOURCE, TARGET * 0, {}, "target points are all in one place"),
        (changed(SOURCE, 6, np.nan), TARGET, {}, "source in row 7"),
        (SOURCE, changed(TARGET, 0, np.inf), {}, "target in row 1"),
        (changed(SOURCE, 9, SOURCE[2]), changed(TARGET, 9, TARGET[2]), {}, "rows 3 and 10"),
        (SOURCE, TARGET[:-1], {}, r"\(40, 2\) and \(39, 2\)"),
        (SOURCE, [["a", "b"]], {}, "real numbers"),
        (SOURCE, TARGET, {"uncertainty": np.zeros(40)}, "uncertainty in row 1"),
        (SOURCE, TARGET, {"bounds": [400, 600, 400, 600]}, "bounds hold 0"),
        (np.ma.masked_greater(SOURCE, 99), TARGET, {}, "source in row"),
        (SOURCE[:, 0], TARGET[:, 0], {"volume_preserving": True}, "can only shift"),
        (SOURCE, TARGET, {"cells": 4}, "for 1 axes"),
        (SOURCE, TARGET, {"cells": (900, 900)}, "65,536 cells"),
        (SOURCE, TARGET, {"cells": (40, 40), "method": "pf"}, "1,500"),
        (SOURCE, TARGET, {"particles": 10**6, "cells": (9, 9)}, "limit"),
        (SOURCE, TARGET, {"sigma": -1}, "sigma must be above zero"),
        (SOURCE, TARGET, {"jitter": 0.1}, "option of pf"),
        (SOURCE, TARGET, {"particle": 5}, "no option 'particle'"),
        (SOURCE[:4], TARGET[:4], {"cross_validate": True}, "cannot cross-validate"),
    ],
)
def test_bad_input_names_its_cause(source, target, options, cause):
    with pytest.raises(InputError, match=cause):
        fit(source, target, **options)


def test_one_point_clicked_twice_is_pointed_out():
    found = fit(changed(SOURCE, 9, SOURCE[2]), changed(TARGET, 9, TARGET[2] + 0.2), method="map")
    assert facts(found)["duplicated source"] == "row 3 and row 10"


@pytest.mark.parametrize("stretch", [(20, 0.5), (1, 10)], ids=["a strip", "thick slices"])
def test_a_lopsided_source_fits_as_well_as_a_square_one(stretch):
    found = fit(SOURCE * stretch, TARGET, particles=200)
    assert rms(found.transform(PROBES * stretch) - bend(PROBES)) < 0.6
    assert np.mean(levels(found.predict(PROBES * stretch), bend(PROBES)) < 0.9) > 0.75


@pytest.mark.parametrize(("count", "side", "slip"), [(10, 0, 500), (10, 1, 500), (40, 1, 1e9)])
def test_one_wild_point_is_named_and_leaves_at_least_the_affine_fit(count, side, slip):
    points = list(landmarks(count))
    affine = np.linalg.lstsq(np.column_stack([points[0], np.ones(count)])[1:], points[1][1:])[0]
    points[side][0] += slip
    spoilt = fit(*points, method="map")
    assert list(suspects(spoilt)) == [0]
    assert rms(spoilt.transform(PROBES) - bend(PROBES)) < rms(PROBES @ affine[:2] + affine[2] - bend(PROBES))


def test_rows_out_of_step_are_noticed():
    with pytest.warns(RuntimeWarning, match="do not seem to correspond"):
        assert "warning" in facts(fit(SOURCE, np.roll(TARGET, 1, axis=0), method="map"))


def test_a_handful_of_particles_are_still_draws():
    model = {"cells": (2, 2), "noise": "gaussian", "sigma": 1.5, "amplitude": 4, "length": 40}
    pairs = np.array(
        [fit(SOURCE, TARGET, seed, particles=2, **model).predict(PROBES[:9]) for seed in range(12)]
    )
    variance = np.sum(np.diff(pairs, axis=1) ** 2, axis=-1)[:, 0] / 2
    assert np.mean(variance / spread(fit(SOURCE, TARGET, **model), PROBES[:9]) ** 2) == pytest.approx(
        1, abs=0.5
    )

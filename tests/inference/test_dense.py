"""Dense fields and fine grids."""

import numpy as np
import pytest
from scipy import ndimage

from mpicpab import InputError, Prior, Space, fit, fit_dense
from mpicpab.inference import laplace, likelihood, systems
from mpicpab.inference.posterior import levels
from tests.inference.scenes import landmarks, pixels, rms, spread


def scene(shape, cells, noise=0.5, seed=0):
    """The pixels, where a warp drawn from the prior sends them, and that as a noisy field."""
    grid, space = pixels(*shape), Space(cells, [(0, size) for size in shape[::-1]])
    points = grid.reshape(-1, len(shape))
    true = space.transform(Prior(space).sample(1, seed)[0], points)
    return (
        points,
        true,
        (true - points + np.random.default_rng(seed).normal(0, noise, true.shape)).reshape(grid.shape),
    )


@pytest.mark.parametrize(
    ("shape", "cells"), [((3000,), (16,)), ((60, 80), (5, 3)), ((14, 15, 16), (3, 3, 3))]
)
def test_a_field_with_holes_is_recovered(shape, cells):
    points, true, field = scene(shape, cells)
    field[np.random.default_rng(1).random(shape) < 0.2] = np.nan
    found = fit_dense(field.astype(np.float32), particles=100, restarts=2)
    assert found.diagnostics["pairs"] == np.isfinite(field[..., 0]).sum()
    assert rms(found.transform(points) - true) < 0.3


def test_the_resolution_follows_the_data():
    coarse, fine = (
        fit_dense(scene((96, 96), (cells, cells), 0.1)[2], method="map", restarts=1) for cells in (4, 16)
    )
    assert coarse.space.cells == (4, 4)
    assert fine.space.cells >= (16, 16)


def test_errors_that_neighbours_share_widen_the_error_bars():
    points, true, field = scene((192, 192), (4, 4), noise=0)
    white = np.random.default_rng(0).normal(0, 0.5, field.shape)
    shared = ndimage.uniform_filter(white, (3, 3, 0)) * 3
    options = {"cells": (4, 4), "particles": 200, "noise": "gaussian", "restarts": 1}
    plain, smoothed = (fit_dense(field + errors, **options) for errors in (white, shared))
    assert plain.diagnostics["redundancy"] == 1
    # 9 pixels share an error, of which a bin 12 pixels wide sees 7.7. The estimate is from 512 sums.
    assert smoothed.diagnostics["redundancy"] == pytest.approx(7.7, rel=3 * np.sqrt(2 / 512))
    assert np.mean(levels(smoothed.predict(points[::37]), true[::37]) < 0.9) > 0.7


def test_a_fine_grid_gets_laplace_draws_that_cover_the_truth():
    points, true, field = scene((128, 128), (24, 24))
    found = fit_dense(field, cells=(24, 24), particles=128)
    assert found.diagnostics["approximation"] == "Laplace"
    assert rms(found.transform(points) - true) < 0.2
    assert 0.85 < np.mean(levels(found.predict(points[::7]), true[::7]) < 0.9) < 0.95


@pytest.mark.parametrize("dense", [True, False], ids=["conjugate gradients", "sparse LU"])
def test_sparse_laplace_draws_agree_with_smc_where_both_run(monkeypatch, dense):
    points, _, field = scene((64, 64), (6, 6))
    kept = slice(None, None, 1 if dense else 41)
    pairs = points[kept], (points + field.reshape(-1, 2))[kept]
    options = {
        "cells": (6, 6),
        "bounds": ((0, 64),) * 2,
        "affine": False,
        "noise": "gaussian",
        "particles": 500,
    }
    options |= {"sigma": 0.5, "amplitude": 3.2, "length": 16}
    exact = fit(*pairs, **options)
    monkeypatch.setattr(likelihood, "DENSE_LIMIT", 0)
    monkeypatch.setattr(laplace, "DIRECT_LIMIT", 0)
    monkeypatch.setattr(systems, "_FILLED", 0)
    approximate = fit(*pairs, **options)
    assert "approximation" in approximate.diagnostics.keys() - exact.diagnostics.keys()
    probes, error = points[::61], np.sqrt(2 / 500)
    ratio = spread(approximate, probes) / spread(exact, probes)
    assert np.abs(np.log(ratio)).max() < 4.5 * error / np.sqrt(2)
    assert (
        rms((approximate.transform(probes) - exact.transform(probes)) / spread(exact, probes)[:, None]) < 0.25
    )


def test_a_few_landmarks_on_a_fine_grid():
    source, target = landmarks()
    found = fit(source, target, cells=(24, 24), particles=32)
    assert rms(found.transform(source) - target) < 0.6


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        (np.zeros((8, 8, 3)), r"\(H, W, 2\)"),
        (np.full((8, 8, 2), np.nan), "all are missing"),
        (np.where(pixels(8, 9) == [5, 99], np.inf, 0), "x = 5, y = 0 is infinite"),
    ],
)
def test_a_bad_field_names_its_cause(field, cause):
    with pytest.raises(InputError, match=cause):
        fit_dense(field)

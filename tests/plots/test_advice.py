from dataclasses import replace

import numpy as np
import pytest
from scipy import spatial

import mpicpab
from mpicpab.plots.advice import best_points, next_landmarks, region
from tests.warping.conftest import known


def conditioned(covariance, point, noise):
    rows = slice(2 * point, 2 * point + 2)
    own = covariance[rows, rows] + noise * np.eye(2)
    return covariance - covariance[:, rows] @ np.linalg.solve(own, covariance[rows])


def test_gains_are_those_of_gaussian_conditioning():
    rng, noise = np.random.default_rng(0), 0.3
    points = np.linspace(0, 1, 8)[:, None]
    factor = np.kron(np.exp(-((points - points.T) ** 2) / 0.05) * (1 + points), [[1, 0.5], [0, 0.7]])
    covariance, draws = factor @ factor.T, (rng.normal(size=(3000, 16)) @ factor.T).reshape(-1, 8, 2)
    total, taken = np.trace(covariance), []
    for point, gain in best_points(points, draws, noise):
        gains = [np.trace(covariance - conditioned(covariance, i, noise)) / total for i in range(8)]
        tolerance = 4 * np.sqrt(2 / len(draws))  # four standard errors of a variance
        assert gain == pytest.approx(gains[point], rel=tolerance)
        assert gains[point] > (1 - tolerance) * np.delete(gains, taken).max()
        covariance = conditioned(covariance, point, noise)
        taken.append(point)
    assert len(set(taken)) == 3


def test_sampling_noise_is_not_taken_for_a_gain():
    """Among 2,000 independent points one removes 0.05%. With 100 draws the plain estimate is 1%."""
    draws = np.random.default_rng(0).normal(size=(100, 2000, 1))
    assert best_points(np.arange(2000.0)[:, None], draws, 1e-6)[0][1] < 0.003


def test_the_advice_is_the_gap_and_a_landmark_there_helps_most():
    rng = np.random.default_rng(0)
    source = np.r_[np.linspace(0, 50, 12), np.linspace(80, 100, 6)]
    settings = {"method": "laplace", "cells": 20, "sigma": 0.1, "amplitude": 3, "length": 20}

    def fitted(source):
        return mpicpab.fit(
            source, source + 2 * np.sin(source / 15) + rng.normal(0, 0.1, len(source)), **settings
        )

    def variance(posterior):
        return posterior.moments(np.linspace(0, 100, 101))[1].sum()

    first = fitted(source)
    best = next_landmarks(first)[0]
    assert 58 < best.source[0] < 72
    gains = [1 - variance(fitted(np.r_[source, new])) / variance(first) for new in (best.source, 25)]
    assert best.gain == pytest.approx(gains[0], abs=0.1)
    assert gains[1] < 0.2 < best.gain


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_region_is_the_hull_of_the_landmarks(ndim):
    posterior = known(((0, 100), (0, 10), (0, 50))[:ndim])
    points = region(posterior)
    assert np.mean(spatial.Delaunay(posterior.source).find_simplex(points) >= 0) > 0.8
    assert len(points) > 200


@pytest.mark.parametrize("source", [[[5.0, 5.0]], [[1.0, 1.0], [2, 2], [7, 7]], [[-5.0, 1.0]] * 3])
def test_landmarks_with_no_hull_still_get_advice(source):
    assert len(next_landmarks(replace(known(((0, 10), (0, 10))), source=np.array(source)))) == 3

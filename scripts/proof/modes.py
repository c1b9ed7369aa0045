"""Posteriors with two modes, whose shares are known."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from mpicpab import fit
from mpicpab.arrays import Array
from scripts.proof.quadrature import Case

Split = tuple[Callable[..., Array], float]  # which of a run's draws lie in the first mode, and its true share


def rival_clicks() -> Split:
    """Two groups of clicks disagree on where one place goes. Quadrature gives the shares."""
    source = (0.49, 0.5, 0.51, 0.492, 0.502, 0.512)
    case = Case(source, (0.34, 0.35, 0.36, 0.782, 0.792, 0.802), 3, "student", 0.02, amplitude=0.3)
    grid, weights, _ = case.integrate(400)
    return lambda **options: case.fit(**options).draws.theta.sum(axis=1) < 0, weights @ (grid.sum(axis=1) < 0)


def half_turn() -> Split:
    """A half turn can be made either way round, and the mirror symmetry makes them equal."""
    ring = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]) * 0.15
    model = {"cells": (2, 2), "bounds": ((0, 1), (0, 1)), "affine": False, "noise": "gaussian"}

    def clockwise(**options: Any) -> Array:
        posterior = fit(0.5 + ring, 0.5 - ring, **model, sigma=0.02, amplitude=1.0, length=1.0, **options)
        velocity = posterior.space.velocity(posterior.draws.theta, 0.5 + ring)
        turn = np.mean(ring[:, 0] * velocity[..., 1] - ring[:, 1] * velocity[..., 0], axis=1) / 0.15**2
        return turn < -np.pi / 2

    return clockwise, 0.5


def torn_corner() -> Split:
    """With every default: the clicks beyond a smooth grid pull up and down alike."""
    rng = np.random.default_rng(0)
    upper = np.vstack([rng.uniform((0, 2), (60, 50), (20, 2)), [[100, 1], [101, 2], [102, 0.5]]])
    shift = np.column_stack([3 * np.sin(upper[:, 0] / 15), 3 * np.sin(upper[:, 1] / 15)]) + rng.normal(
        0, 0.2, (23, 2)
    )
    shift[20:] = [0, 7]
    source, target = (np.vstack([points, points * [1, -1]]) for points in (upper, upper + shift))
    return lambda **options: fit(source, target, **options).predict([[101, 0]])[:, 0, 1] > 0, 0.5


SPLITS = {"rival clicks": rival_clicks, "a half turn": half_turn, "a torn corner": torn_corner}


def proportion(split: Split, runs: int, **options: Any) -> tuple[Array, float]:
    """Each run's share of the first mode less the true one, and the z-score of their mean."""
    shares = np.array([split[0](seed=seed, **options).mean() for seed in range(runs)])
    return shares - split[1], float(stats.ttest_1samp(shares, split[1]).statistic)

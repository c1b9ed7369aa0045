"""Tests of calibration: whether a posterior is as wide as its error, for a known true solution."""

import numpy as np
from numpy.typing import ArrayLike

from mpicpab.arrays import Array
from mpicpab.linalg.solution import Solution

_RESOLVED = 1e-13  # eigenvalues this far below the largest are rounding error


def z_statistic(solution: Solution, truth: ArrayLike) -> tuple[float, int]:
    """The squared error in the pseudo-inverse of the covariance, and the covariance's rank.

    For a calibrated Gaussian posterior, Z is chi-squared with that many degrees of freedom.
    """
    layout, covariance = solution.layout, solution.covariance
    error = layout.whole(layout.take(truth, "the true solution") - solution.mean_rows)[:, 0]
    values, vectors = covariance.spectrum("the Z statistic")
    rank = min(covariance.rank_bound, int(np.count_nonzero(values > _RESOLVED * abs(values[0]))))
    return float(np.sum((error @ vectors[:, :rank]) ** 2 / values[:rank])), rank


def s_statistic(solution: Solution, truth: ArrayLike, pairs: int = 8) -> tuple[Array, Array]:
    """|X - X'| and |X - truth|, for each of several pairs of posterior draws X and X'.

    For a calibrated posterior, Gaussian or not, the two have one distribution over many problems.
    """
    layout = solution.layout
    draws = solution.sample_rows(2 * pairs)
    first, second = draws[:, :pairs], draws[:, pairs:]
    return layout.norms(first - second), layout.norms(first - layout.take(truth, "the true solution"))

import numpy as np
import pytest
from scipy import stats

from mpicpab.parallel.streams import Streams


def test_a_row_is_the_same_whoever_draws_it():
    whole = Streams(3).normal("a", 5, slice(0, 10), 7)
    np.testing.assert_array_equal(Streams(3).normal("a", 5, slice(4, 6), 7), whole[4:6])


def test_normals_have_the_right_law_out_into_the_tail():
    draws = Streams(0).normal("a", 0, slice(0, 4000), 1000).ravel()
    edges = np.concatenate([[-np.inf], np.linspace(-4.2, 4.2, 85), [np.inf]])
    expected = draws.size * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 1e-3
    assert stats.chisquare(np.histogram(1.01 * draws, edges)[0], expected).pvalue < 1e-3


def test_uniforms_are_uniform():
    assert stats.kstest(Streams(1).uniform("a", 0, slice(0, 100_000), 1).ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("key", [(1, "a", 0, 0), (0, "b", 0, 0), (0, "a", 1, 0), (0, "a", 0, 1)])
def test_neighbouring_keys_are_uncorrelated(key):
    seed, purpose, step, row = key
    first = Streams(0).normal("a", 0, slice(0, 300), 300).ravel()
    second = Streams(seed).normal(purpose, step, slice(row, row + 300), 300).ravel()
    assert abs(np.mean(first * second)) < 4 / np.sqrt(first.size)

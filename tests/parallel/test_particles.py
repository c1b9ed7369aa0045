import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from mpicpab.parallel.particles import effective_size, normalise, resample
from mpicpab.parallel.ranks import Ranks
from scripts.scaling.rehearsal import play


def weights_of(kind, total):
    rng = np.random.default_rng(total)
    weights = {
        "even": np.ones(total),
        "first": np.arange(total) == 0,
        "last": np.arange(total) == total - 1,
        "skewed": rng.exponential(size=total) ** 4,
        "gaps": (np.arange(total) % 3 == 0) * rng.uniform(size=total),
    }[kind]
    return weights / weights.sum()


def check(ranks, weights, uniform):
    """Against the textbook's serial ancestors; each survivor travels once to a rank that needs it."""
    total, mine = len(weights), ranks.slice(len(weights))
    whole = np.arange(3.0 * total).reshape(total, 3)
    ancestors = np.searchsorted(np.cumsum(weights), (np.arange(total) + uniform) / total, side="right")
    before = ranks.traffic.bytes
    np.testing.assert_array_equal(resample(ranks, whole[mine], weights, uniform), whole[ancestors][mine])
    owners = np.repeat(np.arange(ranks.size), ranks.counts(total))
    trips = {(a, to) for a, to in zip(ancestors, owners, strict=True) if owners[a] == ranks.rank != to}
    assert ranks.traffic.bytes - before == 24 * len(trips)


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["even", "first", "last", "skewed", "gaps"])
def test_resampling_matches_the_serial_oracle(ranks, kind):
    for total in (1, 2, 7, 100):
        for uniform in (0.001, 0.37, 0.999):
            check(ranks, weights_of(kind, total), uniform)


@pytest.mark.parametrize("size", [1, 8, 24])
def test_resampling_holds_when_ranks_outnumber_particles(size):
    cases = [weights_of(kind, total) for kind in ("last", "skewed") for total in (5, 50)]
    play(size, lambda ranks, _: [check(ranks, weights, 0.6) for weights in cases])


@pytest.mark.parametrize("uniform", [2.0**-53, 1 - 2.0**-53])
def test_a_particle_of_no_weight_never_survives(uniform):
    weights = np.array([0, 0.3, 0.7, 0])
    assert set(resample(Ranks(), np.arange(4.0), weights, uniform)) <= {1, 2}


def test_weights_far_below_underflow_are_normalised():
    log_weights = np.array([-1e5, -1e5 + 1, -1e250])
    weights, log_mean = normalise(log_weights)
    np.testing.assert_allclose(weights, softmax(log_weights))
    assert log_mean == pytest.approx(logsumexp(log_weights) - np.log(3), abs=1e-9)
    assert effective_size(np.full(8, 1 / 8)) == pytest.approx(8)


def test_weights_that_are_not_numbers_are_refused():
    with pytest.raises(ValueError, match="sum to one"):
        resample(Ranks(), np.arange(3.0), normalise(np.array([0, np.nan, 1]))[0], 0.5)

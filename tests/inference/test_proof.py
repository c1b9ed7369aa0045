"""The posterior is right. Every check has a negative control, which must fail it."""

import numpy as np
import pytest

from scripts.proof import agreement, calibration, modes, quadrature

LIMIT = 4.5  # standard errors; each test takes up to 116 z-scores


def worst(scores):
    return np.abs(np.hstack(list(scores))).max()


@pytest.mark.parametrize("name", quadrature.CASES)
def test_smc_matches_quadrature_and_laplace_does_not(name):
    scores = quadrature.against_quadrature(*quadrature.CASES[name], runs=15)
    assert set(scores) == {"mean", "covariance", "evidence"}
    assert worst(scores.values()) < LIMIT
    control = quadrature.against_quadrature(*quadrature.CASES[name], runs=15, method="laplace")
    assert worst(control.values()) > LIMIT


@pytest.mark.parametrize("options", [{"start": "prior"}, {"method": "metropolis"}], ids=["prior", "chains"])
def test_the_other_samplers_match_quadrature(options):
    case, nodes = quadrature.CASES["3 parameters, Student noise"]
    assert worst(quadrature.against_quadrature(case, nodes, runs=15, **options).values()) < LIMIT


@pytest.mark.parametrize("make", [agreement.the_papers, agreement.a_dozen_landmarks])
def test_smc_from_the_mode_and_from_the_prior_and_metropolis_agree(make):
    task = make()
    usual, cold = agreement.run(task), agreement.run(task, start="prior", seed=1)
    chains = agreement.run(task, method="metropolis", iterations=30_000)
    for first, second in ((usual, cold), (usual, chains), (cold, chains)):
        assert worst(agreement.disagreement(first, second)) < LIMIT
    # Each temperature adds about 1 / ESS - 1 / N to the variance of the log evidence.
    sizes = np.r_[usual.traces["effective_sample_size"], cold.traces["effective_sample_size"]]
    gap = usual.diagnostics["log_evidence"] - cold.diagnostics["log_evidence"]
    assert abs(gap) < LIMIT * np.sqrt(np.sum(1 / sizes - 1 / 1000))
    assert worst(agreement.disagreement(usual, agreement.run(task, sigma=2 * task[2]["sigma"]))) > LIMIT


def test_a_dozen_landmarks_are_not_gaussian():
    task = agreement.a_dozen_landmarks()
    assert worst(agreement.disagreement(agreement.run(task), agreement.run(task, method="laplace"))) > LIMIT


def test_ranks_are_uniform_and_regions_cover():
    scores = calibration.calibrate(calibration.smc_draws, truths=200)
    assert scores["ranks"].max() < 3.5
    assert worst(scores["coverage"]) < 3


def test_the_cloud_of_pf_fails_that_calibration():
    scores = calibration.calibrate(calibration.pf_cloud, truths=200)
    assert scores["ranks"].min() > 3.5
    assert scores["coverage"].max() < -3


@pytest.mark.parametrize(("name", "runs"), [("rival clicks", 6), ("a half turn", 6), ("a torn corner", 1)])
def test_two_modes_keep_their_shares(name, runs):
    in_first, share = modes.SPLITS[name]()
    # A particle seldom changes mode, so each resampling adds its error: 1,000 are worth about 200.
    error = np.sqrt(share * (1 - share) / 200)
    shares = np.array([in_first(seed=seed).mean() for seed in range(runs)])
    assert np.abs(shares - share).max() < 3 * error
    assert abs(in_first(method="laplace", restarts=1).mean() - share) > 3 * error

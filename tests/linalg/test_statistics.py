import numpy as np
import pytest
from scipy import stats

from mpicpab.linalg import s_statistic, solve, z_statistic
from tests.linalg.cases import scattered, white

MATRIX = scattered(24).toarray()
TRUTHS = white(150, 24)
# Theory calibrates the methods whose steps do not depend on b. A wrong prior and BayesCG are the controls.
CASES = [
    ({"method": "optimal"}, True),
    ({"method": "richardson", "relaxation": 0.08}, True),
    ({"method": "jacobi", "relaxation": 0.4}, True),
    ({"method": "optimal", "prior": 0.25}, False),
    ({"method": "bayescg"}, False),
]


@pytest.mark.parametrize(("keywords", "calibrated"), CASES)
def test_z_and_s_tell_calibrated_methods_from_others(keywords, calibrated):
    z, s = [], []
    for seed, truth in enumerate(TRUTHS):
        solution = solve(MATRIX, MATRIX @ truth, maxiter=5, seed=seed, **keywords)
        value, rank = z_statistic(solution, truth)
        assert rank == (24 if "relaxation" in keywords else 19)
        z.append(value)
        s.append(np.ravel(s_statistic(solution, truth, pairs=1)))
    between, to_truth = np.transpose(s)
    assert (stats.kstest(z, stats.chi2(rank).cdf).pvalue > 1e-3) == calibrated
    assert (stats.wilcoxon(between, to_truth).pvalue > 1e-3) == calibrated

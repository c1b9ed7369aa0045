import numpy as np
import pytest

from mpicpab.inference import pf
from mpicpab.inference.driver import Driver
from mpicpab.inference.options import FitOptions
from mpicpab.inference.problem import of_points
from mpicpab.inference.selection import Selection


@pytest.mark.mpi
@pytest.mark.parametrize(("count", "pooled"), [(30, 0), (6144, 0), (6144, 2**19)])
def test_the_filter_weighs_by_the_models_own_posterior(ranks, monkeypatch, count, pooled):
    monkeypatch.setattr(pf, "_POOLED", pooled)
    rng = np.random.default_rng(0)
    source = rng.uniform(0, 100, (count, 2))
    options = FitOptions(method="pf", cells="2x2", sigma=2, amplitude=3, length=50, particles=7, iterations=4)
    problem = of_points(source, 2 * source + rng.normal(size=source.shape), options, ranks)
    selection = Selection(problem.pairs, problem.options)
    model = selection.model(selection.given())
    stage = pf.Filter(model, problem.options, ranks)
    outcome = stage.outcome(Driver(ranks).run(stage))
    assert outcome.traces["log_posterior"].max() == pytest.approx(model.log_posterior(outcome.best), rel=1e-9)

"""One seed gives one posterior, however many ranks share the work."""

import numpy as np
import pytest

from mpicpab import InputError, fit, fit_dense
from mpicpab.inference import laplace, likelihood
from tests.inference.scenes import bend, landmarks, pixels

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore:no error bars")]
SOURCE, TARGET = landmarks(23)
FIELD = bend(pixels(83, 71)) - pixels(83, 71) + np.random.default_rng(0).normal(0, 1, (83, 71, 2))
FIELD[10:14, 20:40] = np.nan


def assert_same(spread, alone, tolerance=1e-6):
    np.testing.assert_allclose(spread.predict(SOURCE), alone.predict(SOURCE), atol=tolerance)
    np.testing.assert_allclose(spread.transform(SOURCE), alone.transform(SOURCE), atol=tolerance)
    assert spread.diagnostics.get("log_evidence", 0) == pytest.approx(
        alone.diagnostics.get("log_evidence", 0)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"particles": 101},
        {"particles": 2, "iterations": 3},
        {"method": "laplace", "particles": 7},
        {"method": "map"},
        {"method": "gd", "restarts": 5, "iterations": 12},
        {"method": "metropolis", "chains": 5, "iterations": 100},
        {"method": "metropolis", "chains": 1, "iterations": 100, "proposal_scale": 1e-4},
        {"method": "pf", "particles": 50, "iterations": 5},
        {"method": "pf", "particles": 1, "iterations": 5},
    ],
    ids=str,
)
@pytest.mark.parametrize("dense", [False, True], ids=["landmarks", "field"])
def test_every_method(ranks, options, dense):
    def run(comm):
        given = (fit_dense, FIELD) if dense else (fit, SOURCE, TARGET)
        return given[0](*given[1:], seed=3, comm=comm, cells=(2, 2), **options)

    assert_same(run(ranks.comm), run(None))


def test_a_fine_grid(ranks, monkeypatch):
    monkeypatch.setattr(likelihood, "DENSE_LIMIT", 0)
    monkeypatch.setattr(laplace, "DIRECT_LIMIT", 0)
    options = {"cells": (4, 4), "particles": 5}
    assert_same(fit_dense(FIELD, comm=ranks.comm, **options), fit_dense(FIELD, **options), tolerance=0.01)


@pytest.mark.parametrize("count", [23, 2500])
def test_ranks_that_hold_slices(ranks, count):
    source, target = landmarks(count)
    mine = slice(0, 0) if ranks.is_root else np.array_split(np.arange(count), ranks.size - 1)[ranks.rank - 1]
    options = {"cells": (2, 2), "particles": 50}
    assert_same(
        fit(source[mine], target[mine], comm=ranks.comm, local=True, **options),
        fit(source, target, **options),
    )


def test_each_rank_reads_only_its_rows(ranks):
    class Watched:
        shape, rows = FIELD.shape, np.zeros(len(FIELD), int)

        def __getitem__(self, rows):
            self.rows[rows] += 1
            return FIELD[rows]

    fit_dense(Watched(), comm=ranks.comm, method="map", cells=(2, 2))
    assert (ranks.sum(Watched.rows) == 1).all()


def test_an_error_on_one_rank_is_raised_on_all(ranks):
    with pytest.raises(InputError, match="must be finite"):
        fit(SOURCE + ranks.rank, TARGET * (np.nan if ranks.rank == 1 else 1), comm=ranks.comm, local=True)

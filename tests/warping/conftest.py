import numpy as np
import pytest

import mpicpab
from mpicpab.cpab.diffeomorphism import Diffeomorphism
from mpicpab.inference.posterior import Posterior
from mpicpab.parallel.job import Job
from mpicpab.parallel.ranks import Ranks
from mpicpab.warping.files import warp_file
from mpicpab.warping.options import WarpOptions


def known(bounds, matrix=None, offset=0.0, draws=30):
    """A posterior round a random flow and a chosen affine map, with no fit to wait for."""
    rng, (low, high) = np.random.default_rng(0), np.transpose(bounds)
    space = mpicpab.Space((3,) * len(bounds), bounds)
    waves = rng.normal(0, 0.7, (draws + 1, space.ndim, space.ndim))  # long, so that a dot keeps its shape
    phases = (space.vertices - low) / (high - low) @ waves + rng.uniform(0, 7, (draws + 1, 1, space.ndim))
    velocities = 0.04 * (high - low) * np.sin(phases)
    matrix = np.eye(space.ndim) + 0.03 * rng.normal(size=(space.ndim,) * 2) if matrix is None else matrix
    matrix, offset = np.array(matrix, float), offset + np.zeros(space.ndim)
    central = Diffeomorphism(space, space.from_vertex_velocities(velocities[0]), matrix, offset)
    thetas = central.theta + 0.2 * space.from_vertex_velocities(velocities[1:])
    source = low + (high - low) * rng.uniform(0.2, 0.8, (20, space.ndim))
    return Posterior(
        central=central,
        draws=Diffeomorphism(space, thetas, np.array([matrix] * draws), np.array([offset] * draws)),
        sigma=np.ones(draws),
        amplitude=np.ones(draws),
        length=1.0,
        has_error_bars=draws > 1,
        chains=1,
        source=source,
        target=central.transform(source),
        residuals=np.zeros(source.shape),
        surprise=np.ones(len(source)),
        options={"method": "smc", "noise": "gaussian", "seed": 0},
        digest="",
        diagnostics={},
        traces={},
    )


@pytest.fixture
def plane():
    return known(((0, 120), (0, 90)), offset=np.array([3.0, -2.0]))


@pytest.fixture
def warp(tmp_path, monkeypatch):
    """The command's work, in this process and a folder of its own. It returns the summary."""
    monkeypatch.chdir(tmp_path)

    def warp(posterior, path, out, ranks=None, **options):
        mpicpab.save(posterior, "run.h5", overwrite=True)
        job = Job(ranks or Ranks(), quiet=True)
        return warp_file("run.h5", str(path), str(out), WarpOptions(**options), True, job)

    return warp

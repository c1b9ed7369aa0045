"""The pieces of the model, against dense algebra, scipy and ArviZ."""

import numpy as np
import pytest
from scipy import signal, sparse, stats

from mpicpab import Prior, Space
from mpicpab.inference.diagnostics import convergence
from mpicpab.inference.gram import gram_of
from mpicpab.inference.likelihood import Likelihood
from mpicpab.inference.noise import Noise
from mpicpab.inference.pairs import Block, Pairs
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams
from tests.inference.scenes import landmarks


@pytest.fixture(params=[1, 2, 3])
def model(request):
    ndim, rng = request.param, np.random.default_rng(0)
    block = Block(*landmarks(37, ndim), rng.uniform(0.5, 2, 37), np.arange(37))
    space = Space((2,) * ndim, ((0, 100),) * ndim)
    likelihood = Likelihood(Pairs.of_points(block, Ranks()), space, Noise("student", ndim), affine=True)
    affine = likelihood.identity.ravel() + rng.normal(0, 0.1, likelihood.identity.size)
    return likelihood, block, np.r_[Prior(space).sample(1)[0], affine]


def test_the_likelihood_is_scipys(model):
    likelihood, block, parameters = model
    errors = block.target - likelihood.map(parameters).transform(block.source)
    shapes = np.eye(errors.shape[1]) * 9 / block.weight[:, None, None]
    exact = sum(
        stats.multivariate_t(shape=shape, df=8).logpdf(e) for shape, e in zip(shapes, errors, strict=True)
    )
    assert likelihood(parameters[None], 3.0)[0] == pytest.approx(exact)


def test_its_gradients_match_differences(model):
    likelihood, _, parameters = model
    likelihood, steps = likelihood.discounted(3.0), 1e-4 * np.eye(len(parameters))
    exact = (likelihood(parameters + steps, 3.0) - likelihood(parameters - steps, 3.0)) / 2e-4
    np.testing.assert_allclose(likelihood.gradient(parameters, 3.0), exact, atol=2e-3)
    np.testing.assert_allclose(likelihood.quadratic(parameters, 3.0).pull / 9, exact, atol=2e-3)


@pytest.mark.parametrize("density", [0.0, 0.01, 0.1, 0.9])
def test_the_gram_is_the_dense_product(density):
    slope = sparse.random_array((300, 40), density=density, format="csr", rng=0)
    np.testing.assert_allclose(gram_of(slope).toarray(), slope.toarray().T @ slope.toarray(), atol=1e-12)


@pytest.mark.parametrize("kind", ["gaussian", "student"])
def test_drawn_errors_follow_the_stated_tail(kind):
    noise = Noise(kind, 3)
    squares = np.sum(noise.draw(Streams(0), "test", slice(0, 100), 50) ** 2, axis=-1).ravel()
    assert stats.kstest(noise.tail(squares), "uniform").pvalue > 0.001
    assert stats.kstest(noise.tail(1.2 * squares), "uniform").pvalue < 0.001


def test_r_hat_and_the_effective_size_are_arvizs():
    import arviz

    chains = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4, 2000, 2)), axis=1)
    chains[0, :, 1] += 2
    r_hat, size = convergence(chains, Ranks())
    np.testing.assert_allclose(
        r_hat, [arviz.rhat(chains[..., i], method="split") for i in range(2)], rtol=1e-3
    )
    assert size[0] == pytest.approx(arviz.ess(chains[..., 0], method="mean"), rel=0.02)
    assert r_hat[0] < 1.02 < 1.1 < r_hat[1]

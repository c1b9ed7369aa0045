import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial.distance import cdist

from mpicpab import InputError, Prior, Space


@pytest.mark.parametrize(("cells", "smoothness"), [((40,), 1), ((9, 6), 1.5), ((4, 3, 5), 1.5)])
def test_the_field_has_materns_covariance(cells, smoothness):
    space = Space(cells, [(0, 10 * count) for count in cells])
    covariance = space.basis @ np.linalg.inv(Prior(space, 3, 30).precision.toarray()) @ space.basis.T
    z = np.sqrt(2 * smoothness) * cdist(space.vertices, space.vertices).clip(1e-9) / 30
    exact = 9 * 2 ** (1 - smoothness) / special.gamma(smoothness) * z**smoothness * special.kv(smoothness, z)
    np.testing.assert_allclose(covariance, np.kron(exact, np.eye(len(cells))), atol=0.05 * 9)


@pytest.mark.parametrize("kind", [{"boundary": "paper"}, {"boundary": "slide", "volume_preserving": True}])
def test_draws_and_density_follow_the_precision(kind):
    space = Space((3, 4), **kind)
    prior = Prior(space)
    covariance, draws = np.linalg.inv(prior.precision.toarray()), prior.sample(2000)
    np.testing.assert_allclose(
        prior.log_density(draws), stats.multivariate_normal(cov=covariance).logpdf(draws)
    )
    squares = np.einsum("mi,mi->m", draws @ prior.precision, draws)
    assert stats.kstest(squares, stats.chi2(space.dim).cdf).pvalue > 0.001
    assert stats.kstest(1.1 * squares, stats.chi2(space.dim).cdf).pvalue < 0.001


def test_a_fine_grid_has_a_sparse_prior():
    space = Space((64, 64))
    assert Prior(space).root.nnz <= 25 * space.dim


def test_scales_must_be_positive():
    with pytest.raises(InputError, match="above zero"):
        Prior(Space(4), amplitude=0)

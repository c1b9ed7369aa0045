"""Landmarks under a smooth warp that is no CPAB flow."""

import numpy as np


def bend(points):
    """For points within about 0 to 100."""
    return 1.1 * points + 7 + 4 * np.sin(np.roll(points, 1, axis=-1) / 18)


def landmarks(count=40, ndim=2, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    source = rng.uniform(0, 100, (count, ndim))
    return source, bend(source) + rng.normal(0, noise, source.shape)


def pixels(*shape):
    """The coordinates of an image's pixels, x first."""
    return np.stack(np.meshgrid(*map(np.arange, shape), indexing="ij")[::-1], axis=-1).astype(float)


def rms(errors):
    return np.sqrt(np.mean(np.sum(errors**2, axis=-1)))


def spread(posterior, points, **options):
    return np.sqrt(np.trace(posterior.moments(points, **options)[1], axis1=1, axis2=2))

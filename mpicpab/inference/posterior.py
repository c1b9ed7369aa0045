"""The result of a fit: one central map, equally weighted draws, and the record of how they were made."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpicpab.arrays import Array
from mpicpab.cpab.diffeomorphism import Diffeomorphism
from mpicpab.cpab.space import Space
from mpicpab.errors import InputError
from mpicpab.inference.noise import Noise
from mpicpab.parallel.streams import Streams

MAX_PREDICTIONS = 10**9  # numbers that one call of `predict` may return
_CHUNK = 1 << 21  # drawn positions held at once


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Posterior:
    """Maps take source to target. Points are (n, ndim), or (n,) in 1D. A point estimate has one draw."""

    central: Diffeomorphism
    draws: Diffeomorphism  # a batch, chain after chain
    sigma: Array  # (draws,) the noise's scale along an axis, in target units
    amplitude: Array  # (draws,) the prior's, in source units
    length: float
    has_error_bars: bool
    chains: int
    source: Array  # (pairs, ndim); of a dense field, a sample
    target: Array
    names: list[str] | None = None
    uncertainty: Array | None = None
    residuals: Array  # (pairs, ndim): the target, less where a fit without that pair sends its source
    surprise: Array  # (pairs,) the chance of so large a residual
    options: dict[str, Any]
    digest: str  # a fingerprint of the pairs
    diagnostics: dict[str, Any]
    traces: dict[str, Array]
    timings: dict[str, float] = field(default_factory=dict)  # seconds
    validation: dict[str, Array] = field(default_factory=dict)
    truth: Array | None = None  # the theta behind a built-in problem

    def __repr__(self) -> str:
        return f"<Posterior by {self.options['method']}: {len(self.sigma)} draws on {self.space!r}>"

    @property
    def space(self) -> Space:
        return self.central.space

    @property
    def ndim(self) -> int:
        return self.space.ndim

    @property
    def noise(self) -> Noise:
        return Noise(self.options["noise"], self.ndim)

    def transform(self, points: ArrayLike, inverse: bool = False) -> Array:
        """Where the central map sends the points, (n, ndim)."""
        return self.central.transform(points, inverse)

    def jacobian(self, points: ArrayLike, inverse: bool = False) -> Array:
        """The central map's derivative, (n, ndim, ndim)."""
        return self.central.jacobian(points, inverse)

    def warp(self, image: ArrayLike, inverse: bool = False, **options: Any) -> Array:
        """The image, carried from the source's frame to the target's, with `Space.warp`'s options."""
        from mpicpab.cpab.resample import warp_image

        return warp_image(
            lambda points: self.transform(points, not inverse), image, ndim=self.ndim, **options
        )

    def predict(self, points: ArrayLike, noise: bool = False, inverse: bool = False) -> Array:
        """Where each draw sends the points, (draws, n, ndim). With `noise`, where they would be clicked."""
        points = self.space.as_points(points)
        if points.size * len(self.sigma) > MAX_PREDICTIONS:
            raise InputError(
                f"{len(self.sigma):,} draws of {len(points):,} points pass the limit of {MAX_PREDICTIONS:,} "
                "numbers; ask for fewer points at a time, or for their `moments`"
            )
        if not noise:
            return self.draws.transform(points, inverse)
        errors = self.noise.draw(
            Streams(self.options["seed"]), "predicted", slice(0, len(points)), len(self.sigma)
        )
        errors = errors * self.sigma[:, None, None]
        return self.draws.pull(points + errors) if inverse else self.draws.transform(points) + errors

    def moments(self, points: ArrayLike, noise: bool = False, inverse: bool = False) -> tuple[Array, Array]:
        """The mean (n, ndim) and covariance (n, ndim, ndim) of `predict`, for any number of points."""
        if not self.has_error_bars:
            raise InputError("this result is a point estimate, with no error bars; fit with the method smc")
        points = self.space.as_points(points)
        mean, covariance = np.empty(points.shape), np.empty((*points.shape, self.ndim))
        size = math.ceil(_CHUNK / len(self.sigma))
        for part in (slice(start, start + size) for start in range(0, len(points), size)):
            mean[part], covariance[part] = moments_of(self.predict(points[part], inverse=inverse))
        if noise:
            stretch = self.jacobian(points, inverse=True) if inverse else np.eye(self.ndim)
            covariance += self.noise.variance * np.mean(self.sigma**2) * stretch @ stretch.swapaxes(-1, -2)
        return mean, covariance


def moments_of(draws: Array) -> tuple[Array, Array]:
    """The mean and covariance of each point of draws (m, n, ndim)."""
    mean = draws.mean(axis=0)
    centred, covariance = draws - mean, np.empty((*mean.shape, mean.shape[1]))
    for a, b in zip(*np.triu_indices(mean.shape[1]), strict=True):
        covariance[:, a, b] = covariance[:, b, a] = np.einsum("mn,mn->n", centred[..., a], centred[..., b])
    return mean, covariance / (len(draws) - 1)


def levels(draws: Array, points: Array) -> Array:
    """The probability of the smallest central ellipsoid of draws (m, n, ndim) that holds each point."""
    mean, covariance = moments_of(draws)
    offsets = np.concatenate([points[None], draws]) - mean
    squares = np.einsum("mna,nab,mnb->mn", offsets, np.linalg.pinv(covariance, hermitian=True), offsets)
    return np.mean(squares[1:] < squares[0], axis=0)

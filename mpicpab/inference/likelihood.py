"""The likelihood of the pairs: target = matrix @ (flow(source) - centre) + shift + noise.

A vector of parameters is theta, then the rows of [matrix | shift] if the model has an affine map.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from mpicpab.arrays import Array
from mpicpab.cpab.diffeomorphism import Diffeomorphism
from mpicpab.cpab.pixels import apply_affine
from mpicpab.cpab.space import Space
from mpicpab.inference.gram import compose, gram_of
from mpicpab.inference.noise import Noise
from mpicpab.inference.pairs import Block, Pairs
from mpicpab.inference.redundancy import Bins
from mpicpab.inference.scoring import HOPELESS, add_penalties

DENSE_LIMIT = 1500  # parameters up to which matrices of their size squared are stored whole
_TERMS = 32  # blocks whose grams are held at once
_SMALL = 250_000  # entries up to which a dense derivative is faster than a sparse one


@dataclass(frozen=True)
class Quadratic:
    """The weighted sum of squares after a step: squares - 2 pull @ step + step @ gram @ step."""

    gram: Any  # a dense sum over all pairs, or this rank's sparse share of it
    pull: Array
    squares: float
    curvature: float  # the log-likelihood's true curvature, as a share of the gram's
    redundancy: float  # of the pairs, going by their errors here

    def discounted(self, redundancy: float) -> "Quadratic":
        if redundancy == 1:
            return self
        return replace(
            self, **{name: getattr(self, name) / redundancy for name in ("gram", "pull", "squares")}
        )


class Likelihood:
    def __init__(self, pairs: Pairs, space: Space, noise: Noise, affine: bool) -> None:
        self.pairs, self.space, self.noise, self.affine = pairs, space, noise, affine
        self.dim = space.dim + affine * space.ndim * (space.ndim + 1)
        self.dense = self.dim <= DENSE_LIMIT
        self.centre = space.bounds.mean(axis=1)
        self.identity = np.column_stack([np.eye(space.ndim), self.centre])
        self.constant = pairs.count * noise.log_constant + 0.5 * pairs.ndim * pairs.log_weight
        self.observations, self.redundancy = float(pairs.count * pairs.ndim), 1.0
        self._bins = None if pairs.whole else Bins(space, [block.source for block in pairs.blocks])
        rest = (space.dim, tuple(self.centre.tolist()), self.identity.ravel(), noise.freedom)
        self.compiled = [(space.plan(b.source), b.target.T.copy(), b.weight, *rest) for b in pairs.blocks]

    def discounted(self, redundancy: float) -> "Likelihood":
        """This likelihood to the power 1 / redundancy, so that so many pairs count as one."""
        other = copy(self)
        other.constant, other.observations = self.constant / redundancy, self.observations / redundancy
        other.redundancy = self.redundancy * redundancy
        return other

    def __call__(self, parameters: Array, sigma: float | Array) -> Array:
        """The log-likelihood of rows (m, dim) that every rank of the team holds."""
        sigma = np.full(len(parameters), sigma)
        return self.normalised(self.pairs.team.sum(self._penalties(parameters, sigma)), sigma)

    def of_particles(self, parameters: Array, sigma: float | Array) -> Array:
        """The log-likelihood of this rank's particles."""
        sigma = np.full(len(parameters), sigma)
        return self.normalised(self.particle_penalties(parameters, sigma), sigma)

    def particle_penalties(self, parameters: Array, sigma: Array) -> Array:
        """The particles go round the team, each rank scores them on its pairs, and the sums come back."""
        team = self.pairs.team
        if team.size == 1:
            return self._penalties(parameters, sigma)
        counts = team.counts_of(parameters)
        table = team.allgather(np.column_stack([parameters, sigma]), counts)
        return team.reduce_scatter(self._penalties(table[:, :-1], table[:, -1].copy()), counts)

    def split(self, parameters: Array) -> tuple[Array, Array, Array]:
        """Theta, the matrix and the offset of x -> matrix @ flow(x) + offset, for any batch."""
        theta, shape = parameters[..., : self.space.dim], (*parameters.shape[:-1], *self.identity.shape)
        rows = (
            parameters[..., self.space.dim :].reshape(shape)
            if self.affine
            else self.identity + np.zeros(shape)
        )
        return theta, rows[..., :-1], rows[..., -1] - rows[..., :-1] @ self.centre

    def map(self, parameters: Array) -> Diffeomorphism:
        return Diffeomorphism(self.space, *self.split(parameters))

    def linearise(self, parameters: Array, block: Block) -> tuple[Array, Any]:
        """The errors (n, ndim), and the derivative of the fitted points, (n ndim, dim).

        Both are scaled by each pair's own precision. The derivative is dense only for a few pairs.
        """
        return self._linearise(parameters, block, None)[:2]

    def weighted(self, parameters: Array, sigma: float) -> Iterator[tuple[Block, Array, Any, Array]]:
        """Each block's errors and derivative, scaled by the root of each pair's trust, and that trust."""
        for block in self.pairs.blocks:
            yield block, *self._linearise(parameters, block, sigma)

    def quadratic(self, parameters: Array, sigma: float) -> Quadratic:
        """The Gauss-Newton model of the misfit, built one block at a time."""
        grams, every_error, sums = [], [], np.zeros(self.dim + 3)
        for _, errors, slope, trust in self.weighted(parameters, sigma):
            every_error.append(errors)
            grams.append(gram_of(slope) if sparse.issparse(slope) else slope.T @ slope)
            squares = np.einsum("na,na->n", errors, errors)
            sums += np.append(slope.T @ errors.ravel(), [squares.sum(), trust @ squares, trust.sum()])
            if len(grams) > _TERMS:
                grams = [_total(grams, self.dim)]
        sums = self.pairs.team.sum(sums)
        gram = _total(grams, self.dim)
        if self.dense:
            gram = self.pairs.team.sum(gram.toarray() if sparse.issparse(gram) else np.asarray(gram))
        curvature = self.noise.mean_curvature(sums[-2] / (sums[-1] * sigma**2))
        redundancy = self._bins.redundancy(every_error, sums[-3], self.pairs.team) if self._bins else 1.0
        return Quadratic(gram, sums[:-3], float(sums[-3]), curvature, redundancy).discounted(self.redundancy)

    def gradient(self, parameters: Array, sigma: float) -> Array:
        """The gradient of the log-likelihood, at the cost of a few flows."""
        theta, matrix, offset = self.split(parameters)
        total = np.zeros(self.dim)
        for block in self.pairs.blocks:
            flowed = self.space.transform(theta, block.source)
            errors = block.target - flowed @ matrix.T - offset
            precision = block.weight / sigma**2
            pull = errors * (precision * self.noise.trust(precision * np.sum(errors**2, axis=1)))[:, None]
            total[: len(theta)] += self.space.pullback(theta, block.source, pull @ matrix)
            if self.affine:
                total[len(theta) :] += np.column_stack(
                    [pull.T @ (flowed - self.centre), pull.sum(axis=0)]
                ).ravel()
        return self.pairs.team.sum(total) / self.redundancy

    def _linearise(self, parameters: Array, block: Block, sigma: float | None) -> tuple[Array, Any, Array]:
        theta, matrix, offset = self.split(parameters)
        flowed, slope = self.space.linearise(theta, block.source)
        errors = block.target - apply_affine(matrix, offset, flowed)
        trust = (block.weight > 0) * 1.0
        if sigma:
            trust *= self.noise.trust(block.weight * np.einsum("na,na->n", errors, errors) / sigma**2)
        root = np.sqrt(block.weight * trust)
        design = np.column_stack([flowed - self.centre, np.ones(len(root))])[
            :, : self.affine * (errors.shape[1] + 1)
        ]
        slope = compose(slope, matrix, design, root)
        small = self.dense and errors.size * self.dim < _SMALL
        return errors * root[:, None], slope.toarray() if small else slope, trust

    def _penalties(self, parameters: Array, sigma: Array) -> Array:
        total = np.zeros(len(parameters))
        for block in self.compiled:
            add_penalties(block, np.ascontiguousarray(parameters), sigma, total)
        return np.where(total < HOPELESS, total / self.redundancy, total)

    def normalised(self, penalties: Array, sigma: Array) -> Array:
        return self.constant - self.observations * np.log(sigma) - penalties


def _total(terms: list[Any], size: int) -> Any:
    """Summed by halves, since a sparse sum copies both its terms."""
    if len(terms) < 2:
        return terms[0] if terms else sparse.csr_array((size, size))
    return _total(terms[: len(terms) // 2], size) + _total(terms[len(terms) // 2 :], size)

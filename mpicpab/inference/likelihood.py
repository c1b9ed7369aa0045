"""The likelihood of the pairs: target = matrix @ (flow(source) - centre) + shift + noise.

A vector of parameters is theta, then the rows of [matrix | shift] if the model has an affine map.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mpicpab.arrays import Array
from mpicpab.cpab.diffeomorphism import Diffeomorphism
from mpicpab.cpab.space import Space
from mpicpab.inference.noise import Noise
from mpicpab.inference.pairs import Block, Pairs
from mpicpab.inference.scoring import add_penalties

DENSE_LIMIT = 1500  # parameters up to which matrices of their size squared are stored whole
_SMALL = 250_000  # entries up to which a dense derivative is faster than a sparse one


@dataclass(frozen=True)
class Quadratic:
    """The weighted sum of squares after a step: squares - 2 pull @ step + step @ gram @ step."""

    gram: Any  # a dense sum over all pairs, or this rank's sparse share of it
    pull: Array
    squares: float
    curvature: float  # the log-likelihood's true curvature, as a share of the gram's


class Likelihood:
    def __init__(self, pairs: Pairs, space: Space, noise: Noise, affine: bool) -> None:
        self.pairs, self.space, self.noise, self.affine = pairs, space, noise, affine
        self.dim = space.dim + affine * space.ndim * (space.ndim + 1)
        self.dense = self.dim <= DENSE_LIMIT
        self.centre = space.bounds.mean(axis=1)
        self.identity = np.column_stack([np.eye(space.ndim), self.centre])
        self.constant = pairs.count * noise.log_constant + 0.5 * pairs.ndim * pairs.log_weight
        self.observations = pairs.count * pairs.ndim
        rest = (space.dim, tuple(self.centre.tolist()), self.identity.ravel(), noise.freedom)
        self.compiled = [(space.plan(b.source), b.target.T.copy(), b.weight, *rest) for b in pairs.blocks]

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
        theta, matrix, offset = self.split(parameters)
        flowed, slope = self.space.linearise(theta, block.source)
        root = np.sqrt(block.weight)
        errors = (block.target - flowed @ matrix.T - offset) * root[:, None]
        n, ndim = errors.shape
        small = self.dense and n * ndim * self.dim < _SMALL
        if self.affine:
            design = np.column_stack([flowed - self.centre, np.ones(n)])
            by_affine = np.einsum("ab,nc->nabc", np.eye(ndim), design).reshape(n * ndim, -1)
            if small:
                slope = np.hstack(
                    [(matrix @ slope.toarray().reshape(n, ndim, -1)).reshape(n * ndim, -1), by_affine]
                )
            else:
                turn = sparse.bsr_array(
                    (np.broadcast_to(matrix, (n, ndim, ndim)), np.arange(n), np.arange(n + 1))
                )
                slope = sparse.hstack([turn.tocsr() @ slope, sparse.csr_array(by_affine)], format="csr")
        elif small:
            slope = slope.toarray()
        return errors, _scale_rows(slope, np.repeat(root, ndim))

    def weighted(self, parameters: Array, sigma: float) -> Iterator[tuple[Block, Array, Any, Array]]:
        """Each block's errors and derivative, scaled by the root of each pair's trust, and that trust."""
        for block in self.pairs.blocks:
            errors, slope = self.linearise(parameters, block)
            trust = self.noise.trust(np.einsum("na,na->n", errors, errors) / sigma**2)
            if self.noise.freedom:
                root = np.sqrt(trust)
                errors, slope = errors * root[:, None], _scale_rows(slope, np.repeat(root, self.pairs.ndim))
            yield block, errors, slope, trust * (block.weight > 0)

    def quadratic(self, parameters: Array, sigma: float) -> Quadratic:
        """The Gauss-Newton model of the misfit, built one block at a time."""
        grams, sums = [], np.zeros(self.dim + 3)
        for _, errors, slope, trust in self.weighted(parameters, sigma):
            grams.append(slope.T @ slope)
            if self.dense:
                grams = [sum(grams, np.zeros((self.dim, self.dim)))]
            squares = np.einsum("na,na->n", errors, errors)
            sums += np.append(slope.T @ errors.ravel(), [squares.sum(), trust @ squares, trust.sum()])
        sums = self.pairs.team.sum(sums)
        gram = _total(grams, self.dim)
        if self.dense:
            gram = self.pairs.team.sum(gram.toarray() if sparse.issparse(gram) else gram)
        curvature = self.noise.mean_curvature(sums[-2] / (sums[-1] * sigma**2))
        return Quadratic(gram, sums[:-3], float(sums[-3]), curvature)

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
        return self.pairs.team.sum(total)

    def _penalties(self, parameters: Array, sigma: Array) -> Array:
        total = np.zeros(len(parameters))
        for block in self.compiled:
            add_penalties(block, np.ascontiguousarray(parameters), sigma, total)
        return total

    def normalised(self, penalties: Array, sigma: Array) -> Array:
        return self.constant - self.observations * np.log(sigma) - penalties


def _scale_rows(matrix: Any, factors: Array) -> Any:
    if sparse.issparse(matrix):
        matrix.data *= np.repeat(factors, np.diff(matrix.indptr))
    else:
        matrix *= factors[:, None]
    return matrix


def _total(terms: list[Any], size: int) -> Any:
    """Summed by halves, since a sparse sum copies both its terms."""
    if len(terms) < 2:
        return terms[0] if terms else sparse.csr_array((size, size))
    return _total(terms[: len(terms) // 2], size) + _total(terms[len(terms) // 2 :], size)

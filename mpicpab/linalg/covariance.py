"""Covariances of distributed vectors, known by their products and their draws."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.linalg.layout import Layout, TooLarge
from mpicpab.linalg.operators import Operator
from mpicpab.parallel.streams import Streams

NOT_A_COVARIANCE = "the prior's covariance must be symmetric and positive semidefinite"


class Covariance:
    """A kind supplies `times`. Unless it knows better, its variances and draws come from dense algebra."""

    #: Of the variances, when they are estimates from a few draws.
    degrees_of_freedom: float = math.inf

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.rank_bound = layout.size

    def times(self, block: Array) -> Array:
        raise NotImplementedError

    def diagonal(self) -> Array:
        return self.times(self.layout.identity("exact variances")).diagonal(self.layout.rows.start).copy()

    def draw(self, streams: Streams, count: int) -> Array:
        """This rank's rows of `count` draws with mean zero."""
        return self._root @ streams.normal("draws", 0, slice(0, self.layout.size), count)

    def variances(self, streams: Streams, count: int) -> tuple[Array, float]:
        """Exact where that is within reach, and else from `count` draws. Also their degrees of freedom."""
        try:
            return self.diagonal(), self.degrees_of_freedom
        except TooLarge:
            return np.mean(self.draw(streams, count) ** 2, axis=1), count

    def spectrum(self, purpose: str) -> tuple[Array, Array]:
        return spectrum(self.layout, self.times, purpose)

    @cached_property
    def _root(self) -> Array:
        values, vectors = self.spectrum("draws from a covariance with no known square root")
        if values[-1] < -1e-8 * values[0]:
            raise InputError(NOT_A_COVARIANCE)
        # The symmetric root does not depend on the eigenvectors' signs, which rounding decides.
        return (vectors[self.layout.rows] * np.sqrt(values.clip(0))) @ vectors.T


def spectrum(layout: Layout, times: Callable[[Array], Array], purpose: str) -> tuple[Array, Array]:
    """The eigenvalues of a symmetric operator, falling, and its whole eigenvectors, alike on all ranks."""
    matrix = layout.ranks.gather(times(layout.identity(purpose)))
    values, vectors = layout.ranks.on_root(lambda: tuple(np.linalg.eigh(matrix)))
    return values[::-1], vectors[:, ::-1]


class Independent(Covariance):
    def __init__(self, layout: Layout, variances: Array) -> None:
        super().__init__(layout)
        self._variances = variances[:, None]
        self._is_identity = bool((variances == 1).all())

    def times(self, block: Array) -> Array:
        return block if self._is_identity else self._variances * block

    def diagonal(self) -> Array:
        return self._variances[:, 0]

    def draw(self, streams: Streams, count: int) -> Array:
        return np.sqrt(self._variances) * streams.normal("draws", 0, self.layout.rows, count)


class Explicit(Covariance):
    """The covariance is `matrix`."""

    def __init__(self, matrix: Operator) -> None:
        super().__init__(matrix.layout)
        self._matrix = matrix

    def times(self, block: Array) -> Array:
        return self._matrix.times(block)

    def diagonal(self) -> Array:
        return super().diagonal() if self._matrix.diagonal is None else self._matrix.diagonal


class Mapped(Covariance):
    """That of `mapping` applied to a vector whose covariance is `source`."""

    def __init__(self, mapping: Operator, source: Covariance) -> None:
        super().__init__(mapping.layout)
        self._mapping, self._source = mapping, source

    def times(self, block: Array) -> Array:
        return self._mapping.times(self._source.times(self._mapping.adjoint_times(block)))

    def draw(self, streams: Streams, count: int) -> Array:
        return self._mapping.times(self._source.draw(streams, count))


class LowRank(Covariance):
    """`factor @ factor.T`, for this rank's rows of a factor with a few columns."""

    def __init__(self, layout: Layout, factor: Array, degrees_of_freedom: float = math.inf) -> None:
        super().__init__(layout)
        self.factor, self.degrees_of_freedom = factor, degrees_of_freedom
        self.rank_bound = min(layout.size, factor.shape[1])

    def times(self, block: Array) -> Array:
        return self.factor @ self.layout.ranks.sum(self.factor.T @ block)

    def diagonal(self) -> Array:
        return np.einsum("ij,ij->i", self.factor, self.factor)

    def draw(self, streams: Streams, count: int) -> Array:
        return self.factor @ streams.normal("draws", 0, slice(0, self.factor.shape[1]), count)


class Ensemble(LowRank):
    """That of a sample. Its own members are its first draws, since they need not be Gaussian."""

    def __init__(self, layout: Layout, members: Array) -> None:
        self._spread = math.sqrt(members.shape[1] - 1)
        centred = members - members.mean(axis=1, keepdims=True)
        super().__init__(layout, centred / self._spread, members.shape[1] - 1)
        self.rank_bound = min(layout.size, members.shape[1] - 1)

    def draw(self, streams: Streams, count: int) -> Array:
        members = self.factor[:, :count] * self._spread
        return np.hstack([members, super().draw(streams, count - members.shape[1])])

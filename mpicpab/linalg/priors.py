"""Gaussian priors on the solution: the named ones, and the caller's own."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mpicpab.arrays import Array, real_array
from mpicpab.errors import InputError
from mpicpab.linalg.covariance import NOT_A_COVARIANCE, Covariance, Explicit, Independent, Mapped
from mpicpab.linalg.iteration import NotDefinite
from mpicpab.linalg.layout import Layout
from mpicpab.linalg.operators import Operator, Sparse, as_operator
from mpicpab.linalg.options import name_of
from mpicpab.linalg.scaling import general_weights
from mpicpab.linalg.system import System


class Gaussian(NamedTuple):
    """A prior of the caller's own.

    `covariance` is a number, a vector of variances, a matrix or a LinearOperator. A square `root` in its
    place stands for `root @ root.T`, and gives draws at any size.
    """

    mean: Any = None
    covariance: Any = None
    root: Any = None


def as_gaussian(prior: Any) -> Gaussian:
    """A (mean, covariance) pair, or a covariance alone, as a `Gaussian`."""
    return Gaussian(*prior) if isinstance(prior, tuple) and len(prior) < 4 else Gaussian(covariance=prior)


class Inverse(Covariance):
    """The inverse of a positive definite matrix. Only error bars need it, so it is formed on demand."""

    def __init__(self, operator: Operator) -> None:
        require_definite(operator)
        super().__init__(operator.layout)
        self._operator = operator

    def times(self, block: Array) -> Array:
        return self._half @ self.layout.ranks.sum(self._half.T @ block)

    def diagonal(self) -> Array:
        return np.einsum("ij,ij->i", self._half, self._half)

    @cached_property
    def _half(self) -> Array:
        from scipy.linalg import lapack

        matrix = self._operator.dense("the covariance of the inverse prior")
        upper, failed = lapack.dpotrf(matrix)
        if self.layout.anywhere(failed):
            raise NotDefinite
        return lapack.dtrtri(upper)[0][self.layout.rows]

    @cached_property
    def _root(self) -> Array:
        return self._half


def require_definite(operator: Operator) -> None:
    if not operator.may_be_definite:
        raise NotDefinite


def prior_covariance(system: System) -> Covariance:
    layout, options = system.layout, system.options
    prior, preconditioner = name_of(options.prior), name_of(options.preconditioner)
    if prior == "given":
        return _given(as_gaussian(options.prior), layout)
    if prior == "inverse":
        return Inverse(system.operator)
    if prior == "identity" or preconditioner == "none":
        return _identity(layout)
    if preconditioner == "jacobi":
        return Independent(layout, general_weights(system.operator) ** 2)
    return Mapped(as_operator(options.preconditioner, layout, "the preconditioner"), _identity(layout))


def _identity(layout: Layout) -> Covariance:
    return Independent(layout, np.ones(layout.count))


def _given(prior: Gaussian, layout: Layout) -> Covariance:
    name, covariance = "the prior's covariance", prior.covariance
    if prior.root is not None:
        if covariance is not None:
            raise InputError("give the prior a covariance or a root, not both")
        return Mapped(as_operator(prior.root, layout, "the prior's root"), _identity(layout))
    if covariance is None:
        return _identity(layout)
    if not (sparse.issparse(covariance) or hasattr(covariance, "matvec")):
        covariance = real_array(covariance, name)
    if not covariance.shape:
        covariance = np.full(layout.count if layout.local else layout.size, covariance)
    if len(covariance.shape) == 1:
        return _independent(layout, layout.take(covariance, name)[:, 0])
    matrix = as_operator(covariance, layout, name)
    if isinstance(matrix, Sparse) and not layout.anywhere(
        matrix.matrix.nnz > np.count_nonzero(matrix.diagonal)
    ):
        return _independent(layout, matrix.diagonal)
    if not matrix.is_symmetric or (matrix.diagonal is not None and layout.anywhere(matrix.diagonal < 0)):
        raise InputError(NOT_A_COVARIANCE)
    return Explicit(matrix)


def _independent(layout: Layout, variances: Array) -> Covariance:
    if layout.anywhere(variances < 0):
        raise InputError(NOT_A_COVARIANCE)
    return Independent(layout, variances)

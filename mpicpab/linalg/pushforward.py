"""Pushforward methods: the posterior is what an iteration makes of the prior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.linalg.cg import CG
from mpicpab.linalg.covariance import Ensemble, Mapped
from mpicpab.linalg.iteration import Iteration, Stalled
from mpicpab.linalg.operators import Operator, as_operator
from mpicpab.linalg.options import name_of
from mpicpab.linalg.priors import prior_covariance, require_definite
from mpicpab.linalg.scaling import cg_weights
from mpicpab.linalg.system import Answer, System

_CEILING = 1e20  # the growth of the residual at which an iteration is given up

Update = Callable[[Array, Array], Array]  # takes the iterate and its residual to the next iterate


class Stationary(NamedTuple):
    """The caller's own iteration, x <- G x + f."""

    G: Any
    f: Any


class FixedPoint(Iteration):
    def __init__(self, system: System, update: Update) -> None:
        self._update = update
        self.x = np.empty(system.start.shape)
        super().__init__(system.operator, system.rhs, system.start)
        self._ceiling = _CEILING * self.norms[0]

    def _resume(self, residual: Array) -> None:
        self.r, self.norms = residual, self.layout.norms(residual)

    def step(self) -> None:
        if not self.norms[0] <= self._ceiling:
            raise Stalled("the iteration diverges")
        self.x = self._update(self.x, self.r)
        self._resume(self.residual())


class Power(Operator):
    """G to a power. A block as wide as the matrix goes by repeated squaring, and others step by step."""

    def __init__(self, base: Operator, exponent: int) -> None:
        self.layout, self._base, self._exponent = base.layout, base, exponent
        self._dense: Array | None = None

    def times(self, block: Array) -> Array:
        return self._apply(block, False)

    def adjoint_times(self, block: Array) -> Array:
        return self._apply(block, True)

    def _apply(self, block: Array, transposed: bool) -> Array:
        layout = self.layout
        if self._dense is None and block.shape[1] >= layout.size and layout.is_small:
            base = self._base.dense("the power of an iteration's matrix")
            self._dense = layout.ranks.on_root(lambda: np.linalg.matrix_power(base, self._exponent))
        if self._dense is not None:
            return (self._dense.T if transposed else self._dense)[layout.rows] @ layout.whole(block)
        for _ in range(self._exponent):
            block = self._base.adjoint_times(block) if transposed else self._base.times(block)
        return block


def stationary(system: System) -> Answer:
    """After m steps the mean is the iterate from the prior's mean, and the covariance is G^m C (G^m)^T."""
    method = name_of(system.options.method)
    matrix, update = _given(system) if method == "given" else _relaxed(system)
    prior = prior_covariance(system)
    run = FixedPoint(system, update)
    system.run(run)
    answer = Answer.of("stationary" if method == "given" else method, run)
    answer.covariance = Mapped(Power(matrix, run.steps), prior)
    return answer


def _given(system: System) -> tuple[Operator, Update]:
    method = system.options.method
    if not (isinstance(method, tuple) and len(method) == 2):
        raise InputError(f"method must be a name or Stationary(G, f), not a {type(method).__name__}")
    matrix, shift = as_operator(method[0], system.layout, "G"), system.layout.take(method[1], "f")
    return matrix, lambda x, _: matrix.times(x) + shift


def _relaxed(system: System) -> tuple[Operator, Update]:
    """x <- x + W (b - A x), for a diagonal W."""
    operator, relaxation = system.operator, system.options.relaxation
    if system.options.method == "richardson":
        weights = np.array(relaxation or 1 / _norm(system))
    elif operator.diagonal is None or system.layout.anywhere(operator.diagonal == 0):
        raise InputError("jacobi needs a matrix whose diagonal is known and has no zero")
    else:
        weights = (relaxation or 1) / operator.diagonal[:, None]
    matrix = Operator(
        system.layout,
        lambda block: block - weights * operator.times(block),
        lambda block: block - operator.adjoint_times(weights * block),
    )
    return matrix, lambda x, residual: x + weights * residual


def _norm(system: System) -> float:
    """The largest eigenvalue's size, by power iteration. Richardson converges with any over half of it."""
    vector = system.layout.noise("norm")
    for _ in range(30):
        vector = system.operator.times(vector / (system.layout.norms(vector)[0] or 1))
    return float(system.layout.norms(vector)[0]) or 1.0


def pushforward_cg(system: System) -> Answer:
    """CG from each of several draws of the prior, all advanced as one block."""
    operator, options = system.operator, system.options
    require_definite(operator)
    starts = system.start + prior_covariance(system).draw(system.streams, options.draws) * bool(
        system.rhs_norm
    )
    cg = CG(operator, system.rhs, starts, cg_weights(operator, options.preconditioner))
    system.run(cg)
    mean = cg.x.mean(axis=1, keepdims=True)
    residual_norm = system.layout.norms(system.rhs - operator.times(mean))[0]
    return Answer(options.method, mean, cg.steps, residual_norm, cg.trouble, Ensemble(system.layout, cg.x))

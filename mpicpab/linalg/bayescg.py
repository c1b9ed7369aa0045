"""BayesCG (Cockayne, Oates, Ipsen and Girolami): condition a Gaussian prior on s . A x = s . b, step by step.

With the prior covariance C, the directions s are orthonormal under Q = A C A^T. Each moves the mean along
u = C A^T s, and takes u u^T off the covariance.
"""

import math

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.jit import kernel
from mpicpab.linalg.cg import CG
from mpicpab.linalg.covariance import NOT_A_COVARIANCE, Covariance, LowRank, spectrum
from mpicpab.linalg.iteration import Iteration, NotDefinite, Stalled
from mpicpab.linalg.layout import TooLarge
from mpicpab.linalg.priors import Inverse, prior_covariance, require_definite
from mpicpab.linalg.scaling import cg_weights
from mpicpab.linalg.system import Answer, System
from mpicpab.parallel.streams import Streams

_DRIFT = 1e-10  # the loss of orthogonality at which a direction is orthogonalised against all the others
_FLAT = 1e-31  # a Rayleigh quotient of Q this far below the largest is rounding error
_ROOM = 128  # the steps that the factor has room for at first, and may always take
_STORED = 2**25  # numbers in the factor, unless `maxiter` asks for more


class BayesCG(Iteration):
    """The first `steps` rows of `directions` and `factor` hold this rank's part of each s and each u."""

    def __init__(self, system: System, prior: Covariance, room: int) -> None:
        count = system.layout.count
        self.prior, self._reorthogonalise = prior, system.options.reorthogonalise
        self.directions, self.factor = np.empty((2, room, count))
        self.x = np.empty((count, 1))
        # One product with a random sum of the directions tells how far a new one is from orthogonal to all.
        self._sketch = np.zeros(count)
        self._random = np.random.default_rng(0)
        self._largest = 0.0
        super().__init__(system.operator, system.rhs, system.start)

    def lift(self, s: Array) -> Array:
        """C A^T s."""
        return s if isinstance(self.prior, Inverse) else self.prior.times(self.operator.adjoint_times(s))

    def _resume(self, residual: Array) -> None:
        self.r = np.array(residual)
        if self.steps and self._reorthogonalise:
            self._settle(self._coordinates(self.r))
        self._s = self.r.copy()
        self.norms = self.layout.norms(self.r)

    def converge(self, targets: Array | float, limit: int) -> bool:
        """With a direction for every unknown no step is left, but each restart refines the answer."""
        for _ in range(3):
            if (converged := super().converge(targets, limit)) or self.steps < self.layout.size:
                return converged
            self.restart(self.residual())
        return super().converge(targets, limit)

    def step(self) -> None:
        u, q, (sq, sr, qr, qq, rr, ss, drift) = self._measure()
        for _ in range(3 * self._reorthogonalise):
            if not abs(drift) > _DRIFT * math.sqrt(abs(sq)):
                break
            before, overlaps = sq, self._coordinates(q, self.r)
            self._s[:, 0] -= overlaps[0] @ self.directions[: self.steps]
            self._settle(overlaps[1:])
            u, q, (sq, sr, qr, qq, rr, ss, drift) = self._measure()
            if sq > 0.25 * before:  # nothing cancelled, so another pass would gain nothing
                break
        self._check_curvature(sq, ss)
        if self.steps == len(self.factor):
            self.directions, self.factor = (
                np.concatenate([a, np.empty_like(a)]) for a in (self.directions, self.factor)
            )
        # The next residual's products follow from this one's, so a step needs one reduction.
        alpha = sr / sq
        beta = (qr - alpha * qq) / sq
        vectors = (a.reshape(-1) for a in (self.x, self.r, self._s, u, q, self._sketch))
        stored = self.directions[self.steps], self.factor[self.steps]
        _move(*vectors, *stored, alpha, beta, 1 / math.sqrt(sq), self._random.normal())
        self.norms = np.array([math.sqrt(max(rr - alpha * (2 * qr - alpha * qq), 0.0))])

    def _measure(self) -> tuple[Array, Array, list[float]]:
        u = self.lift(self._s)
        q = self.operator.times(u)
        sums = _products(self._s.reshape(-1), q.reshape(-1), self.r.reshape(-1), self._sketch)
        return u, q, self.layout.ranks.sum(sums).tolist()

    def _coordinates(self, *vectors: Array) -> Array:
        """Each vector's products with the directions so far, (vectors, steps)."""
        return self.layout.ranks.sum([self.directions[: self.steps] @ v[:, 0] for v in vectors])

    def _settle(self, unmet: Array) -> None:
        """Meet again the observations that rounding has disturbed, which no later direction would."""
        change = (unmet[0] @ self.factor[: self.steps])[:, None]
        self.x += change
        self.r -= self.operator.times(change)

    def _check_curvature(self, sq: float, ss: float) -> None:
        if sq < -1e-12 * self._largest * ss:
            raise NotDefinite if isinstance(self.prior, Inverse) else InputError(NOT_A_COVARIANCE)
        if not sq > _FLAT * self._largest * ss:
            raise Stalled("no direction is left: the matrix or the prior is singular, or close to it")
        self._largest = max(self._largest, sq / ss)


class Optimal(BayesCG):
    """The directions are the leading eigenvectors of Q, which leave the least variance in A x."""

    def __init__(self, system: System, prior: Covariance, room: int) -> None:
        super().__init__(system, prior, room)
        vectors = spectrum(self.layout, lambda s: self.operator.times(self.lift(s)), "optimal directions")[1]
        self._eigenvectors = vectors[self.layout.rows]

    def step(self) -> None:
        self._s = self._eigenvectors[:, [self.steps]]
        super().step()


@kernel
def _products(s: Array, q: Array, r: Array, sketch: Array) -> Array:
    sq = sr = qr = qq = rr = ss = drift = 0.0
    for i in range(len(s)):
        sq += s[i] * q[i]
        sr += s[i] * r[i]
        qr += q[i] * r[i]
        qq += q[i] * q[i]
        rr += r[i] * r[i]
        ss += s[i] * s[i]
        drift += sketch[i] * q[i]
    return np.array([sq, sr, qr, qq, rr, ss, drift])


@kernel
def _move(
    x: Array,
    r: Array,
    s: Array,
    u: Array,
    q: Array,
    sketch: Array,
    direction: Array,
    column: Array,
    alpha: float,
    beta: float,
    scale: float,
    weight: float,
) -> None:
    """Take the step, store s and u normalised, and leave the next s. One long loop would not vectorise."""
    for i in range(len(x)):
        column[i] = scale * u[i]
        x[i] += alpha * u[i]
    for i in range(len(x)):
        r[i] -= alpha * q[i]
        direction[i] = scale * s[i]
        sketch[i] += weight * scale * s[i]
        s[i] = r[i] - beta * s[i]


class Conditioned(Covariance):
    """The prior's covariance less `factor.T @ factor`. It and `directions` are (steps, this rank's rows)."""

    def __init__(self, run: BayesCG) -> None:
        super().__init__(run.layout)
        self._prior, self._operator = run.prior, run.operator
        self.directions, self.factor = run.directions[: run.steps], run.factor[: run.steps]
        self.rank_bound = max(self.layout.size - run.steps, 0)

    def times(self, block: Array) -> Array:
        return self._prior.times(block) - self.factor.T @ self.layout.ranks.sum(self.factor @ block)

    def diagonal(self) -> Array:
        prior = self._prior.diagonal()
        # The difference cannot be known to better than the rounding of its terms.
        return np.maximum(prior - np.einsum("ij,ij->j", self.factor, self.factor), 1e-16 * prior)

    def draw(self, streams: Streams, count: int) -> Array:
        """Prior draws, each corrected by the observations that it misses."""
        draws = self._prior.draw(streams, count)
        return draws - self.factor.T @ self.layout.ranks.sum(self.directions @ self._operator.times(draws))


def bayescg(system: System) -> Answer:
    options, size = system.options, system.layout.size
    prior = prior_covariance(system)
    if isinstance(prior, Inverse) and options.method == "bayescg":
        try:
            system.layout.require_small("the covariance of the inverse prior")
        except TooLarge as reason:  # with no covariance to keep, all that is left is CG
            cg = CG(system.operator, system.rhs, system.start, np.ones(system.layout.count))
            system.run(cg)
            answer = Answer.of("bayescg", cg)
            answer.lack = str(reason)
            return answer
    usual = min(size, max(_STORED // size, _ROOM))
    limit = system.limit(usual)
    if options.reorthogonalise or options.method == "optimal":
        limit = min(limit, size)
    run = (Optimal if options.method == "optimal" else BayesCG)(system, prior, min(limit, _ROOM))
    system.run(run, limit)
    answer = Answer.of(options.method, run)
    answer.covariance = Conditioned(run)
    return answer


def krylov(system: System) -> Answer:
    """BayesCG under the Krylov prior (Reid, Ipsen, Cockayne and Oates): CG's next steps are the factor."""
    require_definite(system.operator)
    cg = CG(
        system.operator, system.rhs, system.start, cg_weights(system.operator, system.options.preconditioner)
    )
    system.run(cg)
    answer = Answer.of("bayescg", cg)
    if system.options.draws:
        steps = np.zeros((system.options.lookahead, system.layout.count))
        for step in steps:
            cg.x[:] = 0  # the recurrence never reads it, and a difference of iterates would cancel
            cg.advance(0.0, cg.steps + 1)
            step[:] = cg.x[:, 0]
        answer.covariance = LowRank(system.layout, steps.T)
    return answer

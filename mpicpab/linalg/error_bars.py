"""The default error bars: probes pushed through the method, checked by looking further along the real run.

Probes alone fail where the solution is unlike them, and a fixed look ahead fails where convergence is slow.
So the covariance is the sum of both, and the run goes on for as long as it moves by more than they allow.
"""

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.linalg.covariance import LowRank
from mpicpab.linalg.iteration import SINGULAR, Iteration, Method
from mpicpab.linalg.scaling import jacobi_weights
from mpicpab.linalg.system import System

_FIRST_LEG = 20  # the fewest steps in a leg of the look ahead
_SETTLED = 0.3  # the share of the error bars by which the last leg may move the iterate
_SOME_FALL, _FULL_FALL = 1e-2, 1e-6  # the fall in the residual that looking ahead needs, and that ends it
_SLACK = 100  # how much harder than the probes' a residual that is left may be to remove
_DRIFT = 1e-13  # what rounding leaves in an unknown that has long converged, relative to it
_NULL = 1e-14  # a vector that the matrix shrinks by this much more than a random one is a null vector
_EPSILON = np.finfo(float).eps


def error_bars(system: System, method: Method, run: Iteration) -> LowRank:
    """The covariance of the error where `run` stands. This takes `run` further."""
    layout, draws, residual_norm = system.layout, system.options.draws, run.true_norms[0]
    probes = _probes(system, method, run)
    shift, scale = _look_ahead(system, run, float(np.linalg.norm(layout.norms(probes))))
    probes *= scale
    _require_unique(system, method, run.steps + 2 * _FIRST_LEG)
    left = run.residual()
    if layout.norms(left)[0] < max(2 * run.norms[0], 1e-4 * residual_norm):
        columns = [shift + np.copysign(_DRIFT * run.x, shift), probes]
    else:
        unseen = _rounding(system, method, run, left)
        columns = [shift + unseen[:, :1], probes, unseen[:, 1:] / np.sqrt(draws)]
    return LowRank(layout, np.hstack(columns), draws)


def _probes(system: System, method: Method, run: Iteration) -> Array:
    """The errors of random problems after half the steps, scaled to the real residual, over sqrt(draws)."""
    layout, draws = system.layout, system.options.draws
    weights = abs(jacobi_weights(system.operator))
    errors = system.streams.normal("probes", 0, layout.rows, draws)
    # Half are white in the caller's units, and half in those that give the matrix a unit diagonal.
    errors[:, 1::2] *= np.sqrt(weights)[:, None]
    probes = method(0.0, errors)
    system.follow(probes, "error bars, probing", probes.norms)
    probes.advance(1e-10 * probes.norms, max(min(run.steps, _FIRST_LEG), run.steps // 2))
    probes.refuse_singular()
    real, theirs = (
        layout.ranks.sum(weights @ np.square(r, out=r)) for r in (run.residual(), probes.residual())
    )
    return probes.x * np.sqrt(real / draws / np.where(theirs > 0, theirs, np.inf))


def _look_ahead(system: System, run: Iteration, spread: float) -> tuple[Array, float]:
    """How far the iterate goes on to move, and the factor that this puts on probes of size `spread`.

    Each leg doubles the steps. The last must move the iterate little, and less than the one before.
    """
    layout, start, first = system.layout, run.x.copy(), run.true_norms[0]
    limit = run.steps + 3 * system.limit() + 2 * _FIRST_LEG
    system.follow(run, "error bars, looking ahead", system.rhs_norm)
    shift, earlier = np.zeros(start.shape), 0.0
    while True:
        arrived = run.advance(_FULL_FALL * first, min(run.steps + max(run.steps, _FIRST_LEG), limit))
        run.refuse_singular()
        before, shift = shift, run.x - start
        moved, length = layout.norms(shift - before)[0], layout.norms(shift)[0]
        fall = run.norms[0] / (first or 1)
        # A run that has all but converged shows probes to be too wide, as they are where CG ends abruptly.
        remaining = min(spread, max(_SLACK * fall * spread, length))
        settled = fall < _SOME_FALL and moved < min(earlier, _SETTLED * np.hypot(length, remaining))
        if arrived or settled or run.trouble or run.steps >= limit:
            return shift, max(remaining, length) / (spread or 1)
        earlier = moved


def _rounding(system: System, method: Method, run: Iteration, left: Array) -> Array:
    """The error behind a residual that the recurrence cannot see, then draws of what rounding adds to it."""
    one, other = (
        system.streams.normal("rounding", i, system.layout.rows, system.options.draws) for i in (0, 1)
    )
    # The product has the size of each row's terms; the other factor keeps the solve from undoing it.
    noise = _EPSILON * system.operator.times(one * run.x) * other
    block = method(np.hstack([left, noise]), np.zeros((len(left), 1 + noise.shape[1])))
    system.follow(block, "error bars, rounding", np.maximum(block.norms, np.finfo(float).tiny))
    block.advance(1e-3 * block.norms, 3 * system.limit())
    block.refuse_singular()
    return block.x


def _require_unique(system: System, method: Method, steps: int) -> None:
    """Where b is in the range of a singular matrix, the residual is no guide to the error.

    So solve A y = 0 from a random start. If y stands still while its residual falls, follow it to the end.
    """
    layout = system.layout
    scale = np.sqrt(abs(jacobi_weights(system.operator)))[:, None]
    run = method(0.0, scale * layout.noise("null space"))
    system.follow(run, "error bars, checking uniqueness", run.norms)
    size, gain = np.inf, None
    while not run.trouble:
        residual = run.residual()
        before, size = size, layout.norms(run.x / scale)[0]
        if size < 1e-3:  # a null vector's share of the start is a standard normal
            return
        left = layout.norms(scale * residual)[0] / size
        if left <= _NULL * (gain := gain or left):
            raise InputError(f"{SINGULAR}; with draws=0 you get one solution of many")
        if layout.norms(residual)[0] > 2 * run.norms[0]:
            run.restart(residual)
        stands_still = abs(before - size) < 0.05 * size
        if not run.advance(0.1 * run.norms, 4 * steps + system.limit(layout.size) if stands_still else steps):
            break
    run.refuse_singular()

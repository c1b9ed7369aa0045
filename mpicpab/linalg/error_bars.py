"""The default error bars: a look further along the real run, and probes pushed through the same method.

Probes alone fail where the solution is unlike them, and a fixed look ahead fails where convergence is slow.
So the run goes on until it has settled and its residual can hide little. The covariance's factor is how far
it moved, and then the probes, which spread as much variance again over the directions that converge slowly.
"""

import numpy as np

from mpicpab.arrays import Array
from mpicpab.linalg.covariance import LowRank
from mpicpab.linalg.iteration import ROUNDING, Iteration, Method
from mpicpab.linalg.scaling import unit_diagonal
from mpicpab.linalg.sentinel import Sentinel
from mpicpab.linalg.system import System

_FIRST_LEG = 20  # the fewest steps in a leg of the look ahead
_SETTLED = 0.3  # the share of the whole move that its last leg, or the error that is left, may be
_SOME_FALL, _FULL_FALL = 1e-2, 1e-4  # the fall in the residual that looking ahead needs, and that settles it
_DRIFT = 1e-13  # what rounding leaves in an unknown that has long converged, relative to it
_EPSILON = np.finfo(float).eps


def error_bars(system: System, method: Method, run: Iteration) -> LowRank | None:
    """The covariance of the error where `run` stands. None if the look ahead is cut short."""
    layout, draws = system.layout, system.options.draws
    factor = np.empty((layout.count, 1 + draws))
    shift, probes = factor[:, :1], factor[:, 1:]
    _probe(system, method, run.steps, probes)
    sentinel = Sentinel(system, method)
    if (moved := _look_ahead(system, run, sentinel)) is None:
        return None
    shift[:] = moved
    length, hidden = layout.norms(shift)[0], sentinel.hidden(run.r)
    probes *= max(length, hidden) / (np.linalg.norm(layout.norms(probes)) or 1)
    left = run.residual()
    if sentinel.hidden(left) < max(2 * hidden, _SETTLED * length):
        shift += np.copysign(_DRIFT * run.x, shift)
    else:
        unseen = _rounding(system, method, run, left)
        shift += unseen[:, :1]
        factor = np.hstack([factor, unseen[:, 1:] / np.sqrt(draws)])
    return LowRank(layout, factor, draws)


def _probe(system: System, method: Method, steps: int, out: Array) -> None:
    """The errors of random problems after a quarter of the steps, each at unit length."""
    errors = system.streams.normal("probes", 0, system.layout.rows, out.shape[1])
    # Half are white in the caller's units, and half in those that give the matrix a unit diagonal.
    errors[:, 1::2] *= unit_diagonal(system.operator)
    probes = method(0.0, errors)
    system.follow(probes, "error bars, probing", probes.norms)
    probes.advance(1e-10 * probes.norms, max(min(steps, _FIRST_LEG // 2), steps // 4))
    probes.refuse_singular()
    lengths = system.layout.norms(probes.x)
    np.divide(probes.x, np.where(lengths > 0, lengths, 1.0), out=out)


def _look_ahead(system: System, run: Iteration, sentinel: Sentinel) -> Array | None:
    """How far the iterate goes on to move, if it settles."""
    norms, start, first = system.layout.norms, run.x.copy(), run.true_norms[0]
    limit = run.steps + 3 * system.limit() + 2 * _FIRST_LEG
    system.follow(run, "error bars, looking ahead", system.rhs_norm)
    shift, aim = np.zeros(start.shape), _FULL_FALL * first
    while True:
        arrived = run.advance(aim, min(run.steps + max(run.steps, _FIRST_LEG), limit))
        run.refuse_singular()
        before, shift = shift, run.x - start
        allowed = _SETTLED * norms(shift)[0]
        slowed = arrived or (norms(shift - before)[0] <= allowed and run.norms[0] <= _SOME_FALL * first)
        cut_short = run.trouble or run.steps >= limit
        if slowed or cut_short:
            sentinel.advance(run.steps + _FIRST_LEG)
            if sentinel.trouble:
                run.trouble = sentinel.trouble
                return None
            hidden, allowed = sentinel.hidden(run.r), max(allowed, _EPSILON * norms(run.x)[0])
            if run.trouble == ROUNDING or (slowed and hidden <= allowed):
                return shift
            if cut_short:
                return None
            aim = 0.3 * run.norms[0] * max(allowed / hidden, _FULL_FALL)
            # The floor follows the largest rows, and far below it small rows may not yet have begun.
            run.floors = np.minimum(run.floors, aim)


def _rounding(system: System, method: Method, run: Iteration, left: Array) -> Array:
    """The error behind a residual that the recurrence cannot see, then draws of what rounding adds to it."""
    rows, draws = system.layout.rows, system.options.draws
    one, other = (system.streams.normal("rounding", step, rows, draws) for step in (0, 1))
    # The product has the size of each row's terms; the other factor keeps the solve from undoing it.
    noise = _EPSILON * system.operator.times(one * run.x) * other
    block = method(np.hstack([left, noise]), np.zeros((len(left), 1 + draws)))
    system.follow(block, "error bars, rounding", block.norms)
    block.advance(1e-3 * block.norms, 3 * system.limit())
    block.refuse_singular()
    return block.x

"""How long each lane may follow its piece's field: until just past the first wall.

The field is continuous, so passing a wall late by a time d costs only O(d^2), and float32 is enough.
Each distance to a wall is modelled by a parabola, bent down by a bound on the cubic term, so that no
crossing is missed. The model is then made again where it ran out. A lane that still falls short of its
wall merely takes another step.
"""

from dataclasses import dataclass

from mpicpab.arrays import Array
from mpicpab.cpab.affine import REACH, times_matrix, travel
from mpicpab.cpab.lanes import (
    DOUBLE,
    SINGLE,
    Lanes,
    greatest,
    least,
    rough_reciprocal,
    rough_sqrt,
    vector,
    where,
)
from mpicpab.cpab.loops import next_stage
from mpicpab.cpab.pieces import Piece

_TINY = 1e-30
# A step aims this many cells past a wall, and more where coordinates are coarser than that.
# A path that runs along a wall is then not stopped by rounding.
_MARGIN, _ROUNDING = 1e-11, 1e-15
# The remainder of the parabola is at most h^3 / 6 times the sum over k of these weights, each times
# |derivative k + 2| radius^(1 - k). They sum the worst case of Cayley-Hamilton's recurrence at REACH.
_REMAINDER = {1: (1.25,), 2: (0.3, 1.55), 3: (0.05, 1.15, 0.42)}


@dataclass(frozen=True)
class Care:
    """How closely a step ends on its wall. `lateness` is a share of the time to cross one cell."""

    refinements: int
    terms: int
    lateness: float


FOR_POSITIONS = Care(refinements=1, terms=8, lateness=2e-5)
FOR_DERIVATIVES = Care(refinements=2, terms=10, lateness=2e-7)  # these err by O(d), not O(d^2)


def _single(values: Array) -> Array:
    return vector(value.to(SINGLE) for value in values)


def _spectral_bound(matrix: Array, reduced: Array) -> Lanes:
    if len(matrix) == 1:
        return abs(reduced[0])
    if (
        len(matrix) == 2
    ):  # the squares of two real eigenvalues sum to the first; a complex pair's is the second
        return rough_sqrt(greatest(reduced[1] * reduced[1] + 2 * reduced[0], -reduced[0], _TINY))
    return rough_sqrt((matrix.ravel() @ matrix.ravel()).to(SINGLE) + _TINY)


def _urgency(distance: Lanes, rate: Lanes, bend: Lanes) -> Lanes:
    """At least 1 / h for the first root of distance + rate h + bend h^2, in the form that does not cancel."""
    half = 0.5 * rate
    both = rough_sqrt(greatest(half * half - bend * distance, _TINY)) + abs(half)
    nearing = rate < 0
    return where(nearing, both, -bend) * rough_reciprocal(where(nearing, distance, both))


def _safe_time(models: list[tuple[Lanes, Lanes, Lanes]], window: Lanes, share: float) -> Lanes:
    urgency = greatest(*(_urgency(*model) for model in models), _TINY)
    return least(share * rough_reciprocal(urgency), window)


def step_time(
    piece: Piece, point: Array, matrix: Array, reduced: Array, motion: Array, left: Lanes, care: Care
) -> Lanes:
    """The time of the next step, at most `left`. `motion` holds the local v, A v, ..."""
    ndim = len(point)
    reduced = _single(reduced)
    directions = [_single(row) for row in motion]
    radius = _spectral_bound(matrix, reduced)
    horizon = least(REACH * rough_reciprocal(greatest(radius, _TINY)), left.to(SINGLE) * 1.000001)
    late = care.lateness * rough_reciprocal(greatest(*abs(directions[0]), radius, 1))
    margin = greatest(*abs(point)).to(SINGLE) * _ROUNDING + _MARGIN
    walls = [(distance + margin, vector(rates)) for distance, *rates in piece.walls(directions)]
    next_stage()

    weights = vector(w * scale for w, scale in zip(_REMAINDER[ndim], (radius, 1, horizon), strict=False))
    higher = [vector([*rates[1:], rates @ reduced]) for _, rates in walls]
    jerks = [abs(derivatives) @ weights for derivatives in higher]
    sixth = horizon * (1 / 6)
    models = [(d, r[0], 0.5 * h[0] - sixth * j) for (d, r), h, j in zip(walls, higher, jerks, strict=True)]
    time = gain = _safe_time(models, horizon, share=0.9995)  # short by more than the rough roots can err

    for _ in range(care.refinements):
        next_stage()
        moved = travel(reduced, time, care.terms)
        velocity = times_matrix(moved, reduced, plus=1)
        half_acceleration = times_matrix(velocity * 0.5, reduced)
        window = least(0.25 * gain, horizon - time)
        third = window * (1 / 3)  # not a sixth: the third derivative can have doubled by now
        models = [
            (greatest(d + r @ moved, _TINY), r @ velocity, r @ half_acceleration - third * j)
            for (d, r), j in zip(walls, jerks, strict=True)
        ]
        next_stage()
        gain = _safe_time(models, window, share=1)
        time = time + gain
    return least((time + late).to(DOUBLE), left)

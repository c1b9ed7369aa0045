"""How long each lane may follow its piece's field: until just past the first wall.

The field is continuous, so passing a wall late by a time d costs only O(d^2), and float32 is enough.
Each distance to a wall is modelled by a parabola, bent down by a bound on the cubic term, so that no
crossing is missed. The model is then made again where it ran out. A lane that still falls short of its
wall merely takes another step.
"""

from dataclasses import dataclass

from mpicpab.arrays import Array
from mpicpab.cpab.affine import REACH, continued, times_matrix, travel
from mpicpab.cpab.lanes import (
    DOUBLE,
    SINGLE,
    Lanes,
    dot,
    greatest,
    least,
    rough_reciprocal,
    rough_sqrt,
    single,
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


FOR_POSITIONS = Care(refinements=1, terms=7, lateness=2e-5)
FOR_DERIVATIVES = Care(refinements=2, terms=9, lateness=2e-7)  # these err by O(d), not O(d^2)


def spectral_bound(matrix: Array, reduced: Array) -> Lanes:
    """At least A's spectral radius, in float32 as `reduced` is."""
    if len(matrix) == 1:
        return abs(reduced[0])
    if len(matrix) == 2:
        # The squares of two real eigenvalues sum to the first, and a complex pair's is the second.
        return rough_sqrt(greatest(reduced[1] * reduced[1] + 2 * reduced[0], -reduced[0], _TINY))
    return rough_sqrt(dot(matrix.ravel(), matrix.ravel()).to(SINGLE) + _TINY)


def _urgency(distance: Lanes, rate: Lanes, bend: Lanes) -> Lanes:
    """At least 1 / h for the first root of distance + rate h + bend h^2, in the form that does not cancel."""
    half = 0.5 * rate
    both = rough_sqrt(greatest(half * half - bend * distance, _TINY)) + abs(half)
    nearing = rate < 0
    return where(nearing, both, -bend) * rough_reciprocal(where(nearing, distance, both))


def _safe_time(models: list[tuple[Lanes, Lanes, Lanes]], window: Lanes, share: float) -> Lanes:
    urgency = greatest(*(_urgency(*model) for model in models), _TINY)
    return least(share * rough_reciprocal(urgency), window)


class Walls:
    """The distance to each wall of a piece as time passes. `motion` holds the local v, A v, ..."""

    def __init__(self, piece: Piece, matrix: Array, reduced: Array, motion: Array, left: Lanes) -> None:
        self.left, self.reduced = left, single(reduced)
        self.directions = single(motion)
        self.radius = spectral_bound(matrix, self.reduced)
        self.horizon = left.to(SINGLE)
        margin = piece.extent * _ROUNDING + _MARGIN
        self.walls = [(distance + margin, vector(rates)) for distance, *rates in piece.walls(self.directions)]

    def _bends(self, horizon: Lanes) -> tuple[list[Lanes], list[Lanes]]:
        """The square's coefficient in each parabola, and the third derivative's bound, which lowered it."""
        ndim = len(self.reduced)
        weights = vector([self.radius, 1, horizon][:ndim]) * _REMAINDER[ndim]
        higher = [vector(continued(rates, self.reduced, len(rates) + 1)[1:]) for _, rates in self.walls]
        jerks = [dot(abs(derivatives), weights) for derivatives in higher]
        sixth = horizon * (1 / 6)
        return [0.5 * h[0] - sixth * jerk for h, jerk in zip(higher, jerks, strict=True)], jerks

    def in_the_way(self) -> Lanes:
        """Whether a wall may come before time is up. A parabola lies above the least of its Bezier points."""
        time = self.horizon
        lowest = [
            distance + time * least(0.5 * rates[0], rates[0] + time * bend)
            for (distance, rates), bend in zip(self.walls, self._bends(time)[0], strict=True)
        ]
        return least(*lowest, REACH - self.radius * time) < 0

    def step_time(self, care: Care) -> Lanes:
        """The time of the next step, at most what is left."""
        horizon = least(REACH * rough_reciprocal(greatest(self.radius, _TINY)), self.horizon * 1.000001)
        late = care.lateness * rough_reciprocal(greatest(*abs(self.directions[0]), self.radius, 1))
        next_stage()
        bends, jerks = self._bends(horizon)
        models = [(d, r[0], bend) for (d, r), bend in zip(self.walls, bends, strict=True)]
        time = gain = _safe_time(models, horizon, share=0.9995)  # short by more than the rough roots can err

        for _ in range(care.refinements):
            next_stage()
            moved = travel(self.reduced, time, care.terms)
            velocity = times_matrix(moved, self.reduced, plus=1)
            half_acceleration = times_matrix(velocity * 0.5, self.reduced)
            window = least(0.25 * gain, horizon - time)
            third = window * (1 / 3)  # not a sixth: the third derivative can have doubled by now
            models = [
                (greatest(d + r @ moved, _TINY), r @ velocity, r @ half_acceleration - third * j)
                for (d, r), j in zip(self.walls, jerks, strict=True)
            ]
            next_stage()
            gain = _safe_time(models, window, share=1)
            time = time + gain
        return least((time + late).to(DOUBLE), self.left)

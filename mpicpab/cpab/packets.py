"""Steps for a packet: a block of 2D points so close together that they share a triangle and a way out.

The lanes of a packet then need no search and no gather. Each step here is a guess, which a lane takes
only if it can be confirmed. The others keep their state, and go on to the queue of `steps`.
A `state` table has rows for x, y and the time left. A job names a block of it and a triangle of the atlas.
"""

from math import factorial
from typing import Any

from mpicpab.arrays import Array
from mpicpab.cpab.access import Cursor, item, more_than, prefetch, row_length
from mpicpab.cpab.affine import continued, krylov, travel
from mpicpab.cpab.atlas import look_up, neighbour
from mpicpab.cpab.lanes import (
    DOUBLE,
    TRACE,
    Lanes,
    Scalar,
    least,
    rough_reciprocal,
    single,
    traced,
    vector,
    where,
)
from mpicpab.cpab.loops import blocks, next_stage, position
from mpicpab.cpab.steps import load_state, store_state

BLOCK, TRIANGLE = 0, 1  # the rows of a table of jobs
# A path may stray this far past a wall, if it passes at least this steeply. That errs by their
# quotient times the slack, 1e-9 of a cell, and lets float32 do the checking.
_SLACK, _STEEP = 1e-6, 1e-3
_DEGREE = 7  # of the polynomial whose root is the time of a crossing


def _at(functions: Any, point: Array) -> Array:
    return vector(row[2] + row[0] * point[0] + row[1] * point[1] for row in functions)


def _weights(atlas: Any, number: Scalar, point: Array, name: str = "weights") -> Array:
    first, second = _at(look_up(atlas, number, name)[:2], point)
    return vector([first, second, 1 - first - second])


def _clearance(before: Array, after: Array, sags: Array, time: Any) -> Lanes:
    """Not negative if a path between these weights keeps within the triangle."""
    return least(*after, *(before + after - (sags * time + _STEEP) * time))


def _update(state: Any, block: Scalar, chosen: Lanes, point: Any, left: Lanes) -> None:
    old_point, old_left = load_state(state, 2, block)
    point = [where(chosen, new, old) for new, old in zip(point, old_point, strict=True)]
    store_state(state, point, where(chosen, left, old_left), block)


@traced
def stay(
    atlas: Any, state: Any, jobs: Any, count: Scalar, exits: Any, upcoming: Any, start: Scalar
) -> Scalar:
    """Finish the points that never leave their triangle. Lists in `exits` the walls that others end beyond.

    Meanwhile the `upcoming` lists of points are fetched into the cache, from `start` on.
    """
    cursor, few = Cursor(), TRACE.get().width // 4  # so few lanes are cheaper in the queue than as a job
    with blocks(count, stride=1):
        block, number = (item(jobs, row_length(jobs) * row + position()) for row in (BLOCK, TRIANGLE))
        for points in upcoming:
            for line in range(0, 2 * TRACE.get().width, 8):
                prefetch(points, start + block * 2 + line)
        point, left = load_state(state, 2, block)
        offset = point - look_up(atlas, number, "centre")
        before, after = (
            _weights(atlas, number, single(offset), name) for name in ("weights", "final_weights")
        )
        inside = (least(*before) > -_SLACK) & (left >= 1)
        stays = inside & (_clearance(before, after, look_up(atlas, number, "sags"), 1) > -_SLACK)
        _update(
            state, block, stays, point + _at(look_up(atlas, number, "displacement"), offset), left.like(0)
        )
        for wall, weight in enumerate(after):
            cursor.push(more_than(few, inside & (weight < 0)), exits, (number << 18) + (block << 2) + wall)
    return cursor.end


def _root(derivatives: Array, reduced: Array) -> Lanes:
    """When a weight reaches zero, from its value and first derivatives: the secant, then Newton's steps."""
    series = [derivatives[0], *continued(derivatives[1:], reduced, _DEGREE)]
    series = [term * (1 / factorial(k)) for k, term in enumerate(series)]
    time = -series[0] * rough_reciprocal(sum(series[2:], series[1]))
    for _ in range(2):
        next_stage()
        value, slope = series[-2] + time * series[-1], series[-1]
        for term in series[-3::-1]:
            value, slope = value * time + term, slope * time + value
        time = time - value * rough_reciprocal(slope)
    return time


def _flowed(atlas: Any, number: Scalar, offset: Array, time: Lanes) -> Array:
    field = look_up(atlas, number, "velocity")
    return offset + travel(look_up(atlas, number, "reduced"), time) @ krylov(field[:, :2], _at(field, offset))


@traced
def leave(atlas: Any, state: Any, exits: Any, count: Scalar) -> None:
    """Move points across the listed walls, and finish those that meet no other."""

    def job() -> tuple[Scalar, Scalar, Scalar, Scalar]:
        """Read again in each stage, since only lanes are handed on."""
        code = item(exits, position())
        number, wall = code >> 18, code & 3
        return code >> 2 & 0xFFFF, number, wall, neighbour(atlas, number, wall)

    with blocks(count, stride=1):
        block, number, wall, _ = job()
        point, left = load_state(state, 2, block)
        offset, waiting = point - look_up(atlas, number, "centre"), left >= 1
        before = _weights(atlas, number, single(offset))
        functions = [look_up(atlas, number, "weights", wall), *look_up(atlas, number, "rates", wall)]
        time = _root(_at(functions, single(offset)), look_up(atlas, number, "rough_reduced"))
        next_stage()

        _, number, _, other = job()
        exact = time.to(DOUBLE)
        middle = _flowed(atlas, number, offset, exact)
        crossing = middle + look_up(atlas, number, "centre")
        entry = crossing - look_up(atlas, other, "centre")
        next_stage()
        end = _flowed(atlas, job()[3], entry, 1 - exact)
        next_stage()

        block, number, _, other = job()
        reached, entered = _weights(atlas, number, single(middle)), _weights(atlas, other, single(entry))
        rest, sags = 1 - time, look_up(atlas, number, "sags")
        timely = (time >= 0) & (rest >= 0) & (time < look_up(atlas, number, "longest")[0])
        crossed = (
            waiting & timely & (least(*before, *entered, _clearance(before, reached, sags, time)) > -_SLACK)
        )
        clearance = _clearance(
            entered, _weights(atlas, other, single(end)), look_up(atlas, other, "sags"), rest
        )
        done = (rest < look_up(atlas, other, "longest")[0]) & (clearance > -_SLACK)
        final = end + look_up(atlas, other, "centre")
        point = vector(where(done, a, b) for a, b in zip(final, crossing, strict=True))
        _update(state, block, crossed, point, where(done, 0, 1 - exact))

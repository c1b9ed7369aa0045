"""The compiled parts of a CG step, and the sweep that makes the whole step in one pass over memory.

`vectors` is (4, rows and ghosts, width): the iterate x, the residual r, the direction p and q = A p.
`weights` is the inverse of the diagonal preconditioner, so z = weights * r.
`scalars` holds one row of each of the step's coefficients, and `sums` one of each inner product.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uintp

from mpicpab.arrays import Array
from mpicpab.jit import inline, kernel
from mpicpab.linalg.lanes import load, prefetch, store

X, R, P, Q = range(4)
RR, RZ, PQ, ZQ, QQ = range(5)  # QQ is q . (weights * q)
ALPHA, BETA, LENGTH, LARGEST = range(4)  # LENGTH is p . (p / weights); LARGEST, the top Rayleigh quotient
FINE, INDEFINITE, SINGULAR = range(3)

_CHUNK = 256  # rows that pass through all three stages while they are in the first caches
_FLAT = 1e-15  # a Rayleigh quotient this far below the largest is rounding error


class Triangle(NamedTuple):
    """A rank's rows of a symmetric matrix: the entries left of the diagonal or in a ghost's column.

    The diagonal entry closes each row. LLVM cannot unroll a loop that ends so, which suits short rows.
    """

    columns: Array
    values: Array
    starts: Array  # each chunk's first entry
    finished: Array  # after each chunk, how many leading rows of the product are complete


def lower_triangle(starts: Array, columns: Array, values: Array, diagonal: Array) -> Triangle:
    rows, chunks = len(diagonal), -(-len(diagonal) // _CHUNK)
    room = len(values) + rows  # the part that is never written takes no memory
    kept = np.empty(room, np.uint32), np.empty(room), np.empty(chunks, uintp)
    reach = np.full(chunks + 1, rows)
    _keep_lower(starts, columns, values, diagonal, kept, reach)
    return Triangle(*kept, np.minimum.accumulate(reach[::-1])[-2::-1].astype(uintp))


@kernel
def _keep_lower(
    starts: Array, columns: Array, values: Array, diagonal: Array, kept: Any, reach: Array
) -> None:
    """Also finds `reach`, the first row of the product that each chunk writes to."""
    kept_columns, kept_values, kept_starts = kept
    rows, count = len(diagonal), uintp(0)
    for chunk in range(len(kept_starts)):
        kept_starts[chunk], first = count, chunk * _CHUNK
        for i in range(uintp(chunk * _CHUNK), uintp(min((chunk + 1) * _CHUNK, rows))):
            entry, end = uintp(starts[i]), uintp(starts[i + uintp(1)])
            while entry < end:
                j = columns[entry]
                if (uintp(j) < i) | (j >= rows):
                    kept_columns[count], kept_values[count] = j, values[entry]
                    count += uintp(1)
                    first = min(first, j)
                entry += uintp(1)
            kept_columns[count], kept_values[count] = i, diagonal[i]
            count += uintp(1)
        reach[chunk] = first


@kernel(fastmath=False)
def choose_step(sums: Array, floors: Array, scalars: Array) -> int:
    """Set alpha and beta. A column whose residual is down to its floor stands still.

    The next r . z is predicted from this step's sums and recomputed in the next (Meurant; Chen and Carson),
    so a step needs one reduction and rounding errors do not build up.
    """
    for c in range(len(floors)):
        rz, pq = sums[RZ, c], sums[PQ, c]
        length = rz + scalars[BETA, c] ** 2 * scalars[LENGTH, c]
        scalars[ALPHA, c] = scalars[BETA, c] = 0.0
        if sums[RR, c] <= floors[c] ** 2:
            continue
        largest = max(scalars[LARGEST, c], pq / length)
        if not pq > _FLAT * largest * length:
            # For a semidefinite matrix, no curvature along p means that A p vanishes too.
            return INDEFINITE if sums[QQ, c] > 1e3 * _FLAT * largest**2 * length else SINGULAR
        alpha = rz / pq
        scalars[ALPHA, c], scalars[LENGTH, c], scalars[LARGEST, c] = alpha, length, largest
        scalars[BETA, c] = max(rz - alpha * (2 * sums[ZQ, c] - alpha * sums[QQ, c]), 0.0) / rz
    return FINE


@inline
def _update(vectors: Array, weights: Array, scalars: Array, start: Any, stop: Any, lanes: Any) -> None:
    x, r, p, q = vectors[X], vectors[R], vectors[P], vectors[Q]
    for c in range(0, x.shape[1], len(lanes)):
        alpha, beta = load(scalars, ALPHA, c, lanes), load(scalars, BETA, c, lanes)
        for i in range(start, stop):
            direction = load(p, i, c, lanes)
            residual = load(r, i, c, lanes) - alpha * load(q, i, c, lanes)
            store(x, i, c, load(x, i, c, lanes) + alpha * direction)
            store(r, i, c, residual)
            store(p, i, c, weights[i] * residual + beta * direction)


@inline
def _multiply(vectors: Array, weights: Array, triangle: Any, start: Any, stop: Any, lanes: Any) -> None:
    """Each entry serves its row and, mirrored, an earlier one. What lands on a ghost row is never read."""
    columns, values, first = triangle
    p, q = vectors[P], vectors[Q]
    for c in range(0, p.shape[1], len(lanes)):
        entry = uintp(first)
        for i in range(start, stop):
            direction = load(p, i, c, lanes)
            total = 0.0 * direction
            if len(lanes) == 1:
                # This loop leaves memory idle, so it fetches the next chunk: a vector each row, in turn.
                prefetch(vectors, (i & uintp(3)) * uintp(p.size) + i + uintp(_CHUNK))
                prefetch(weights, i + uintp(_CHUNK))
                prefetch(values, entry + uintp(_CHUNK))
            while columns[entry] != i:
                j, value = columns[entry], values[entry]
                total = total + value * load(p, j, c, lanes)
                store(q, j, c, load(q, j, c, lanes) + value * direction)
                entry += uintp(1)
            store(q, i, c, total + values[entry] * direction)
            entry += uintp(1)


@inline
def _add_sums(vectors: Array, weights: Array, sums: Array, start: Any, stop: Any, lanes: Any) -> None:
    r, p, q = vectors[R], vectors[P], vectors[Q]
    for c in range(0, r.shape[1], len(lanes)):
        rr, rz, pq = load(sums, RR, c, lanes), load(sums, RZ, c, lanes), load(sums, PQ, c, lanes)
        zq, qq = load(sums, ZQ, c, lanes), load(sums, QQ, c, lanes)
        for i in range(start, stop):
            residual, product = load(r, i, c, lanes), load(q, i, c, lanes)
            z = weights[i] * residual
            rr = rr + residual * residual
            rz = rz + residual * z
            pq = pq + load(p, i, c, lanes) * product
            zq = zq + z * product
            qq = qq + weights[i] * product * product
        store(sums, RR, c, rr)
        store(sums, RZ, c, rz)
        store(sums, PQ, c, pq)
        store(sums, ZQ, c, zq)
        store(sums, QQ, c, qq)


@kernel
def update(vectors: Array, weights: Array, scalars: Array, lanes: Any) -> None:
    _update(vectors, weights, scalars, uintp(0), uintp(len(weights)), lanes)


@kernel
def add_sums(vectors: Array, weights: Array, sums: Array, lanes: Any) -> None:
    _add_sums(vectors, weights, sums, uintp(0), uintp(len(weights)), lanes)


@kernel
def sweep(
    vectors: Array,
    weights: Array,
    scalars: Array,
    sums: Array,
    lanes: Any,
    columns: Array,
    values: Array,
    starts: Array,
    finished: Array,
) -> None:
    """Update, multiply and sum, chunk by chunk. The sums trail behind by the matrix's bandwidth."""
    summed = uintp(0)
    for chunk in range(len(finished)):
        start, stop = uintp(chunk * _CHUNK), uintp(min((chunk + 1) * _CHUNK, len(weights)))
        _update(vectors, weights, scalars, start, stop, lanes)
        _multiply(vectors, weights, (columns, values, starts[chunk]), start, stop, lanes)
        _add_sums(vectors, weights, sums, summed, finished[chunk], lanes)
        summed = finished[chunk]

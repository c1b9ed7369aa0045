"""The exact flow of an affine field, v(x + d) = v + A d, on lanes.

By Cayley-Hamilton every power series in A is a polynomial of degree below ndim, so the series run on ndim
coefficients. They need no exponential, no branch, and no special case for a singular A.
"""

from collections.abc import Iterator
from itertools import combinations
from math import factorial
from typing import Any

from mpicpab.arrays import Array
from mpicpab.cpab.lanes import Lanes, vector

REACH = 0.7  # the most that a step's time, times A's spectral radius, may be
TERMS = 10  # of the series, which then errs by 7e-10 of the step at worst


def reduction(matrix: Array) -> Array:
    """The coefficients c of A^ndim = c[0] I + c[1] A + ..."""

    def minor(rows: Any, columns: Any) -> Lanes:
        (i, j), (k, m) = rows, columns
        return matrix[i, k] * matrix[j, m] - matrix[i, m] * matrix[j, k]

    if len(matrix) == 1:
        return matrix[0]
    if len(matrix) == 2:
        return vector([minor((1, 0), (0, 1)), matrix.trace()])
    cofactors = vector(minor((1, 2), columns) for columns in ((1, 2), (2, 0), (0, 1)))
    minors = vector(minor(pair[::-1], pair) for pair in combinations(range(3), 2))
    return vector([matrix[0] @ cofactors, minors.sum(), matrix.trace()])


def krylov(matrix: Array, start: Array) -> Array:
    """The rows v, A v, ...: what a polynomial's coefficients multiply."""
    rows = [start]
    while len(rows) < len(start):
        rows.append(matrix @ rows[-1])
    return vector(rows)


def times_matrix(polynomial: Any, reduced: Array, plus: Any = None) -> Array:
    """The polynomial A p(A) + plus."""
    *lower, top = polynomial
    return vector(c * top if a is None else c * top + a for a, c in zip([plus, *lower], reduced, strict=True))


def continued(derivatives: Any, reduced: Array, count: int) -> list[Lanes]:
    """The first `count` derivatives in time of an affine function along a path, from its first ndim."""
    result = list(derivatives)
    while len(result) < count:
        result.append(vector(result[-len(reduced) :]) @ reduced)
    return result


def powers(time: Lanes, count: int) -> Array:
    """time, time^2, ..."""
    result = [time]
    while len(result) < count:
        result.append(result[-1] * time)
    return vector(result)


def _phi_functions(scaled: Array, terms: int) -> Iterator[Array]:
    """phi_k(B) = sum of B^j / (j + k)!, for k falling to 1, by Horner's rule. `scaled` reduces B."""
    ndim = len(scaled)
    phi = vector(scaled[0].like(1 / factorial(terms - ndim + 1 + j)) for j in range(ndim))
    yield phi
    for k in range(terms - ndim, 0, -1):
        phi = times_matrix(phi, scaled, plus=1 / factorial(k))
        yield phi


def travel(reduced: Array, time: Lanes, terms: int = TERMS) -> Array:
    """The polynomial h phi_1(hA), which takes v to the displacement after a time h."""
    scales = powers(time, len(reduced))
    *_, phi = _phi_functions(reduced * scales[::-1], terms)
    return phi * scales


def responses(reduced: Array, time: Lanes) -> tuple[Array, Array]:
    """The integrals over a step of exp((h - s) A), and of the displacement d(s) times it.

    The first is `travel`. In the second, entry (i, j) multiplies the outer product of A^i v and A^j.
    It is the sum over k of h^(k + 2) A^k v times phi_(k + 2)(hA).
    """
    ndim = len(reduced)
    scales = powers(time, ndim)
    scaled = reduced * scales[::-1]
    *higher, first = _phi_functions(scaled, TERMS + ndim - 1)
    higher.reverse()
    moments = vector(higher[:ndim])
    power = scaled
    for phi in higher[ndim:]:
        moments = moments + power[:, None] * phi
        power = times_matrix(power, scaled)
    return first * scales, moments * (scales[:, None] * scales)

"""The compiled sum of the pairs' penalties, for a batch of parameters."""

import math
from typing import Any

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.flow import advect
from mpicpab.jit import inline, kernel

HOPELESS = 1e250  # the penalty of a field too wild to follow: finite, so that sums and differences stay so
_BATCH = 4096  # points moved at once, so that they are scored from the cache
_LANES = 8


@inline
def _squares(moved: Array, affine: Array, centre: tuple[float, ...], target: Array, out: Array) -> None:
    """Squared distances from the targets (ndim, n). The length of `centre` is known when compiling."""
    ndim, n = len(centre), np.uint64(len(out))
    flat = moved.reshape(-1)
    for axis in range(ndim):
        row, aim = affine[axis * (ndim + 1) :], target[axis]
        shift, along_x, along_y, along_z = row[ndim], row[0], row[min(1, ndim)], row[min(2, ndim)]
        for other in range(ndim):
            shift -= row[other] * centre[other]
        for i in range(n):
            at = i * np.uint64(ndim)
            error = shift - aim[i] + along_x * flat[at]
            if ndim > 1:
                error += along_y * flat[at + np.uint64(1)]
            if ndim > 2:
                error += along_z * flat[at + np.uint64(2)]
            out[i] = error * error + (out[i] if axis else 0.0)


@inline
def _penalty(squares: Array, weight: Array, sigma: float, freedom: int, ndim: int) -> float:
    total, n = 0.0, np.uint64(len(squares))
    if freedom == 0:
        for i in range(n):
            total += weight[i] * squares[i]
        return 0.5 * total / sigma**2
    # A logarithm costs as much as a flow, so take one of each product of _LANES terms.
    scale, run = 1 / (freedom * sigma**2), n // np.uint64(_LANES)
    for i in range(n):
        squares[i] = min(1 + scale * weight[i] * squares[i], 1e36)
    for i in range(run):
        product = 1.0
        for lane in range(_LANES):
            product *= squares[i + np.uint64(lane) * run]
        total += math.log(product)
    for i in range(run * np.uint64(_LANES), n):
        total += math.log(squares[i])
    return 0.5 * (freedom + ndim) * total


@kernel
def add_penalties(block: Any, parameters: Array, sigma: Array, out: Array) -> None:
    """Add to `out` minus the log-likelihood of one block, less its constant, for each row of parameters."""
    plan, target, weight, dim, centre, identity, freedom = block
    n, ndim = len(weight), len(centre)
    batch = max(min(_BATCH // n, len(parameters)), 1)
    thetas, moved = np.empty((batch, dim)), np.empty((batch, n, ndim))
    ok, squares = np.empty(batch, np.bool_), np.empty(n)
    for start in range(0, len(parameters), batch):
        size = min(batch, len(parameters) - start)
        for i in range(size):
            for j in range(dim):
                thetas[i, j] = parameters[start + i, j]
        advect(plan, thetas[:size], 1.0, moved[:size], ok[:size])
        for i in range(size):
            if ok[i]:
                affine = parameters[start + i, dim:] if parameters.shape[1] > dim else identity
                _squares(moved[i], affine, centre, target, squares)
                out[start + i] += _penalty(squares, weight, sigma[start + i], freedom, ndim)
            else:
                out[start + i] += HOPELESS

"""A flow that shares no code with the kernels: the field from its definition, and Runge-Kutta steps.

SciPy's solver needs a tenth of a second for a point, too slow to hunt for the worst error. So the steps
are compiled here, and `test_flow.py` checks them against SciPy.
"""

import numba
import numpy as np
from scipy.integrate import solve_ivp

compiled = numba.njit(error_model="numpy")


class Field:
    """Velocities at the corners of simplices, each (n_cells, ndim + 1, ndim), that fill a grid of boxes."""

    def __init__(self, corners, velocities, cells, extended=False):
        self.lower = corners.min(axis=(0, 1))
        self.sizes = (corners.max(axis=(0, 1)) - self.lower) / cells
        corners = np.round(2 * (corners - self.lower) / self.sizes) / 2
        homogeneous = np.concatenate([corners, np.ones((*corners.shape[:2], 1))], axis=2)
        to_weights = np.ascontiguousarray(np.linalg.inv(homogeneous.transpose(0, 2, 1)))
        affine = np.ascontiguousarray((velocities / self.sizes).transpose(0, 2, 1) @ to_weights)
        self.tables = (to_weights, affine, np.array(cells, float), extended)

    @classmethod
    def of(cls, space, theta):
        velocities = space.vertex_velocities(theta)[space.simplices]
        return cls(space.vertices[space.simplices], velocities, space.cells, space.boundary == "paper")

    def __call__(self, point):
        velocity = np.empty(len(point))
        _velocity(*self.tables, (point - self.lower) / self.sizes, 0, velocity, np.empty(len(point)))
        return velocity * self.sizes

    def flow(self, points, t=1.0):
        moved = (points - self.lower) / self.sizes
        for point in moved:
            _flow(*self.tables, point, t, np.empty((6, len(point))))
        return moved * self.sizes + self.lower

    def flow_by_scipy(self, point, t=1.0):
        options = {"rtol": 1e-13, "atol": 1e-12 * self.sizes, "max_step": 0.05 * abs(t)}
        return solve_ivp(lambda _, d: self(point + d), (0, t), 0 * point, **options).y[:, -1] + point


def flow(space, theta, points, t=1.0):
    return Field.of(space, theta).flow(points, t)


@compiled
def _velocity(to_weights, affine, cells, extended, point, simplex, out, nearest):
    """Searches the simplices, from `simplex` on, for the one that holds the nearest point of the bounds."""
    ndim = len(point)
    for i in range(ndim):
        nearest[i] = min(max(point[i], 0.0), cells[i])
    if extended:  # keep off the vertices, where other triangles touch the side that the point is beyond
        along = int(abs(point[0] - nearest[0]) > abs(point[1] - nearest[1]))
        if point[1 - along] != nearest[1 - along]:
            box = min(np.floor(nearest[along]), cells[along] - 1)
            nearest[along] = min(max(nearest[along], box + 1e-9), box + 1 - 1e-9)
    for _ in range(len(affine)):
        inside = True
        for corner in range(ndim + 1):
            weight = to_weights[simplex, corner, ndim]
            for i in range(ndim):
                weight += to_weights[simplex, corner, i] * nearest[i]
            inside &= weight > -1e-12
        if inside:
            break
        simplex = (simplex + 1) % len(affine)
    for row in range(ndim):
        out[row] = affine[simplex, row, ndim]
        for i in range(ndim):
            out[row] += affine[simplex, row, i] * (point[i] if extended else nearest[i])
    return simplex


@compiled
def _flow(to_weights, affine, cells, extended, point, t, work):
    """Classical steps, each kept only if two half steps agree with it."""
    whole, halves, probe, slope, total, nearest = work[0], work[1], work[2], work[3], work[4], work[5]
    done, h, simplex = 0.0, 1 / 256, 0
    while done < 1:
        h = min(h, 1 / 256, 1 - done)
        for i in range(len(point)):
            whole[i] = halves[i] = point[i]
        for part in range(3):
            state, step = (halves, h * t / 2) if part else (whole, h * t)
            for i in range(len(point)):
                probe[i] = total[i] = state[i]
            for weight, reach in ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0)):
                simplex = _velocity(to_weights, affine, cells, extended, probe, simplex, slope, nearest)
                for i in range(len(point)):
                    total[i] += weight * step * slope[i]
                    probe[i] = state[i] + reach * step * slope[i]
            for i in range(len(point)):
                state[i] = total[i]
        error = 0.0
        for i in range(len(point)):
            error = max(error, abs(whole[i] - halves[i]) / (1 + abs(point[i])))
        if error > 1e-13:
            h /= 4
            continue
        for i in range(len(point)):
            point[i] = halves[i]
        done, h = done + h, 2 * h

"""A flow that shares no code with the kernels: the field from its definition, and SciPy's ODE solver."""

import numpy as np
from scipy.integrate import solve_ivp


class Field:
    """Searches every simplex for the one that holds a point, in coordinates that count cells."""

    def __init__(self, space, theta):
        self.space = space
        self.lower, self.sizes = space.bounds[:, 0], np.diff(space.bounds)[:, 0] / space.cells
        corners = ((space.vertices - self.lower) / self.sizes)[space.simplices]
        homogeneous = np.concatenate([corners, np.ones((*corners.shape[:2], 1))], axis=2)
        self.to_weights = np.linalg.inv(homogeneous.transpose(0, 2, 1))
        self.velocities = space.vertex_velocities(theta)[space.simplices]
        self.rows = self.to_weights.reshape(-1, space.ndim + 1)

    def simplex(self, inside):
        return (self.rows @ np.append(inside, 1)).reshape(-1, self.space.ndim + 1).min(axis=1).argmax()

    def __call__(self, point):
        cells = np.array(self.space.cells)
        point = (point - self.lower) / self.sizes
        nearest = probe = point.clip(0, cells)
        if self.space.boundary == "paper" and (nearest != point).any():
            along = abs(point - nearest).argmin()
            probe[along] = probe[along].clip(1e-9, cells[along] - 1e-9)
            nearest = point
        simplex = self.simplex(probe)
        return self.to_weights[simplex] @ np.append(nearest, 1) @ self.velocities[simplex]


def flow(space, theta, points, t=1.0):
    field = Field(space, theta)
    tolerance = 1e-12 * np.diff(space.bounds)[:, 0]

    def end(point):
        options = {"rtol": 1e-13, "atol": tolerance, "max_step": 0.05 * abs(t)}
        return solve_ivp(lambda _, d: field(point + d), (0, t), 0 * point, **options).y[:, -1] + point

    return np.array([end(point) for point in points])

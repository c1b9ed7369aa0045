"""Posteriors of two or three unknowns, summed on a grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from mpicpab import Posterior, Prior, Space, fit
from mpicpab.arrays import Array


@dataclass(frozen=True)
class Case:
    """A warp of the unit interval with fixed ends. With no `sigma`, its log is one more unknown."""

    source: tuple[float, ...]
    target: tuple[float, ...]
    cells: int
    noise: str
    sigma: float | None
    amplitude: float = 0.4
    length: float = 0.3

    def fit(self, **options: Any) -> Posterior:
        model = {name: getattr(self, name) for name in ("cells", "noise", "sigma", "amplitude", "length")}
        return fit(self.source, self.target, bounds=(0, 1), boundary="fixed", affine=False, **model | options)

    def unknowns(self, posterior: Posterior) -> Array:
        theta = posterior.draws.theta
        return theta if self.sigma else np.column_stack([theta, np.log(posterior.sigma)])

    def integrate(self, nodes: int) -> tuple[Array, Array, float]:
        """The grid, the posterior's weight at each node, and the log evidence."""
        space = Space(self.cells, (0, 1), "fixed")
        axes = [np.linspace(-5 * self.amplitude, 5 * self.amplitude, nodes)] * space.dim
        axes += [] if self.sigma else [np.linspace(-6.5, 0.5, nodes // 8)]
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
        theta, sigma = grid[:, : space.dim], self.sigma or np.exp(grid[:, -1:])
        errors = space.transform(theta, self.source)[..., 0] - self.target
        law = stats.t(8, scale=sigma) if self.noise == "student" else stats.norm(scale=sigma)
        log_joint = law.logpdf(errors).sum(axis=1) + Prior(space, self.amplitude, self.length).log_density(
            theta
        )
        if not self.sigma:
            log_joint += stats.norm(np.log(0.005), 1.5).logpdf(grid[:, -1])
        total = special.logsumexp(log_joint)
        return grid, np.exp(log_joint - total), total + sum(np.log(axis[1] - axis[0]) for axis in axes)


CASES = {
    "2 parameters, Gaussian noise": (Case((0.15, 0.4, 0.7), (0.5, 0.8, 0.9), 3, "gaussian", 0.1), 200),
    "3 parameters, Student noise": (
        Case((0.1, 0.35, 0.6, 0.9), (0.3, 0.7, 0.75, 0.9), 4, "student", 0.08),
        70,
    ),
    "2 parameters and sigma": (
        Case((0.1, 0.25, 0.4, 0.55, 0.7, 0.85), (0.1, 0.55, 0.6, 0.85, 0.8, 0.95), 3, "student", None),
        200,
    ),
}


def against_quadrature(case: Case, nodes: int, runs: int, **options: Any) -> dict[str, Array]:
    """The sampling error is that seen between independent runs, so it trusts nothing that `smc` claims."""
    grid, weights, log_evidence = case.integrate(nodes)
    mean, pairs = weights @ grid, np.triu_indices(grid.shape[1])
    exact = {"mean": mean, "covariance": np.cov(grid.T, aweights=weights, bias=True)[pairs], "evidence": 1.0}
    found: dict[str, list[Array]] = {name: [] for name in exact}
    for seed in range(runs):
        posterior = case.fit(seed=seed, **options)
        offsets = case.unknowns(posterior) - mean
        found["mean"].append(mean + offsets.mean(axis=0))
        found["covariance"].append((offsets.T @ offsets / len(offsets))[pairs])
        if "log_evidence" in posterior.diagnostics:
            found["evidence"].append(np.exp([posterior.diagnostics["log_evidence"] - log_evidence]))
    return {name: stats.ttest_1samp(each, exact[name]).statistic for name, each in found.items() if each}

"""How the samplers adapt: the next temperature, the size of a move, and when to stop moving."""

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.model import Model
from mpicpab.parallel.particles import effective_size, normalise
from mpicpab.parallel.ranks import Ranks

MIXED = 0.2  # the correlation with the last resampling, under which particles have mixed
_KEPT = 0.5  # of the effective sample size, at each rise in temperature
_KEPT_AT_LAST = 0.3
_ACCEPTANCE = 0.3
_BUDGET = 2e8  # multiplications for each particle: about half a minute, for 1,000 on one core
_FLOW = 60  # multiplications that take as long as scoring one pair
_OVERHEAD = 5000  # and as the rest of one particle's move


def affordable_sweeps(model: Model) -> float:
    """Counted in work and not in time, so that the result does not depend on the machine or the ranks."""
    return max(_BUDGET / (_FLOW * model.likelihood.pairs.count + model.dim**2 + _OVERHEAD), 4)


def expected_sweeps(temperatures: Array, sweeps: Array, memory: float) -> float:
    """Those so far, and as many as this temperature will take for each further rise by its factor."""
    factor = temperatures[-1] / temperatures[-2] if temperatures[-2] else 2.0
    rises = -np.log(temperatures[-1]) / np.log(max(factor, 1 + 1e-9))
    here = max(sweeps[-2:].max(), 2)
    if sweeps[-1] >= 6 and MIXED < memory < 1:  # by then the step is tuned, and the memory decays steadily
        here = sweeps[-1] * np.log(MIXED) / np.log(memory)
    return float(sweeps[:-1].sum() + (1 + rises) * here)


def next_temperature(log_ratios: Array, temperature: float) -> float:
    def kept(rise: float) -> float:
        return effective_size(normalise(rise * log_ratios)[0]) / len(log_ratios)

    if kept(1 - temperature) >= _KEPT_AT_LAST:
        return 1.0
    low, high = -70.0, np.log(1 - temperature)  # the log of the rise, which may be tiny from the prior
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if kept(np.exp(middle)) >= _KEPT else (low, middle)
    return float(temperature + np.exp(low))


def tuned_step(step: float | Array, acceptance: float | Array) -> Array:
    """A pCN step of 1 is a fresh draw. Steps are varied about this one, so it may pass 1."""
    return np.clip(step * np.exp(1.5 * (acceptance - _ACCEPTANCE)), 1e-6, 1.7)


def correlations(ranks: Ranks, before: Array, after: Array, accepted: Array) -> tuple[Array, float]:
    """Each column's correlation between two times, and the share accepted: one Allreduce for both."""
    jump = after - before
    sums = [np.einsum("ij,ij->j", a, b) for a, b in ((jump, jump), (before, after))]
    total = ranks.sum(np.r_[len(after), accepted.sum(), *sums, before.sum(axis=0) + after.sum(axis=0)])
    jumps, products, means = (total[2:] / total[0]).reshape(3, -1)
    variance = products + jumps / 2 - (means / 2) ** 2
    resolved = variance > 1e-12 * np.abs(products)  # a column that is constant to rounding remembers nothing
    memory = np.where(resolved, 1 - jumps / (2 * np.where(resolved, variance, 1.0)), float(total[1] == 0))
    return memory, float(total[1] / total[0])

"""Climbing to a mode of the posterior by Levenberg-Marquardt, damped in the prior's metric."""

from collections.abc import Callable
from dataclasses import dataclass

from mpicpab.arrays import Array
from mpicpab.inference.likelihood import Quadratic
from mpicpab.inference.model import Model
from mpicpab.inference.scoring import HOPELESS
from mpicpab.inference.systems import DenseSystem, SparseSystem


@dataclass(frozen=True)
class Climb:
    parameters: Array
    height: float  # the log posterior
    damping: float = 0.0
    gain: float = float("inf")  # what the last step promised

    def settled(self, tolerance: float) -> bool:
        return self.gain < tolerance


def system(model: Model, quadratic: Quadratic, damping: float = 0.0) -> DenseSystem | SparseSystem:
    """The Hessian of minus the log posterior, with the pairs' expected curvature."""
    likelihood = model.likelihood
    gram = quadratic.gram * (quadratic.curvature / model.sigma**2)
    precision = model.precision * (1 + damping) if damping else model.precision
    if likelihood.dense:
        return DenseSystem(gram + precision)
    return SparseSystem(gram, precision, likelihood.pairs.team, likelihood.observations > 4 * model.dim)


def slope(model: Model, quadratic: Quadratic, parameters: Array) -> Array:
    """The gradient of the log posterior where `quadratic` was taken."""
    return quadratic.pull / model.sigma**2 + model.prior.pull(parameters, model.amplitude)


def ascend(model: Model, climb: Climb, quadratic: Quadratic) -> Climb:
    """One step that does not go down."""
    gradient = slope(model, quadratic, climb.parameters)
    step = model.likelihood.pairs.team.broadcast(system(model, quadratic, climb.damping).solve(gradient))
    gain = 0.5 * float(gradient @ step)
    for halvings in range(12):
        trial = climb.parameters + step / 2**halvings
        height = model.log_posterior(trial)
        if height > climb.height + 0.2 * gain / 2**halvings:
            if height > climb.height + 1.3 * gain:
                trial, height = _stride_on(model, climb.parameters, step, height)
            damping = (climb.damping + 0.3) * 3**halvings if halvings else climb.damping / 5
            return Climb(trial, height, damping, gain * (1 + climb.damping))
    return Climb(climb.parameters, climb.height, 0.0, 0.0)  # nothing is left but the kernel's rounding


def _stride_on(model: Model, start: Array, step: Array, height: float) -> tuple[Array, float]:
    """Double a step that gained more than it promised, for as long as that gains more."""
    for _ in range(5):
        if (further := model.log_posterior(start + 2 * step)) <= height:
            break
        step, height = 2 * step, further
    return start + step, height


def find_mode(
    model: Model,
    start: Array,
    steps: int,
    known: Callable[[Array], bool] = lambda _: False,
    tolerance: float = 1e-3,
) -> Climb:
    """Climb from `start`, and give up on reaching a place that is already `known`."""
    climb = Climb(start, model.log_posterior(start))
    for _ in range(steps):
        if climb.settled(tolerance) or climb.height < -HOPELESS / 2 or known(climb.parameters):
            break
        climb = ascend(model, climb, model.likelihood.quadratic(climb.parameters, model.sigma))
    return climb

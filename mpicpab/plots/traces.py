"""The sampler's diagnostics as panels: its traces, the learned scales and held-out coverage."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from mpicpab.arrays import Array
from mpicpab.inference.posterior import Posterior
from mpicpab.plots.canvas import ACCENT, INK

_MOST_POINTS, _MOST_CHAINS = 1000, 10


def diagnostics(posterior: Posterior) -> list[Callable[[Axes], None]]:
    """The panels that this result has. smc takes so few temperatures that they go in a table."""
    traced = (
        []
        if "temperature" in posterior.traces
        else [name for name in posterior.traces if name != "iteration"]
    )
    panels: list[Callable[[Axes], None]] = [partial(trace, posterior, name) for name in traced]
    for name, draws in (
        ("the noise's scale", posterior.sigma),
        ("the prior's amplitude", posterior.amplitude),
    ):
        if np.ptp(draws) > 1e-9 * draws.max():
            panels.append(partial(_histogram, name, draws))
    if posterior.validation and not np.isnan(posterior.validation["level"]).any():
        panels.append(partial(_coverage, posterior.validation["level"]))
    return panels


def trace(posterior: Posterior, name: str, axes: Axes) -> None:
    """A line for each chain or restart."""
    values, label = np.atleast_2d(posterior.traces[name])[:_MOST_CHAINS], name.replace("_", " ")
    steps = posterior.traces.get("iteration", np.arange(values.shape[1]))
    best = values.max()
    if values.min() < -10 * max(abs(best), 100):  # a long climb, which would flatten its own end
        axes.set_yscale("symlog", linthresh=100)
    elif np.ptp(values) < 0.01 * abs(best) and name.startswith("log"):
        values, label = values - best, f"{label}, less its best of {best:.6g}"
    some = slice(None, None, math.ceil(len(steps) / _MOST_POINTS))
    axes.plot(steps[some], values[:, some].T, linewidth=0.8, marker="." if len(steps) < 30 else "")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="iteration", title=label)


def _histogram(name: str, draws: Array, axes: Axes) -> None:
    axes.stairs(*np.histogram(draws, 30), fill=True, color=ACCENT)
    axes.set(xlabel=name, ylabel="draws")


def _coverage(levels: Array, axes: Axes) -> None:
    stated = np.linspace(0, 1, 101)
    held = np.searchsorted(np.sort(levels), stated, "right") / len(levels)
    axes.plot([0, 100], [0, 100], color=INK, linewidth=0.6)
    axes.plot(100 * stated, 100 * held, color=ACCENT)
    axes.set(xlabel="a region's probability (%)", ylabel="held-out pairs in it (%)")

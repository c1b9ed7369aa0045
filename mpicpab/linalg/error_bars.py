"""The default error bars."""

from collections.abc import Callable

import numpy as np

from mpicpab.arrays import Array
from mpicpab.linalg.covariance import LowRank
from mpicpab.linalg.iteration import Iteration
from mpicpab.linalg.system import System

Method = Callable[[Array | float, Array], Iteration]  # starts an iteration on (rhs, start)


def error_bars(system: System, method: Method, run: Iteration) -> LowRank:
    layout, draws = system.layout, system.options.draws
    probes = method(0.0, system.streams.normal("probes", 0, layout.rows, draws))
    probes.advance(1e-10 * probes.norms, run.steps)
    scale = run.true_norms / (layout.norms(probes.residual()) + 1e-300)
    return LowRank(layout, probes.x * scale / np.sqrt(draws), draws)

"""The one way in to every method."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpicpab.errors import InputError
from mpicpab.linalg.automatic import automatic
from mpicpab.linalg.bayescg import bayescg, krylov
from mpicpab.linalg.operators import distribute
from mpicpab.linalg.options import SolveOptions, name_of
from mpicpab.linalg.priors import as_gaussian
from mpicpab.linalg.pushforward import pushforward_cg, stationary
from mpicpab.linalg.solution import Solution
from mpicpab.linalg.system import System
from mpicpab.parallel.ranks import Ranks

MAX_DRAWN = 2**28  # draws times the unknowns on one rank
_METHODS = {
    **dict.fromkeys(("auto", "cg", "bicg"), automatic),
    **dict.fromkeys(("bayescg", "optimal"), bayescg),
    **dict.fromkeys(("richardson", "jacobi", "given"), stationary),
    "pushforward-cg": pushforward_cg,
}


def solve(
    A: Any,
    b: ArrayLike,
    method: Any = "auto",
    prior: Any = None,
    x0: ArrayLike | None = None,
    rtol: float | None = 1e-6,
    maxiter: int | None = None,
    draws: int | None = 16,
    seed: int | None = 0,
    comm: Any = None,
    *,
    local: bool = False,
    **keywords: Any,
) -> Solution:
    """Solve A x = b until |b - A x| <= rtol |b|, with error bars unless `draws` is 0.

    `A` is a sparse matrix, an array or a LinearOperator. With a `comm`, every rank passes and receives whole
    arrays or, with `local`, its own consecutive rows. The other keywords are the fields of `SolveOptions`.
    """
    named = {"method": method, "prior": prior, "rtol": rtol, "maxiter": maxiter, "draws": draws, "seed": seed}
    solution = solve_on(Ranks(comm), A, b, x0, SolveOptions.from_keywords(named | keywords), local)
    if not solution.converged and maxiter is None:
        warnings.warn(repr(solution), RuntimeWarning, stacklevel=2)
    return solution


def solve_on(
    ranks: Ranks,
    A: Any,
    b: ArrayLike,
    x0: ArrayLike | None,
    options: SolveOptions,
    local: bool,
    progress: Callable[[str], None] | None = None,
) -> Solution:
    operator = distribute(A, ranks, local)
    layout, prior = operator.layout, name_of(options.prior)
    if (load := options.draws * int(layout.counts.max())) > MAX_DRAWN:
        raise InputError(
            f"the draws would put {load:,} numbers on one rank, and the limit is {MAX_DRAWN:,}; "
            "use fewer draws or more ranks"
        )
    if prior == "given" and (mean := as_gaussian(options.prior).mean) is not None:
        if x0 is not None:
            raise InputError("x0 is the prior's mean: give one of them, not both")
        x0 = mean
    start = np.zeros((layout.count, 1)) if x0 is None else layout.take(x0, "x0")
    system = System(operator, layout.take(b, "b"), start, options, progress)
    if not system.rhs_norm:  # the solution is known, and no other start could meet a tolerance of zero
        system.start = np.zeros(start.shape)
    return Solution(system, (krylov if prior == "krylov" else _METHODS[name_of(options.method)])(system))

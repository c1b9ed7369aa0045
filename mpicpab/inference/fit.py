"""Fitting from Python."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from mpicpab.inference.driver import Driver
from mpicpab.inference.options import FitOptions
from mpicpab.inference.pairs import Pairs
from mpicpab.inference.pipeline import infer
from mpicpab.inference.posterior import Posterior
from mpicpab.inference.problem import Problem, of_pairs, of_points
from mpicpab.inference.summary import mismatch
from mpicpab.parallel.ranks import Ranks

_thread_pools = cache(ThreadpoolController)  # finding the libraries takes longer than a small fit


def fit(
    source: ArrayLike,
    target: ArrayLike,
    seed: int = 0,
    comm: Any = None,
    *,
    uncertainty: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    local: bool = False,
    **options: Any,
) -> Posterior:
    """The posterior of the map that takes `source` to `target`, both (n, ndim).

    The options are the flags of `python -m mpicpab.infer`. `uncertainty` (n,) says how much less sure
    one pair is than another. With an mpi4py `comm` every rank passes all the pairs, or with `local` its
    own slice, and every rank gets the whole posterior.
    """
    ranks, settings = Ranks(comm), FitOptions.from_keywords(options | {"seed": seed})
    return _run(of_points(source, target, settings, ranks, uncertainty, names, local), ranks)


def fit_dense(displacements: Any, seed: int = 0, comm: Any = None, **options: Any) -> Posterior:
    """`fit` for a displacement at every pixel, ([D,] H, W, ndim) with x first. NaN marks a missing pair.

    From a memory map or an h5py dataset, each rank reads only its own rows.
    """
    ranks, settings = Ranks(comm), FitOptions.from_keywords(options | {"seed": seed})
    field = displacements if hasattr(displacements, "shape") else np.asarray(displacements)
    return _run(of_pairs(Pairs.of_field(field, ranks), settings), ranks)


def _run(problem: Problem, ranks: Ranks) -> Posterior:
    with _thread_pools().limit(limits=1):
        posterior = infer(problem, Driver(ranks))
    if "doubt" in posterior.diagnostics and ranks.is_root:
        warnings.warn(f"no error bars: {posterior.diagnostics['doubt']}", RuntimeWarning, stacklevel=3)
    if mismatch(posterior) and ranks.is_root:
        warnings.warn(mismatch(posterior), RuntimeWarning, stacklevel=3)
    return posterior

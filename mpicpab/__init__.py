"""Bayesian inference of diffeomorphic (CPAB) warps, from a laptop to a cluster."""

from importlib import import_module
from typing import Any

from mpicpab.errors import InputError

__all__ = ["InputError", "Posterior", "Prior", "Space", "fit", "fit_dense", "linalg", "load", "save"]

# Imported on first use, so that `--help` does not wait for NumPy and numba.
_HOMES = {
    "Posterior": "mpicpab.inference.posterior",
    "Prior": "mpicpab.cpab.prior",
    "Space": "mpicpab.cpab.space",
    "fit": "mpicpab.inference.fit",
    "fit_dense": "mpicpab.inference.fit",
    "load": "mpicpab.io.result",
    "save": "mpicpab.io.result",
}


def __getattr__(name: str) -> Any:
    if name == "linalg":
        return import_module("mpicpab.linalg")
    if name not in _HOMES:
        raise AttributeError(f"module 'mpicpab' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]

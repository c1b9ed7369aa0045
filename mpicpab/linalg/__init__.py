"""Distributed probabilistic linear solvers."""

from importlib import import_module
from typing import Any

__all__ = ["Gaussian", "Solution", "Stationary", "s_statistic", "solve", "z_statistic"]

# Imported on first use, so that `--help` and small fits do not wait for them.
_HOMES = {
    "Gaussian": "priors",
    "Solution": "solution",
    "Stationary": "pushforward",
    "s_statistic": "statistics",
    "solve": "solver",
    "z_statistic": "statistics",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

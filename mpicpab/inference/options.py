"""The options of a fit. Each is a flag of `infer`, a keyword of `fit` and an entry in the result file."""

from dataclasses import dataclass
from typing import Any

from mpicpab.errors import InputError
from mpicpab.options import Options, finite, option, positive, switch, whole

METHODS = ("smc", "map", "laplace", "gd", "metropolis", "pf")
_FEWEST = 2
_OWNERS = {
    "particles": ("smc", "laplace", "pf"),
    "start": ("smc",),
    "chains": ("metropolis",),
    "proposal_scale": ("metropolis",),
    "jitter": ("pf",),
}


def _cells(value: Any) -> tuple[int, ...]:
    parts = value.lower().split("x") if isinstance(value, str) else _flat(value)
    try:
        if 1 <= len(parts) <= 3:
            return tuple(map(whole(1, 10**9), parts))
    except ValueError:
        pass
    raise ValueError("must be one to three counts, such as 8x8")


def _flat(value: Any) -> list[Any]:
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return [value]
    return [item for part in value for item in _flat(part)]


def _numbers(value: Any) -> tuple[float, ...]:
    return tuple(map(finite, _flat(value)))


def _bounds(value: Any) -> tuple[tuple[float, float], ...]:
    ends = _numbers(value)
    if len(ends) not in (2, 4, 6) or not all(map(float.__lt__, ends[::2], ends[1::2])):
        raise ValueError("must be a low and a higher end for each axis")
    return tuple(zip(ends[::2], ends[1::2], strict=True))


@dataclass(frozen=True)
class FitOptions(Options):
    method: str = option("smc", "smc, laplace and metropolis give error bars", choices=METHODS)
    cells: tuple[int, ...] | None = option(None, "the grid, such as 8x8 (default: learned)", _cells)
    bounds: tuple[tuple[float, float], ...] | None = option(
        None,
        "X0 X1 [Y0 Y1 [Z0 Z1]] of the grid (default: round the source)",
        _bounds,
        nargs="+",
        metavar="END",
    )
    boundary: str | None = option(
        None, "the field on the bounds (default: free)", choices=("free", "slide", "fixed", "paper")
    )
    volume_preserving: bool = option(False, "use divergence-free fields", switch)
    affine: bool | None = option(None, "follow the flow with an affine map (default: yes)", switch)
    noise: str | None = option(
        None, "the law of the errors (default: student)", choices=("student", "gaussian")
    )
    sigma: float | None = option(
        None, "the noise's scale per axis, in target units (default: learned)", positive
    )
    amplitude: float | None = option(
        None, "the prior's standard deviation of velocity, in source units (default: learned)", positive
    )
    length: float | None = option(
        None, "the prior's correlation length, in source units (default: learned)", positive
    )
    prior_mean: tuple[float, ...] | None = option(
        None,
        "the prior's mean theta; needs cells and bounds (default: zero)",
        _numbers,
        nargs="+",
        metavar="V",
    )
    particles: int | None = option(
        None, "in all, over the ranks (default: 1000; 256 draws on fine grids)", whole(1, 10**6), metavar="N"
    )
    iterations: int | None = option(
        None,
        "of pf (default: 200), of each gd restart (500) or of each chain (until the chains agree); "
        "for smc, the most sweeps at one temperature (2000), whatever they cost; "
        "for map and laplace, the most steps (200)",
        whole(1, 10**7),
        metavar="N",
    )
    restarts: int = option(8, "starts of the search for modes, or of gd", whole(1, 10**4), metavar="N")
    start: str | None = option(None, "where smc tempers from (default: mode)", choices=("mode", "prior"))
    chains: int | None = option(None, "metropolis chains in all (default: 4)", whole(1, 10**4), metavar="N")
    proposal_scale: float | None = option(
        None, "walk as in the paper, with C x the prior's covariance (default: tuned)", positive, metavar="C"
    )
    jitter: float | None = option(
        None, "pf adds noise of C x the prior's covariance (default: 1e-3)", positive, metavar="C"
    )
    cross_validate: bool = option(False, "also measure held-out error and coverage, by five folds", switch)
    seed: int = option(
        0, "fixes every random number, on any number of ranks", whole(0, 2**63 - 1), metavar="N"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, methods in _OWNERS.items():
            if getattr(self, name) is not None and self.method not in methods:
                flag = name.replace("_", "-")
                raise InputError(f"{flag} is an option of {' and '.join(methods)}, not of {self.method}")
        if self.prior_mean is not None and (self.cells is None or self.bounds is None):
            raise InputError("prior-mean is a theta, so it needs cells and bounds too")
        if self.method in ("smc", "laplace") and (self.particles or _FEWEST) < _FEWEST:
            raise InputError(f"{self.method} needs at least {_FEWEST} particles")

    @property
    def needs_matrices(self) -> bool:
        """Whether the method holds matrices of the parameters' size squared, which rules out fine grids."""
        return self.method in ("gd", "metropolis", "pf") or self.start == "prior"

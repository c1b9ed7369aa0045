"""What a solve can be asked."""

from dataclasses import dataclass
from typing import Any

from mpicpab.errors import InputError
from mpicpab.options import Options, finite, option, positive, switch, whole

MAX_DRAWS = 4096
_WITHOUT_PRIOR = ("auto", "cg", "bicg")
_WITH_PRIOR = ("bayescg", "optimal", "richardson", "jacobi", "pushforward-cg")


def _one_of(*names: str) -> dict[str, Any]:
    """The settings of an option that is one of `names` or, from Python, an object of the caller's own."""

    def convert(value: Any) -> Any:
        if isinstance(value, str) and value.lower() not in names:
            raise ValueError(f"must be one of {', '.join(names)}")
        return value.lower() if isinstance(value, str) else value

    return {"convert": convert, "metavar": "|".join(names)}


def _tolerance(value: Any) -> float:
    if not 0 <= finite(value) < 1:
        raise ValueError("must be at least 0 and below 1")
    return float(value)


def name_of(choice: Any) -> str:
    """The name of a method, a prior or a preconditioner; "given" for the caller's own."""
    return choice if isinstance(choice, str) else "" if choice is None else "given"


_METHODS = _one_of(*_WITHOUT_PRIOR, *_WITH_PRIOR)
_PRIORS = _one_of("identity", "inverse", "preconditioner", "krylov")
_PRECONDITIONERS = _one_of("jacobi", "none")


@dataclass(frozen=True)
class SolveOptions(Options):
    method: str = option("auto", "auto follows the matrix, with error bars that hold", **_METHODS)
    prior: str | None = option(
        None, "the prior's covariance, which turns auto into bayescg (default: identity)", **_PRIORS
    )
    preconditioner: str = option("jacobi", "for auto, the CG methods and that prior", **_PRECONDITIONERS)
    rtol: float = option(1e-6, "stop when |b - A x| <= rtol |b|", _tolerance)
    maxiter: int | None = option(None, "the most iterations", whole(0, 2**40), metavar="N")
    draws: int = option(16, "draws behind the error bars; 0 for none", whole(0, MAX_DRAWS), metavar="N")
    seed: int = option(0, "the seed of the draws", whole(0, 2**63 - 1), metavar="N")
    relaxation: float | None = option(
        None, "the step of jacobi (default: 1) or richardson (default: 1 / |A|)", positive, metavar="W"
    )
    lookahead: int = option(
        50, "the steps that make the krylov prior's factor", whole(1, MAX_DRAWS), metavar="K"
    )
    reorthogonalise: bool = option(True, "keep bayescg's directions orthonormal (default: yes)", switch)

    def __post_init__(self) -> None:
        super().__post_init__()
        if name_of(self.method) == "auto" and self.prior is not None:
            object.__setattr__(self, "method", "bayescg")
        method, prior = name_of(self.method), name_of(self.prior)
        if method not in _WITHOUT_PRIOR and not prior:
            object.__setattr__(self, "prior", "identity")
        if (prior and method in _WITHOUT_PRIOR) or (prior == "krylov" and method != "bayescg"):
            raise InputError(f"the method {method} does not take the prior {prior}; bayescg does")
        if self.relaxation and method not in ("richardson", "jacobi"):
            raise InputError(f"relaxation applies to richardson and jacobi, not to {method}")
        if name_of(self.preconditioner) == "given" and not (
            method in ("auto", "bicg") or prior == "preconditioner"
        ):
            raise InputError(
                "a preconditioner of your own serves auto, bicg and the preconditioner prior only"
            )
        if method == "pushforward-cg" and self.draws < 2:
            raise InputError("pushforward-cg needs at least 2 draws")

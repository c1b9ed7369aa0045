"""The default: the first method that suits the matrix and gets there, with error bars that hold."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mpicpab.errors import InputError
from mpicpab.linalg.bicg import BiCG
from mpicpab.linalg.cg import CG
from mpicpab.linalg.error_bars import error_bars
from mpicpab.linalg.iteration import ROUNDING, Method, NotDefinite
from mpicpab.linalg.lifted import craig, direct, preconditioned
from mpicpab.linalg.operators import NoTranspose, as_operator
from mpicpab.linalg.options import name_of
from mpicpab.linalg.scaling import cg_weights, general_weights
from mpicpab.linalg.system import Answer, System

_UNSETTLED = "the error bars may be too narrow, since their look ahead was cut short"


def automatic(system: System) -> Answer:
    """Each method starts afresh, and hands over to the next if it stalls or does not suit the matrix."""
    stalled: list[Answer] = []
    refusal: InputError = NotDefinite()
    for name, method in _methods(system):
        try:
            run = method(system.rhs, system.start)
            converged = system.run(run)
            answer = Answer.of(name, run)
            if converged or run.trouble in ("", ROUNDING):
                if system.options.draws:
                    answer.covariance, settled = error_bars(system, method, run)
                    answer.caveat = "" if settled else f"{_UNSETTLED}: {run.trouble or 'raise maxiter'}"
                return answer
            answer.lack = f"there are no error bars, since {run.trouble}"
            stalled.append(answer)
        except (NotDefinite, NoTranspose) as error:
            refusal = error
    if not stalled:
        raise refusal
    return min(stalled, key=lambda answer: answer.residual_norm)


def _methods(system: System) -> Iterator[tuple[str, Method]]:
    operator, layout, options = system.operator, system.layout, system.options
    preconditioner = name_of(options.preconditioner)
    if options.method != "bicg" and preconditioner != "given" and operator.may_be_definite:
        yield "cg", partial(CG, operator, weights=cg_weights(operator, preconditioner))
    if options.method == "cg":
        return
    if preconditioner == "given":
        yield (
            "bicg",
            preconditioned(operator, as_operator(options.preconditioner, layout, "the preconditioner")),
        )
    else:
        weights = general_weights(operator) if preconditioner == "jacobi" else np.ones(layout.count)
        yield "bicg", partial(BiCG, operator, weights=weights)
    if options.method == "auto":
        yield ("lu", direct(operator)) if layout.is_small else ("craig", craig(operator))

"""The default: the first method that suits the matrix and gets there, with error bars that hold."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mpicpab.errors import InputError
from mpicpab.linalg.bicg import BiCG
from mpicpab.linalg.cg import CG
from mpicpab.linalg.error_bars import error_bars
from mpicpab.linalg.iteration import ROUNDING, Iteration, Method, NotDefinite
from mpicpab.linalg.lifted import craig, direct, preconditioned
from mpicpab.linalg.operators import NoTranspose, as_operator
from mpicpab.linalg.options import name_of
from mpicpab.linalg.scaling import cg_weights, general_weights
from mpicpab.linalg.system import Answer, System

_UNSETTLED = "there are no error bars, since their look ahead was cut short"


def automatic(system: System) -> Answer:
    """Each method starts afresh, and hands over to the next if it stalls or does not suit the matrix."""
    stalled: list[Answer] = []
    refusal: InputError = NotDefinite()
    for name, method in (methods := _methods(system)):
        try:
            run = method(system.rhs, system.start)
            converged = system.run(run)
            answer = Answer.of(name, run)
            if converged or run.trouble in ("", ROUNDING):
                if system.options.draws:
                    _add_error_bars(system, answer, method, run, methods)
                return answer
            answer.lack = f"there are no error bars, since {run.trouble}"
            stalled.append(answer)
        except (NotDefinite, NoTranspose) as error:
            refusal = error
    if not stalled:
        raise refusal
    return min(stalled, key=lambda answer: answer.residual_norm)


def _add_error_bars(
    system: System, answer: Answer, method: Method, run: Iteration, later: Iterator[tuple[str, Method]]
) -> None:
    """If the look ahead stalls, the `later` methods take it up from the same mean."""
    while (covariance := error_bars(system, method, run)) is None:
        if not (run.trouble and (following := next(later, None))):
            answer.lack = f"{_UNSETTLED}: {run.trouble or 'raise maxiter'}"
            return
        method = following[1]
        run = method(system.rhs, answer.mean)
        system.run(run, limit=0)
    answer.covariance = covariance


def _methods(system: System) -> Iterator[tuple[str, Method]]:
    operator, layout, options = system.operator, system.layout, system.options
    preconditioner = name_of(options.preconditioner)
    if options.method != "bicg" and preconditioner != "given" and operator.may_be_definite:
        yield "cg", partial(CG, operator, weights=cg_weights(operator, preconditioner))
    if options.method == "cg":
        return
    if preconditioner == "given":
        inverse = as_operator(options.preconditioner, layout, "the preconditioner")
        try:
            inverse.adjoint_times(np.ones((layout.count, 1)))
        except NoTranspose:  # handing over would drop the preconditioner without a word
            raise InputError("the preconditioner is not symmetric, so give it an rmatvec") from None
        yield "bicg", preconditioned(operator, inverse)
    else:
        weights = general_weights(operator) if preconditioner == "jacobi" else np.ones(layout.count)
        yield "bicg", partial(BiCG, operator, weights=weights)
    if options.method == "auto":
        yield ("lu", direct(operator)) if layout.is_small else ("craig", craig(operator))

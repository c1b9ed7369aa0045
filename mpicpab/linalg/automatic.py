"""The default: the first method that suits the matrix and gets there, with error bars that hold."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mpicpab.errors import InputError
from mpicpab.linalg.bicg import BiCG
from mpicpab.linalg.cg import CG
from mpicpab.linalg.error_bars import Method, error_bars
from mpicpab.linalg.iteration import SINGULAR, NotDefinite
from mpicpab.linalg.last_resorts import Craig, dense_inverse
from mpicpab.linalg.operators import as_operator, diagonal_operator
from mpicpab.linalg.options import name_of
from mpicpab.linalg.scaling import cg_weights, equilibrate, general_weights
from mpicpab.linalg.system import Answer, System


def automatic(system: System) -> Answer:
    """Each method starts afresh, and hands over if it stalls or finds the matrix not positive definite."""
    best: Answer | None = None
    for name, method in _methods(system):
        try:
            run = method(system.rhs, system.start)
            converged = system.run(run)
            if name == "cg" and run.trouble == SINGULAR:
                raise InputError(SINGULAR)
            answer = Answer.of(name, run)
            final = converged or not run.trouble or name in ("cg", "lu")
            if system.options.draws and final:
                answer.covariance = error_bars(system, method, run)
        except NotDefinite:
            continue
        if final:
            return answer
        if best is None or answer.residual_norm < best.residual_norm:
            best = answer
    if best is None:
        raise NotDefinite
    best.lack = f"there are no error bars, since {best.trouble}"
    return best


def _methods(system: System) -> Iterator[tuple[str, Method]]:
    operator, layout, options = system.operator, system.layout, system.options
    preconditioner = name_of(options.preconditioner)
    if options.method != "bicg" and preconditioner != "given" and operator.may_be_definite:
        yield "cg", partial(CG, operator, weights=cg_weights(operator, preconditioner))
    if options.method == "cg":
        return
    if preconditioner == "given":
        inverse = as_operator(options.preconditioner, layout, "the preconditioner")
    else:
        weights = general_weights(operator) if preconditioner == "jacobi" else np.ones(layout.count)
        inverse = diagonal_operator(layout, weights)
    yield "bicg", partial(BiCG, operator, inverse=inverse)
    if options.method == "bicg":
        return
    rows, columns = equilibrate(operator)
    if layout.is_small:
        yield "lu", partial(BiCG, operator, inverse=dense_inverse(operator, rows, columns))
    else:
        yield "craig", partial(Craig, operator, rows=rows, columns=columns)

"""Diagonal preconditioners. Unlike incomplete factors, they do not depend on how the rows are split."""

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.linalg.operators import Operator

_SWEEPS = 20


def jacobi_weights(operator: Operator) -> Array:
    """The inverse of the diagonal. Where that is unknown or zero, there is no preconditioning."""
    diagonal = np.ones(operator.layout.count) if operator.diagonal is None else operator.diagonal
    return 1 / np.where(diagonal == 0, 1.0, diagonal)


def unit_diagonal(operator: Operator) -> Array:
    """The units of the unknowns, (count, 1), in which the matrix has a unit diagonal."""
    if operator.diagonal is not None:
        return np.sqrt(abs(jacobi_weights(operator)))[:, None]
    # The rows' lengths stand in for an unknown diagonal, and a few random products show them.
    squares = np.mean(operator.times(operator.layout.noise("rows", 8)) ** 2, axis=1, keepdims=True)
    return np.where(squares == 0, 1.0, squares) ** -0.25


def cg_weights(operator: Operator, preconditioner: str) -> Array:
    return jacobi_weights(operator) if preconditioner == "jacobi" else np.ones(operator.layout.count)


def equilibrate(operator: Operator) -> tuple[Array, Array]:
    """Factors for the rows and for the columns that bring each near unit length (Ruiz's iteration)."""
    layout, squared = operator.layout, operator.squared()
    left = right = np.ones((layout.count, 1))  # the factors' squares
    for _ in range(_SWEEPS):
        if squared is None:
            break
        rows, columns = left * squared.times(right), right * squared.transposed_times(left)
        empty = [np.max(np.flatnonzero(a == 0) + layout.rows.start, initial=-1) for a in (rows, columns)]
        uneven = sum(np.count_nonzero((a < 0.5) | (a > 2)) for a in (rows, columns))
        *empty, uneven = layout.ranks.max(np.append(empty, uneven))
        for name, last in zip(("row", "column"), empty, strict=True):
            if last >= 0:
                raise InputError(f"the matrix is singular: {name} {last + 1:,}, counting from 1, is all zero")
        left, right = left / np.sqrt(rows), right / np.sqrt(columns)
        if not uneven:
            break
    return np.sqrt(left[:, 0]), np.sqrt(right[:, 0])


def general_weights(operator: Operator) -> Array:
    """Jacobi's weights if the diagonal carries every row, and otherwise those of equilibration."""
    rows, columns = equilibrate(operator)
    if operator.diagonal is None or operator.layout.anywhere(abs(operator.diagonal) * rows * columns < 0.1):
        return rows * columns
    # Weights of both signs would cost a symmetric matrix its inner product.
    return abs(jacobi_weights(operator)) if operator.is_symmetric else jacobi_weights(operator)

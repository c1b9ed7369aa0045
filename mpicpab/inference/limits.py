"""The sizes past which a fit is refused, before it takes any memory."""

import math

from mpicpab.errors import InputError
from mpicpab.inference.grids import MAX_CELLS, parameters
from mpicpab.inference.likelihood import DENSE_LIMIT
from mpicpab.inference.options import FitOptions

MAX_NUMBERS = 10**8  # in the particles, chains or restarts of a run


def check_grid(options: FitOptions) -> None:
    """All that can be told from the options alone."""
    if not (cells := options.cells):
        return
    if math.prod(cells) > MAX_CELLS[len(cells)]:
        raise InputError(
            f"a fit in {len(cells)}D may have {MAX_CELLS[len(cells)]:,} cells, not {math.prod(cells):,}"
        )
    if options.needs_matrices and parameters(cells) > DENSE_LIMIT:
        raise InputError(
            f"this grid has up to {parameters(cells):,} parameters, and this method takes {DENSE_LIMIT:,}; "
            "use fewer cells, or map, laplace or the default"
        )
    check_size(options, parameters(cells))


def check_size(options: FitOptions, dim: int) -> None:
    chains = (options.chains or 4) * (options.method == "metropolis")
    sizes = {
        "particles x parameters": (options.particles or 0) * dim,
        "restarts x parameters": options.restarts * dim,
        "100 x chains x parameters": 100 * chains * dim,
        "2 x chains x iterations": 2 * chains * (options.iterations or 0),
    }
    for name, size in sizes.items():
        if size > MAX_NUMBERS:
            raise InputError(f"{name} is {size:,} on this grid, and the limit is {MAX_NUMBERS:,}")

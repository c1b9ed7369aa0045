"""The file that `mpicpab.solve` writes."""

from contextlib import suppress

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.io import PathLike
from mpicpab.io.output import write_hdf5
from mpicpab.linalg.options import name_of
from mpicpab.linalg.solution import Solution

VERSION = 1
LEVEL = 0.95


def write_solution(solution: Solution, path: PathLike, inputs: dict[str, str]) -> None:
    """Every rank calls this with its own rows, and the root writes."""
    ranks = solution.layout.ranks
    rows: dict[str, Array] = {"mean": solution.mean}
    with suppress(InputError):  # the solution lacks them, on every rank alike
        rows["sd"] = solution.sd
        rows["low"], rows["high"] = solution.interval(LEVEL)
        rows["draws"] = solution.sample_rows()
    whole = {name: ranks.gather(values) for name, values in rows.items()}

    def write() -> None:
        with write_hdf5(path, "solution", VERSION) as file:
            for name in (
                "method",
                "iterations",
                "converged",
                "residual",
                "trouble",
                "lack",
                "degrees_of_freedom",
            ):
                file.attrs[name] = getattr(solution, name)
            file.attrs.update(level=LEVEL, ranks=ranks.size)
            for name, values in whole.items():
                file[name] = np.ascontiguousarray(values.T)
            options = file.create_group("options").attrs
            for name, value in (vars(solution.options) | inputs).items():
                if value is not None:
                    options[name] = value if isinstance(value, int | float) else name_of(value)

    ranks.on_root(write)

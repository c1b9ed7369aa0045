"""From the command's input files to a problem."""

from collections.abc import Sequence

from mpicpab.errors import InputError
from mpicpab.fitting.options import FileOptions
from mpicpab.inference.options import FitOptions
from mpicpab.inference.pairs import Pairs
from mpicpab.inference.paper import paper_problem
from mpicpab.inference.problem import Problem, of_pairs, of_points
from mpicpab.io.arrays import dataset_names, is_array_file, open_array
from mpicpab.io.landmarks import read_pairs
from mpicpab.parallel.ranks import Ranks


def read_problem(paths: Sequence[str], files: FileOptions, options: FitOptions, ranks: Ranks) -> Problem:
    field = len(paths) == 1 and ranks.on_root(lambda: _is_field(paths[0]))
    if paths and files.dense and not field:
        raise InputError(
            "a dense field is one .npy or HDF5 array of displacements, (H, W, 2) or (D, H, W, 3)"
        )
    if (field or not paths) and (files.columns or files.uncertainty or files.first):
        raise InputError("--columns, --uncertainty and --first are for tables of points")
    if not paths:
        return paper_problem(options, ranks, files.dense)
    if field:
        with open_array(paths[0]) as displacements:
            return of_pairs(Pairs.of_field(displacements, ranks), options)
    points = ranks.on_root(lambda: read_pairs(paths, files.columns, files.uncertainty, files.first))
    return of_points(points.source, points.target, options, ranks, points.uncertainty, points.names)


def _is_field(path: str) -> bool:
    """An axis of 2 before the last is taken to hold sources and targets, not two rows of pixels."""
    if not is_array_file(path) or len(dataset_names(path)) > 1:
        return False
    with open_array(path) as array:
        return array.shape[1:] == (1,) or (array.ndim > 2 and 2 not in array.shape[:-1]) or array.ndim > 3

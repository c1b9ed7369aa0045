"""Solve A x = b, with error bars on every unknown."""

import argparse
from typing import TYPE_CHECKING

from mpicpab.command import Parser
from mpicpab.errors import Failure, InputError
from mpicpab.linalg.options import SolveOptions

if TYPE_CHECKING:
    from mpicpab.parallel.job import Job


def main() -> None:
    parser = Parser("solve", __doc__, "the HDF5 file to write (default: solution.h5)", "solution.h5")
    parser.add_argument("matrix", metavar="A", help="Matrix Market, scipy's .npz, .npy or FILE.h5[:NAME]")
    parser.add_argument(
        "rhs",
        metavar="B",
        nargs="?",
        help="Matrix Market, a table, .npy or FILE.h5[:NAME] (default: all ones)",
    )
    SolveOptions.add_flags(parser)
    parser.add_argument("--x0", metavar="FILE", help="the starting guess, which is also the prior's mean")
    parser.add_argument("--covariance", metavar="FILE", help="a matrix, in place of --prior")
    parser.add_argument(
        "--stationary", nargs=2, metavar=("G", "F"), help="x <- G x + f, in place of --method"
    )
    parser.run(work)


def work(arguments: argparse.Namespace, job: "Job") -> None:
    if arguments.covariance and arguments.prior:
        raise InputError("give --prior or --covariance, not both")
    if arguments.stationary and arguments.method != "auto":
        raise InputError("give --method or --stationary, not both")
    # Stand-ins for what is still in files, so that every option is checked before anything is read.
    arguments.prior = () if arguments.covariance else arguments.prior
    arguments.method = () if arguments.stationary else arguments.method
    SolveOptions.from_flags(arguments)

    import numpy as np

    from mpicpab.io.arrays import split_dataset
    from mpicpab.io.matrices import read_matrix, read_vector
    from mpicpab.io.output import check_output
    from mpicpab.io.solution import write_solution
    from mpicpab.linalg.solver import solve_on

    ranks = job.ranks
    paths = {name: getattr(arguments, name) for name in ("matrix", "rhs", "x0", "covariance")}
    paths |= dict(zip(("G", "f"), arguments.stationary or (), strict=False))
    files = [split_dataset(path)[0] for path in paths.values() if path]
    ranks.on_root(lambda: check_output(arguments.out, arguments.overwrite, files))

    matrix = read_matrix(arguments.matrix, ranks)
    count, size = matrix.shape
    rhs = np.ones(count) if arguments.rhs is None else read_vector(arguments.rhs, size, ranks)
    start = None if arguments.x0 is None else read_vector(arguments.x0, size, ranks)
    if arguments.covariance:
        arguments.prior = read_matrix(arguments.covariance, ranks)
    if arguments.stationary:
        arguments.method = read_matrix(paths["G"], ranks), read_vector(paths["f"], size, ranks)

    solution = solve_on(ranks, matrix, rhs, start, SolveOptions.from_flags(arguments), True, job.progress)
    write_solution(solution, arguments.out, paths)
    if not solution.converged:
        lack = f"; {solution.lack}" if solution.lack else ""
        raise Failure(f"{solution}; {arguments.out} holds where it got to{lack}")
    job.say(f"{size:,} unknowns; {solution}")
    if solution.lack:
        job.say(solution.lack)
    else:
        largest = ranks.max([solution.sd.max(initial=0), abs(solution.mean).max(initial=0)])
        job.say("largest standard deviation {:.2e}, beside a largest unknown of {:.2e}".format(*largest))
    job.say(f"wrote {arguments.out}")


if __name__ == "__main__":
    main()

"""Infer the warp that takes source points to target points, with its error bars."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from mpicpab.command import Parser
from mpicpab.fitting.options import FileOptions
from mpicpab.inference.options import FitOptions

if TYPE_CHECKING:
    from mpicpab.parallel.job import Job


def work(arguments: argparse.Namespace, job: "Job") -> None:
    options, files = FitOptions.from_flags(arguments), FileOptions.from_flags(arguments)
    paths, out, overwrite = arguments.inputs, arguments.out, arguments.overwrite

    from mpicpab.fitting.single import fit_files, free_name
    from mpicpab.fitting.study import fit_study
    from mpicpab.inference.summary import summary
    from mpicpab.io.study import read_study

    if study := len(paths) == 1 and job.ranks.on_root(lambda: read_study(paths[0])):
        fit_study(study, Path(out or "study"), overwrite, files, options, job)
        return
    out = Path(out) if out else job.ranks.on_root(lambda: free_name(files.resume))
    if posterior := fit_files(paths, out, overwrite, files, options, job):
        job.say(f"{summary(posterior)}\nThe result is in {out}")


def main() -> None:
    parser = Parser(
        "infer", __doc__, "the result (default: a new run.h5), or a study's folder (default: study)"
    )
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="FILE",
        help="SOURCE TARGET; or one file of pairs, a dense field or a table of files; "
        "or none, for the paper's problem",
    )
    FileOptions.add_flags(parser.add_argument_group("files"))
    FitOptions.add_flags(parser.add_argument_group("the fit"))
    parser.run(work)


if __name__ == "__main__":
    main()

"""One fit, from its files to its result, with checkpoints on the way."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from mpicpab.errors import InputError
from mpicpab.fitting.inputs import read_problem
from mpicpab.fitting.options import FileOptions
from mpicpab.inference.driver import Driver
from mpicpab.inference.options import FitOptions
from mpicpab.inference.pipeline import infer
from mpicpab.inference.posterior import Posterior
from mpicpab.inference.problem import Problem
from mpicpab.io.arrays import split_dataset
from mpicpab.io.checkpoint import Checkpoint, checkpoint_of
from mpicpab.io.output import check_output
from mpicpab.io.result import load, save
from mpicpab.parallel.job import Job


def free_name(resume: bool) -> Path:
    """The first of run.h5, run-2.h5, ... under which nothing would be lost."""
    names = (Path(f"run-{number}.h5" if number > 1 else "run.h5") for number in count(1))
    return next(name for name in names if not name.exists() and (resume or not checkpoint_of(name).exists()))


def fit_files(
    paths: Sequence[str], out: Path, overwrite: bool, files: FileOptions, options: FitOptions, job: Job
) -> Posterior | None:
    """The posterior, on the root. With `resume`, a result of the same data and options counts as done."""
    ranks, partial = job.ranks, checkpoint_of(out)

    def look() -> tuple[bool, bool]:
        check_output(out, overwrite or files.resume, [split_dataset(path)[0] for path in paths])
        check_output(partial, overwrite=True)
        if partial.exists() and not (overwrite or files.resume):
            raise InputError(
                f"{partial} holds an unfinished run; pass --resume, or --overwrite to start afresh"
            )
        return out.exists() and files.resume, partial.exists()

    finished, unfinished = ranks.on_root(look)
    problem = read_problem(paths, files, options, ranks)
    checkpoint = Checkpoint(out, problem, ranks, files.checkpoint_every, job.signals)
    if finished and ranks.on_root(lambda: _is_done(out, problem, overwrite)):
        ranks.on_root(checkpoint.remove)
        return load(out) if ranks.is_root else None

    if unfinished and files.resume:
        checkpoint.resume()
        job.say(f"resuming from {partial}")
    elif unfinished:
        ranks.on_root(partial.unlink)
    with job.stopping_in_order():
        posterior = infer(problem, Driver(ranks, job.progress, checkpoint), everywhere=False)
        with ranks.together():
            if ranks.is_root:
                save(posterior, out, overwrite)
                checkpoint.remove()
    return posterior if ranks.is_root else None


def _is_done(out: Path, problem: Problem, overwrite: bool) -> bool:
    """Whether `out` is this problem's result. Anything else there is refused, unless it may be replaced."""
    try:
        posterior = load(out)
        if difference := problem.difference(posterior.digest, posterior.options):
            raise InputError(f"{out} exists, and {difference}")
    except InputError as error:
        if not overwrite:
            raise InputError(f"{error}; choose another output, or pass --overwrite to replace it") from None
        return False
    return True

import signal

import numpy as np

from mpicpab.fitting.options import FileOptions
from mpicpab.fitting.single import fit_files
from mpicpab.inference.options import FitOptions
from mpicpab.parallel.job import Job
from mpicpab.parallel.ranks import Ranks

QUICK = {"method": "pf", "particles": 20, "iterations": 12}


class Interrupted(Job):
    """A job whose last rank hears a signal at its nth line of progress."""

    def __init__(self, ranks, steps):
        super().__init__(ranks, quiet=True, silent=True)
        self.steps, self.lines = steps, []

    def progress(self, text):
        self.lines.append(text)
        if len(self.lines) == self.steps and self.ranks.rank == self.ranks.size - 1:
            self.signals.append(signal.SIGUSR1)


def fit(out, paths=(), ranks=None, stop=None, overwrite=False, resume=False, every=60, **options):
    """Fit, with a signal after `stop` steps. Returns the lines of progress."""
    job, files = Interrupted(ranks or Ranks(), stop), FileOptions(resume=resume, checkpoint_every=every)
    fit_files(list(map(str, paths)), out, overwrite, files, FitOptions(**options), job)
    return job.lines


def landmarks(folder, name="a", count=20, seed=0):
    rng = np.random.default_rng(seed)
    source = rng.uniform(0, 100, (count, 2))
    target = source + 3 * np.sin(source[:, ::-1] / 30) + rng.normal(0, 0.5, source.shape)
    paths = [folder / f"{name}-source.csv", folder / f"{name}-target.csv"]
    for path, points in zip(paths, (source, target), strict=True):
        np.savetxt(path, points, delimiter=",", header="X,Y", comments="")
    return paths


def field(folder):
    """Enough pairs that the ranks share them out."""
    y, x = np.mgrid[:72, :96] / 30
    shift = np.dstack([np.sin(y), np.cos(x)]) + np.random.default_rng(0).normal(0, 0.3, (72, 96, 2))
    shift[:5, :9] = np.nan
    np.save(folder / "field.npy", shift)
    return [folder / "field.npy"]

import numpy as np
import pytest

from mpicpab.parallel.job import Job
from mpicpab.parallel.ranks import Ranks
from mpicpab.plots.thumbnails import read_thumbnails
from mpicpab.warping.options import WarpOptions


@pytest.fixture
def thumbnails(tmp_path):
    """The thumbnails and notes of two arrays, saved as .npy files."""

    def thumbnails(posterior, source, target, **options):
        paths = [str(tmp_path / name) for name in ("source.npy", "target.npy")]
        for path, image in zip(paths, (source, target), strict=True):
            np.save(path, image)
        return read_thumbnails(paths, posterior, WarpOptions(**options), Job(Ranks(), quiet=True))

    return thumbnails

import resource

import numpy as np
import PIL.Image
import pytest

import mpicpab
from tests.support import run


@pytest.fixture
def picture(plane, tmp_path):
    mpicpab.save(plane, tmp_path / "run.h5")
    picture = np.random.default_rng(0).integers(0, 256, (90, 120, 3), "u1")
    PIL.Image.fromarray(picture).save(tmp_path / "in.png")
    return picture


def test_two_ranks_write_one_image_with_progress_and_keep_it(picture, plane, tmp_path):
    flags = ["run.h5", "in.png", "--inverse", "--size", 1100, 1400, "--out", "out.tif"]
    done = run("warp", *flags, ranks=2, cwd=tmp_path)
    assert done.stdout.count("Wrote out.tif") == 1
    assert done.stderr.startswith("warping: 33%\n")
    assert "exists" in run("warp", *flags, status=2, cwd=tmp_path).stderr
    assert np.array_equal(PIL.Image.open(tmp_path / "out.tif"), plane.warp(picture, True, shape=(1400, 1100)))


@pytest.mark.usefixtures("picture")
def test_a_huge_output_is_refused_under_a_memory_cap(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    flags = ["run.h5", "in.png", "--size", "60000x60000", "--out", "out.png"]
    done = run("warp", *flags, status=2, cwd=tmp_path, preexec_fn=cap)
    assert done.stderr.count("\n") == 1
    assert "60000 x 60000 is over" in done.stderr

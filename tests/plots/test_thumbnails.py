import tracemalloc

import numpy as np
import pytest
import tifffile

from mpicpab.parallel.job import Job
from mpicpab.parallel.ranks import Ranks
from mpicpab.plots.thumbnails import MAX_PIXELS, ink_of, read_thumbnails
from mpicpab.warping.options import WarpOptions
from tests.warping.conftest import known

PLANE = ((0, 120), (0, 90))


@pytest.mark.parametrize(
    "recolour",
    [
        lambda mask: mask,
        lambda mask: ~mask,
        lambda mask: np.where(mask, 3000, -1000).astype("i2"),
        lambda mask: np.where(mask, [150, 40, 160], [240, 240, 235]).astype("u1"),
        lambda mask: np.where(mask, [0, 0, 0, 255], [255, 255, 255, 255]).astype("u1"),
        lambda mask: np.where(mask, 1e100, np.where(np.arange(100)[:, None] == 70, np.nan, 0)),
    ],
)
@pytest.mark.parametrize("size", [2, 40])
def test_the_specimen_is_inked_on_any_ground(recolour, size):
    mask = np.zeros((80, 100, 1), bool)
    mask[20 : 20 + size, 20 : 20 + size] = True
    assert np.allclose(ink_of(recolour(mask)), 255 * mask, atol=1)


@pytest.mark.parametrize("value", [0, 7, np.nan, np.inf])
def test_a_blank_image_has_no_ink(value):
    assert not ink_of(np.full((5, 6, 1), value, "f4")).any()


def test_a_huge_slide_is_read_in_little_memory_and_lies_on_its_thumbnail(tmp_path):
    """The landmarks are on 120 x 90 pixels. The slide is 100 times as large, and dark in one tile."""
    path, blank = str(tmp_path / "slide.tif"), np.full((512, 512), 255, "u1")
    tiles = (blank * ((row, column) != (5, 14)) for row in range(18) for column in range(24))
    tifffile.imwrite(path, tiles, shape=(9000, 12000), dtype="u1", tile=(512, 512), compression="zstd")
    posterior = known(PLANE)
    tracemalloc.start()
    images, notes = read_thumbnails([path] * 2, posterior, WarpOptions(scale=100), Job(Ranks(), quiet=True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9000 * 12000 / 3
    assert not notes
    for image in images:
        assert MAX_PIXELS[2] / 2 < image.ink.size <= MAX_PIXELS[2]
        inked = image.raster.to_world(np.argwhere(image.ink[..., 0])[:, ::-1].astype(float))
        assert np.allclose(inked.mean(axis=0), np.array([14.5, 5.5]) * 5.12 - 0.5, atol=0.08)


def test_images_of_two_scales_and_a_forgotten_scale(thumbnails):
    posterior, large, small = known(PLANE), np.zeros((900, 1200), "u1"), np.zeros((180, 240), "u1")
    images, notes = thumbnails(posterior, large, small, scale=10, out_scale=2)
    assert np.allclose([image.box for image in images], np.subtract(PLANE, 0.5))
    assert not notes
    (note,) = thumbnails(posterior, large, small)[1]
    assert "source.npy" in note
    assert "--scale" in note


def test_series_lie_at_their_positions(tmp_path):
    path = tmp_path / "core.csv"
    path.write_text("depth,dust,salt\n10,0,5\n20,8,1\n21,,\n50,2,3\n")
    for columns, expected in ((None, [0, 255, 64]), ("depth,salt", [255, 0, 127])):
        options, job = WarpOptions(columns=columns), Job(Ranks())
        images, _ = read_thumbnails([str(path)] * 2, known(PLANE[:1]), options, job)
        assert np.allclose(images[0].at(np.array([[10.0], [20], [50]])), expected, atol=1)

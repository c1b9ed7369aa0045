import csv
from pathlib import Path

import numpy as np
import pytest

from mpicpab import InputError
from tests.warping.conftest import known

POINTS = [[10, 20], [70.5, 30], [300, -40]]
TABLE = "Name;X;Y\nGefäß;10;20\nb, left;70,5;30\n=c;300;-40\n"


def read(path):
    with open(path, encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    return header, np.array(rows)


@pytest.fixture
def core():
    return known(((0, 100),), [[2]], 5.0)


@pytest.mark.parametrize("inverse", [False, True])
def test_points_keep_their_names_and_get_a_mean_and_covariance(inverse, plane, warp):
    Path("in.csv").write_text(TABLE, encoding="utf-8")
    warp(plane, "in.csv", "out.csv", inverse=inverse)
    header, rows = read("out.csv")
    assert header == ["name", "x", "y", "cov_xx", "cov_xy", "cov_yy"]
    assert rows[:, 0].tolist() == ["Gefäß", "b, left", "'=c"]
    for row, draws in zip(rows, plane.predict(POINTS, inverse=inverse).swapaxes(0, 1), strict=True):
        assert np.allclose(row[1:].astype(float), [*draws.mean(axis=0), *np.cov(draws.T)[np.triu_indices(2)]])


def test_noise_and_scale_reach_the_covariance(plane, warp):
    np.save("in.npy", POINTS)
    warp(plane, "in.npy", "plain.npy")
    warp(plane, "in.npy", "out.npy", noise=True, out_scale="2x3")
    assert np.allclose(np.load("out.npy")[:, 2:], (np.load("plain.npy")[:, 2:] + [1, 0, 1]) * [4, 6, 9])


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_the_output_goes_back_in_as_points(ndim, warp):
    estimate, points = known(((0, 50),) * ndim, draws=1), np.random.default_rng(0).uniform(0, 50, (5, ndim))
    np.save("in.npy", points)
    assert "no covariances" in warp(estimate, "in.npy", "there.csv")
    warp(estimate, "there.csv", "back.npy", inverse=True)
    assert np.allclose(np.load("back.npy"), points, atol=1e-4)
    warp(known(((0, 50),) * ndim), "in.npy", "with-bars.csv")
    assert "5 points" in warp(estimate, "with-bars.csv", "back.npy", inverse=True)


def test_slicer_points_come_out_labelled_as_lps(warp):
    body = known(((-9, 9),) * 3, draws=1)
    Path("in.fcsv").write_text("# CoordinateSystem = RAS\n1,1,2,3,0,0,0,1,1,1,0,apex,,\n")
    warp(body, "in.fcsv", "out.csv")
    header, rows = read("out.csv")
    assert (header, rows[0, 0]) == (["label", "l", "p", "s"], "apex")
    assert np.allclose(rows[:, 1:].astype(float), body.transform([[-1, -2, 3]]))


def test_a_series_moves_with_its_values_and_gaps(core, warp):
    Path("in.csv").write_text("depth,dust,d18O\n1,5,-30\n2.5,,-31\n40,7,-32\n")
    warp(core, "in.csv", "out.csv")
    header, rows = read("out.csv")
    expected = np.column_stack([core.transform([1, 2.5, 40]), [5, np.nan, 7], [-30, -31, -32]])
    assert header == ["depth", "dust", "d18O"]
    assert np.array_equal(rows.astype(float), expected, equal_nan=True)


def test_a_series_is_resampled_onto_other_positions(core, warp):
    depths = np.sort(np.random.default_rng(0).uniform(0, 100, 50))
    np.savetxt("in.txt", np.column_stack([depths, np.sin(depths)]))
    Path("like.csv").write_text("depth,x\n-50,1\n30,1\n111,1\n")
    for options in ({"size": 77}, {"like": "like.csv"}):
        warp(core, "in.txt", "out.npy", **options)
        positions, values = np.load("out.npy").T
        expected = np.interp(core.transform(positions, inverse=True)[:, 0], depths, np.sin(depths))
        expected[positions < 0] = np.nan
        assert len(positions) == options.get("size", 3)
        assert np.allclose(values, expected, equal_nan=True, atol=1e-5)


def test_a_series_in_an_array_is_sampled_evenly(core, warp):
    np.save("in.npy", np.arange(0, 100, 0.5))
    warp(core, "in.npy", "out.npy", spacing=0.5, size=300)
    pulled = core.transform(np.arange(300) * 0.5, inverse=True)[:, 0]
    assert np.allclose(np.load("out.npy")[pulled > 0], pulled[pulled > 0])


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [("out.png", {}, "a table is written as"), ("out.csv", {"map": "sd"}, "does not apply to points")],
)
def test_a_bad_request_is_refused(out, options, message, plane, warp):
    np.save("in.npy", POINTS)
    with pytest.raises(InputError, match=message):
        warp(plane, "in.npy", out, **options)


def test_an_image_of_another_format_is_not_taken_for_a_table(plane, warp):
    Path("in.bmp").write_bytes(b"BM\xff\0")
    with pytest.raises(InputError, match=r"in\.bmp does not end as an image does"):
        warp(plane, "in.bmp", "out.png")


@pytest.mark.mpi
@pytest.mark.parametrize("count", [1, 50])
def test_ranks_share_the_points(count, plane, warp, ranks, shared_path):
    np.save("in.npy", np.random.default_rng(0).uniform(0, 90, (count, 2)))
    warp(plane, "in.npy", shared_path / "out.npy", ranks)
    warp(plane, "in.npy", "alone.npy")
    assert np.allclose(np.load(shared_path / "out.npy"), np.load("alone.npy"), rtol=1e-9)

import re

import h5py
import numpy as np
import pytest

from mpicpab import fit, load
from tests.inference.scenes import bend, landmarks, pixels, rms
from tests.support import run

SOURCE, TARGET = landmarks()


@pytest.fixture
def files(tmp_path):
    for name, points in (("source.csv", SOURCE), ("target.csv", TARGET)):
        np.savetxt(tmp_path / name, points, delimiter=",", header="X,Y", comments="")
    return tmp_path / "source.csv", tmp_path / "target.csv"


def test_two_ranks_give_what_python_does(files, tmp_path):
    done = run("infer", *files, "--out", tmp_path / "run.h5", ranks=2)
    for label in ("residual", "noise", "effective sample size", "log evidence", "time"):
        assert len(re.findall(f"^{label} ", done.stdout, re.MULTILINE)) == 1
    assert done.stderr.startswith("model: ")
    np.testing.assert_allclose(
        load(tmp_path / "run.h5").predict(SOURCE), fit(SOURCE, TARGET).predict(SOURCE), atol=1e-6
    )


def test_with_no_file_it_runs_the_papers_problem_and_loses_no_earlier_run(tmp_path):
    (tmp_path / "run.h5").write_text("notes")
    done = run("infer", cwd=tmp_path)
    assert float(re.search(r"error from the truth +(\S+)", done.stdout)[1]) < 0.7
    result = load(tmp_path / "run-2.h5")
    assert (result.space.dim, len(result.source)) == (58, 256)
    assert (tmp_path / "run.h5").read_text() == "notes"


def test_it_runs_with_no_mpi_library(tmp_path):
    run("infer", "--method", "map", cwd=tmp_path, env={"MPI4PY_LIBMPI": str(tmp_path / "absent.so")})
    assert load(tmp_path / "run.h5").diagnostics["ranks"] == 1


@pytest.mark.parametrize("name", ["field.npy", "field.h5"])
def test_a_dense_field_is_known_by_its_shape(tmp_path, name):
    grid = pixels(50, 70)
    field = bend(grid) - grid + np.random.default_rng(0).normal(0, 0.3, grid.shape)
    field[:5, :5] = np.nan
    np.save(tmp_path / "field.npy", field)
    with h5py.File(tmp_path / "field.h5", "w") as file:
        file["flow"] = field
    assert "3,475 in 2D" in run("infer", name, "--method", "map", cwd=tmp_path, ranks=2).stdout
    assert rms(load(tmp_path / "run.h5").transform(grid[20]) - bend(grid[20])) < 0.1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out", "absent/run.h5"], "cannot write"),
        (["--out", "source.csv", "--overwrite"], "also an input"),
        (["--cells", "4x4x4"], "3 axes"),
        (["--bounds", "-2e3", "-1e3", "0", "1"], "bounds hold 0"),
        (["--method", "newton"], "invalid choice"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(files, tmp_path, flags, cause):
    done = run("infer", *files, *flags, cwd=tmp_path, ranks=2, status=2)
    assert done.stderr.count(cause) == done.stderr.count("mpicpab.infer") == 1
    assert "model:" not in done.stderr
    assert sorted(tmp_path.iterdir()) == sorted(files)


def test_real_landmarks_need_no_flags(data, tmp_path):
    slides = [next((data / "histology" / "lesions").glob(f"*{stain}.csv")) for stain in ("proSPC", "HE")]
    run("infer", *slides, "--cross-validate", cwd=tmp_path)
    held_out = load(tmp_path / "run.h5").validation
    assert held_out["affine_error"].mean() == pytest.approx(6.92814, abs=1e-4)
    assert held_out["error"].mean() < 6.46934  # the smoothed thin-plate spline's

import resource

import h5py
import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite

from mpicpab.linalg import Stationary, solve
from tests.linalg.cases import scattered, white
from tests.support import run

MATRIX, RHS = scattered(53), white(53)


@pytest.fixture
def folder(tmp_path):
    mmwrite(tmp_path / "A.mtx", MATRIX)
    np.savetxt(tmp_path / "b.txt", RHS)
    return tmp_path


@pytest.mark.parametrize("ranks", [0, 7])
def test_the_command_gives_the_librarys_answer(folder, ranks):
    expected = solve(MATRIX, RHS, rtol=1e-4)
    done = run("solve", "A.mtx", "b.txt", "--rtol", "1e-4", ranks=ranks, cwd=folder)
    assert done.stdout.count(repr(expected)) == 1
    with h5py.File(folder / "solution.h5") as file:
        assert np.linalg.norm(RHS - MATRIX @ file["mean"][:]) <= 1e-4 * np.linalg.norm(RHS)
        np.testing.assert_allclose(file["mean"], expected.mean, atol=1e-12)
        np.testing.assert_allclose(file["sd"], expected.sd, rtol=1e-4)


def test_a_run_that_stops_short_fails_and_keeps_its_work(folder):
    g, covariance = sparse.eye_array(53) - 0.1 * MATRIX, scattered(53, 1)
    sparse.save_npz(folder / "G.npz", g)
    sparse.save_npz(folder / "C.npz", covariance)
    np.save(folder / "f.npy", np.full(53, 0.1))
    flags = "--stationary G.npz f.npy --covariance C.npz --x0 b.txt --maxiter 3"
    assert "did not converge" in run("solve", "A.mtx", *flags.split(), status=1, cwd=folder).stderr
    expected = solve(MATRIX, np.ones(53), Stationary(g, np.full(53, 0.1)), covariance, RHS, maxiter=3)
    with h5py.File(folder / "solution.h5") as file:
        assert not file.attrs["converged"]
        np.testing.assert_allclose([file["mean"], file["sd"]], [expected.mean, expected.sd])
    assert "exists" in run("solve", "A.mtx", status=2, cwd=folder).stderr


def test_a_vast_header_gets_one_message_under_a_memory_cap(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    header = "%%MatrixMarket matrix coordinate real general\n2000000000 2000000000 9000000000\n"
    (tmp_path / "A.mtx").write_text(header + "1 1 1\n")
    done = run("solve", "A.mtx", ranks=2, status=2, cwd=tmp_path, preexec_fn=cap)
    assert done.stderr.count("the limit is") == 1
    assert not (tmp_path / "solution.h5").exists()

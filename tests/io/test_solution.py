import numpy as np
import pytest

from mpicpab.io.output import read_hdf5
from mpicpab.io.solution import VERSION, write_solution
from mpicpab.linalg import solve
from tests.linalg.cases import scattered, white


@pytest.mark.mpi
@pytest.mark.parametrize("draws", [0, 3])
def test_the_file_holds_every_ranks_rows(ranks, shared_path, draws):
    matrix, rhs, mine = scattered(11), white(11), ranks.slice(11)
    keywords = {"prior": "identity", "maxiter": 4, "draws": draws}
    write_solution(
        solve(matrix[mine], rhs[mine], comm=ranks.comm, local=True, **keywords), shared_path / "x.h5", {}
    )
    alone = solve(matrix, rhs, **keywords)
    expected = {"mean": alone.mean}
    if draws:
        expected |= {
            "sd": alone.sd,
            "low": alone.interval()[0],
            "high": alone.interval()[1],
            "draws": alone.sample(),
        }
    with read_hdf5(shared_path / "x.h5", "solution", VERSION) as file:
        assert set(file) == {"options", *expected}
        assert (file.attrs["iterations"], file.attrs["converged"]) == (4, False)
        assert file["options"].attrs["prior"] == "identity"
        for name, values in expected.items():
            np.testing.assert_allclose(file[name], values, atol=1e-12)

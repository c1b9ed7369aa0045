import os
import sys
import time

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from mpicpab.parallel.ranks import Ranks
from tests.support import DATA


def under_mpi(config):
    return config.getoption("--with-mpi") or config.getoption("--only-mpi")


@pytest.fixture
def ranks(request):
    """Every rank under mpirun, and otherwise this process alone."""
    if not under_mpi(request.config):
        return Ranks()
    from mpi4py import MPI

    assert MPI.COMM_WORLD.size > 1, "the MPI suite needs an mpirun that matches the MPI library"
    return Ranks(MPI.COMM_WORLD)


@pytest.fixture
def shared_path(ranks, tmp_path):
    """A temporary folder that all ranks share."""
    return ranks.on_root(lambda: tmp_path)


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("the real data sets are absent; set MPICPAB_DATA to their folder")
    return DATA


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A serial run leaves the MPI tests to test_mpi_suite.py, which launches them."""
    wanted = [
        item for item in items if bool(item.get_closest_marker("mpi")) == config.getoption("--only-mpi")
    ]
    if not config.getoption("--with-mpi"):
        config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
        items[:] = wanted


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    """Under MPI a failure on one rank would leave the others waiting, and a skip would pass unseen."""
    report = yield
    if under_mpi(item.config) and item.get_closest_marker("mpi") and not report.passed:
        from mpi4py import MPI

        with item.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            print(f"\n{report.nodeid} {report.outcome}:\n{report.longrepr}", file=sys.stderr, flush=True)
            time.sleep(0.3)
            MPI.COMM_WORLD.Abort(1)
    return report

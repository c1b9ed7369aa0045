import re

import pytest

from tests.support import ROOT, finish, python, start


@pytest.mark.timeout(600)
@pytest.mark.parametrize("size", [2, 3])
def test_the_mpi_suite_passes_on_every_rank(size):
    command = python("-m", "pytest", "--only-mpi", "-q", "-p", "no:cacheprovider", ranks=size)
    done = finish(start(command, cwd=ROOT), timeout=540)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"\d+ passed", done.stdout)) == size
    assert "skipped" not in done.stdout
